// The overview as Plotly traces and layout: the heatmap, the profile above it, reward and length beside it.
// No text from the run goes in here, since Plotly would read it as markup.

import { WHOLE, clamp, layoutOf } from "./bins.js";
import { tieOf, unitOf } from "./values.js";

export const MARGIN = { l: 58, r: 10, t: 4, b: 47 };
export const PROFILE_HEIGHT = 66; // pixels above the heatmap
export const SIDE_WIDTH = 96; // pixels to its right

const X_TITLES = {
  relative: "position, as a share of the rollout",
  start: "position",
  end: "position from the end",
};

/** Axis positions as Plotly coordinates and back: per cent, or a token's centre on its position. @param {Axis} axis */
export function coordinatesOf(axis) {
  const [unit, shift] = axis.align === "relative" ? [100 / WHOLE, 0] : [1, -0.5];
  return {
    toX: (/** @type {number} */ at) => at * unit + shift,
    fromX: (/** @type {number} */ x) => (x - shift) / unit,
  };
}

/** @param {Picture} picture @param {Palette} palette @param {Theme} theme @param {Manifest} manifest */
export function tracesOf(picture, palette, theme, manifest) {
  const { axis, rows, first, pooled, profile } = picture;
  const { width, origin } = layoutOf(axis);
  const { toX } = coordinatesOf(axis);
  const across = { x0: toX(origin + width / 2), dx: toX(width) - toX(0) };
  const down = { y0: first + (pooled - 1) / 2, dy: pooled };
  const map = { type: "heatmap", showscale: false, hoverinfo: "skip", ...down };
  const few = picture.values.length <= 48; // then cells are large enough to be set apart
  const gaps = { xgap: few && layoutOf(axis).single && picture.columns <= 128 ? 1 : 0, ygap: few ? 1 : 0 };
  const line = { type: "scatter", mode: "lines", hoverinfo: "skip" };
  const { length } = manifest.rollouts;
  /** @param {(row: number) => number} of */
  const perLine = (of) =>
    picture.values.map((_, i) => {
      const known = rows
        .slice(i * pooled, (i + 1) * pooled)
        .map(of)
        .filter(Number.isFinite);
      return known.reduce((sum, value) => sum + value, 0) / known.length;
    });
  const shades = perLine((row) => manifest.grades.shade[row] ?? NaN);
  const lengths = perLine((row) => length[row]);
  // Plotly would leave a gap for an infinity, which stands for probability zero.
  const z = picture.values.map((values) =>
    values.includes(Infinity) || values.includes(-Infinity)
      ? values.map((value) => (Math.abs(value) === Infinity ? clamp(value, palette.min, palette.max) : value))
      : values,
  );
  // Plotly drops a heatmap that holds no number, and then no rollout could be clicked.
  const blank = z.every((values) => values.every(Number.isNaN));
  if (blank) z[0] = z[0].slice().fill(0, 0, 1);
  return [
    {
      ...map,
      ...across,
      name: "heatmap",
      opacity: blank ? 0 : 1,
      z,
      zmin: palette.min,
      zmax: palette.max,
      colorscale: palette.stops,
      ...gaps,
      hoverinfo: "none",
    },
    ...(picture.unscored
      ? [
          {
            ...map,
            ...across,
            ...gaps,
            name: "unscored",
            z: picture.unscored,
            zmin: 0,
            zmax: 1,
            colorscale: [
              [0, theme.unscored],
              [1, theme.unscored],
            ],
          },
        ]
      : []),
    {
      ...line,
      ...across,
      name: "tokens",
      y: profile.tokens,
      yaxis: "y2",
      fill: "tozeroy",
      fillcolor: theme.tie,
      line: { width: 0, shape: "hvh" },
    },
    {
      ...line,
      ...across,
      name: "profile",
      y: profile.mean,
      yaxis: "y3",
      line: { width: 1.3, color: theme.ink },
    },
    {
      ...map,
      name: "reward",
      ygap: gaps.ygap,
      xaxis: "x2",
      z: shades.map((shade) => [shade]),
      zmin: 0,
      zmax: 1,
      colorscale: gradeColours(theme, manifest).map((colour, end) => [end, colour]),
    },
    {
      ...line,
      name: "length",
      xaxis: "x3",
      x: lengths.flatMap((value) => [value, value]),
      y: lengths.flatMap((_, i) => [first + i * pooled - 0.5, first + (i + 1) * pooled - 0.5]),
      fill: "tozerox",
      fillcolor: `${theme.muted}70`,
      line: { width: 0 },
    },
  ];
}

