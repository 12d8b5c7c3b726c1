// The heatmap as Plotly traces and layout. margins.js draws what surrounds it.
// No text from the run goes in here, since Plotly would read it as markup.

import { WHOLE, clamp, layoutOf } from "./bins.js";

export const MARGIN = { l: 58, r: 10, t: 4, b: 47 };
export const PROFILE_HEIGHT = 66; // pixels above the heatmap
export const SIDE_WIDTH = 96; // pixels to its right

/** Axis positions as Plotly coordinates and back: per cent, or a token's centre on its position. @param {Axis} axis */
export function coordinatesOf(axis) {
  const [unit, shift] = axis.align === "relative" ? [100 / WHOLE, 0] : [1, -0.5];
  return {
    toX: (/** @type {number} */ at) => at * unit + shift,
    fromX: (/** @type {number} */ x) => (x - shift) / unit,
  };
}

/** @param {Picture} picture @param {Palette} palette @param {Theme} theme */
export function tracesOf(picture, palette, theme) {
  const { axis, first, pooled } = picture;
  const { width, origin } = layoutOf(axis);
  const { toX } = coordinatesOf(axis);
  const across = { x0: toX(origin + width / 2), dx: toX(width) - toX(0) };
  const down = { y0: first + (pooled - 1) / 2, dy: pooled };
  const map = { type: "heatmap", showscale: false, hoverinfo: "skip", ...down };
  const few = picture.values.length <= 48; // then cells are large enough to be set apart
  const gaps = { xgap: few && layoutOf(axis).single && picture.columns <= 128 ? 1 : 0, ygap: few ? 1 : 0 };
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
  ];
}

/** @param {Picture} picture @param {Theme} theme @param {Manifest} manifest @param {{width: number, height: number}} size */
export function layoutFor({ axis, rows, first }, theme, manifest, size) {
  const { toX } = coordinatesOf(axis);
  // Checking labels for overflow makes the browser lay out each one: half the time of a drawing.
  const plain = { ticklabeloverflow: "allow", showgrid: false, zeroline: false, automargin: false };
  return {
    ...size,
    margin: { ...MARGIN, t: MARGIN.t + PROFILE_HEIGHT, r: MARGIN.r + SIDE_WIDTH, autoexpand: false },
    font: { family: manifest.font, size: 11, color: theme.muted },
    paper_bgcolor: theme.paper,
    plot_bgcolor: theme.paper,
    showlegend: false,
    hovermode: "closest",
    xaxis: {
      ...plain,
      type: "linear",
      range: [toX(axis.lo), toX(axis.hi)],
      ticks: "outside",
      tickcolor: theme.line,
      tickangle: 0,
      ...(axis.align === "relative"
        ? { ticksuffix: "%" }
        : { tickformat: ",d", ...wholeTicks(axis, axis.hi - axis.lo) }),
    },
    yaxis: { type: "linear", visible: false, range: [first + rows.length - 0.5, first - 0.5] },
  };
}

/** Ticks on whole positions, which from the end include -1. @param {Axis} axis @param {number} spread */
function wholeTicks(axis, spread) {
  const unit = 10 ** Math.max(Math.floor(Math.log10(spread / 10)), 0);
  const step = unit * ([1, 2, 5].find((size) => size * unit * 10 >= spread) ?? 10);
  const tickvals = [];
  for (let at = Math.ceil(axis.lo / step) * step; at < axis.hi; at += step) tickvals.push(at);
  return { tickvals: axis.hi === 0 && step > 1 ? [...tickvals, -1] : tickvals };
}