/** @param {Picture} picture @param {View} view @param {Theme} theme @param {Manifest} manifest @param {{width: number, height: number}} size */
export function layoutFor(picture, view, theme, manifest, size) {
  const { axis, rows, first } = picture;
  const { toX } = coordinatesOf(axis);
  const { problem, rollout } = manifest.rollouts;
  const [width, height] = [size.width - MARGIN.l - MARGIN.r, size.height - MARGIN.t - MARGIN.b];
  const fromRight = (/** @type {number} */ pixels) => 1 - pixels / width;
  // Checking labels for overflow makes the browser lay out each one: half the time of a drawing.
  const plain = {
    ticklabeloverflow: "allow",
    ticks: "",
    showgrid: false,
    zeroline: false,
    tickcolor: theme.line,
    automargin: false,
  };
  const aside = { ...plain, fixedrange: true };
  const above = {
    ...aside,
    domain: [1 - (PROFILE_HEIGHT - 10) / height, 1],
    anchor: "x",
    nticks: 4,
    tickfont: { size: 10 },
  };
  const rowHeight = (height - PROFILE_HEIGHT) / rows.length;
  const starts = [...rows.keys()].filter(
    (i) => !view.group || i === 0 || problem[rows[i]] !== problem[rows[i - 1]],
  );
  const every = rowHeight >= 13 ? 1 : Math.ceil((starts.length * 32) / (height - PROFILE_HEIGHT));
  const ticks = starts.filter((_, i) => i % every === 0);
  const divider = { type: "line", xref: "x domain", x0: 0, x1: 1, line: { color: theme.paper, width: 2 } };
  const caption = {
    xref: "paper",
    yref: "paper",
    showarrow: false,
    font: { size: 10 },
    yanchor: "top",
    y: 0,
    yshift: -17,
  };
  const key = (/** @type {string} */ colour) => `<span style="color:${colour}">■</span>`;
  const spread = axis.hi - axis.lo;
  const { scale } = manifest.grades;
  const [low, high] = gradeColours(theme, manifest);
  return {
    ...size,
    margin: { ...MARGIN, autoexpand: false },
    font: { family: manifest.font, size: 11, color: theme.muted },
    paper_bgcolor: theme.paper,
    plot_bgcolor: theme.paper,
    showlegend: false,
    hovermode: "closest",
    xaxis: {
      ...plain,
      domain: [0, fromRight(SIDE_WIDTH)],
      range: [toX(axis.lo), toX(axis.hi)],
      ticks: "outside",
      tickangle: 0,
      title: { text: X_TITLES[axis.align], standoff: 4, font: { size: 11 } },
      ...(axis.align === "relative"
        ? { ticksuffix: "%" }
        : { tickformat: ",d", ...wholeTicks(axis, spread) }),
    },
    yaxis: {
      ...plain,
      domain: [0, 1 - PROFILE_HEIGHT / height],
      range: [first + rows.length - 0.5, first - 0.5],
      tickvals: ticks.map((i) => first + i),
      ticktext: ticks.map((i) => String((view.group ? problem : rollout)[rows[i]])),
      title: { text: view.group ? "problem" : "rollout", standoff: 8, font: { size: 11 } },
    },
    yaxis2: {
      ...above,
      side: "right",
      ...largestTick([...picture.profile.tokens], "token"),
    },
    yaxis3: {
      ...above,
      overlaying: "y2",
      tickmode: "auto",
      ...profileRange(picture, view, manifest.signal),
      title: { text: "mean", standoff: 2, font: { size: 10 } },
    },
    xaxis2: {
      ...aside,
      domain: [fromRight(SIDE_WIDTH - 12), fromRight(SIDE_WIDTH - 24)],
      showticklabels: false,
      ticks: "",
    },
    xaxis3: {
      ...aside,
      domain: [fromRight(SIDE_WIDTH - 38), 1],
      ...largestTick(rows.map((row) => manifest.rollouts.length[row])),
      tickangle: 0,
      tickfont: { size: 10 },
    },
    annotations: [
      {
        ...caption,
        text: `${scale.title ? `${scale.title}<br>` : ""}${key(high)} ${scale.high}<br>${key(low)} ${scale.low}`,
        ...(scale.title && { xshift: 5, yshift: -4 }),
        x: fromRight(SIDE_WIDTH - 14),
        xanchor: "left",
        align: "left",
      },
      {
        ...caption,
        ...{ text: "length", x: 1, xanchor: "right" },
        // Above its bars, where rewards need the room below.
        ...(scale.title && { y: 1 - PROFILE_HEIGHT / height, yanchor: "bottom", yshift: 0 }),
      },
    ],
    shapes: [
      // Plotly's own zero line would lie under the counts.
      { ...divider, yref: "y3", y0: 0, y1: 0, line: { color: theme.muted, width: 0.5, dash: "dot" } },
      ...(view.group && starts.length <= 100 ? starts.slice(1) : []).map((i) => ({
        ...divider,
        y0: first + i - 0.5,
        y1: first + i - 0.5,
      })),
    ],
  };
}

/** The low and the high end of the strip. Plain rewards must not look right or wrong. @param {Theme} theme @param {Manifest} manifest */
function gradeColours(theme, manifest) {
  return manifest.grades.scale.title ? [theme.line, theme.amount[3]] : [theme.wrong, theme.right];
}

/** An axis of counts from 0, with one tick, at the largest. @param {number[]} counts */
function largestTick(counts, noun = "") {
  const most = counts.reduce((a, b) => Math.max(a, b), 1);
  const short = most.toLocaleString("en-US", { notation: "compact" });
  const unit = noun && ` ${noun}${most > 1 ? "s" : ""}`;
  return { range: [0, most * 1.1], tickvals: [most], ticktext: [short + unit] };
}

/** Ticks on whole positions, which from the end include -1. @param {Axis} axis @param {number} spread */
function wholeTicks(axis, spread) {
  const unit = 10 ** Math.max(Math.floor(Math.log10(spread / 10)), 0);
  const step = unit * ([1, 2, 5].find((size) => size * unit * 10 >= spread) ?? 10);
  const tickvals = [];
  for (let at = Math.ceil(axis.lo / step) * step; at < axis.hi; at += step) tickvals.push(at);
  return { tickvals: axis.hi === 0 && step > 1 ? [...tickvals, -1] : tickvals };
}

/** Always holds 0, and at least the tie, so that noise looks flat. @param {Picture} picture @param {View} view @param {Signal} signal */
function profileRange(picture, view, signal) {
  const least = Math.max(tieOf(view, signal), 0.001 * unitOf(view.metric, signal));
  const known = picture.profile.mean.filter(Number.isFinite);
  const [low, high] = [
    known.reduce((a, b) => Math.min(a, b), -least),
    known.reduce((a, b) => Math.max(a, b), least),
  ];
  return { range: [low - (high - low) / 12, high + (high - low) / 12] };
}
