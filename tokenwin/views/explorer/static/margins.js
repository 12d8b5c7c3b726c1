// What surrounds the heatmap: the profile above it, the rows' numbers, and reward and length beside it.
// Plain SVG, since as Plotly axes and traces these took as long to draw as the heatmap itself.

import { clamp, layoutOf } from "./bins.js";
import { number, shape, significant } from "./dom.js";
import { MARGIN, PROFILE_HEIGHT, SIDE_WIDTH } from "./figure.js";
import { blend } from "./palette.js";
import { problemShown } from "./rows.js";
import { isOfTrainer, tieOf, unitOf } from "./values.js";

const X_TITLES = {
  relative: "position, as a share of the rollout",
  start: "position",
  end: "position from the end",
};
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact" });
const SHADES = 32; // of the reward strip, which takes a path for each
const [PROFILE_TOP, PROFILE_BOTTOM] = [-PROFILE_HEIGHT, -10];

/** @typedef {{width: number, height: number}} Size of the heatmap, whose top left corner is the origin */

/** @param {Picture} picture @param {View} view @param {Theme} theme @param {Manifest} manifest @param {Size} size */
export function marginsOf(picture, view, theme, manifest, size) {
  const { rows, pooled, values } = picture;
  const perLine = (/** @type {(number | null)[]} */ ofRow) =>
    values.map((_, i) => {
      const known = rows.slice(i * pooled, (i + 1) * pooled).flatMap((row) => ofRow[row] ?? []);
      return known.reduce((sum, value) => sum + value, 0) / known.length;
    });
  const [reward, length] = [perLine(manifest.grades.shade), perLine(manifest.rollouts.length)];
  const edge = (/** @type {number} */ line) =>
    (Math.min(line * pooled, rows.length) * size.height) / rows.length;
  const [left, top] = [MARGIN.l, MARGIN.t + PROFILE_HEIGHT];
  const [width, height] = [left + size.width + SIDE_WIDTH + MARGIN.r, top + size.height + MARGIN.b];
  const svg = shape(
    "svg",
    { class: "tw-margins", width, height, viewBox: `${-left} ${-top} ${width} ${height}` },
    ...profileOf(picture, view, theme, manifest.signal, size),
    ...rowLabels(rows, view, theme, manifest, size),
    ...rewardStrip(reward, edge, theme, manifest.grades, size),
    ...lengthBars(
      length,
      largest(rows.map((row) => manifest.rollouts.length[row])),
      edge,
      theme,
      manifest.grades,
      size,
    ),
    text(X_TITLES[picture.axis.align], size.width / 2, size.height + 32, "middle"),
  );
  // The figures behind the shapes, for the browser's console and for tests.
  return Object.assign(svg, {
    data: { reward, length, tokens: picture.profile.tokens, profile: picture.profile.mean },
  });
}

/** The mean of each column, over the number of tokens in it. @param {Picture} picture @param {View} view @param {Theme} theme @param {Signal} signal @param {Size} size */
function profileOf({ axis, profile }, view, theme, signal, { width }) {
  const layout = layoutOf(axis);
  const x = (/** @type {number} */ column) =>
    width * clamp((layout.origin + column * layout.width - axis.lo) / (axis.hi - axis.lo), 0, 1);
  const y = (/** @type {number} */ share) => PROFILE_BOTTOM + share * (PROFILE_TOP - PROFILE_BOTTOM);
  const most = largest([...profile.tokens]);
  const counts = Array.from(profile.tokens, (n, i) => `V${y(n / most / 1.1)}H${x(i + 1)}`).join("");

  // Always holds 0, and at least the tie, so that noise looks flat.
  const least = Math.max(tieOf(view, signal), 0.001 * unitOf(view.metric, signal));
  const known = profile.mean.filter(Number.isFinite);
  const [low, high] = [Math.min(-least, ...known), Math.max(least, ...known)];
  const at = (/** @type {number} */ value) => y((1 + (12 * (value - low)) / (high - low)) / 14);
  const means = Array.from(profile.mean, (mean, i) => {
    if (!Number.isFinite(mean)) return "";
    const point = `${x(i + 0.5)} ${at(mean)}`;
    return Number.isFinite(profile.mean[i - 1]) ? `L${point}` : `M${point}h0`;
  }).join("");
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = unit * ([1, 2, 5].find((size) => 4 * size * unit >= high - low) ?? 10);
  const worded = isOfTrainer(view.metric) ? significant : number;
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++)
    ticks.push(text(worded(i * step + 0), -3, at(i * step), "end", "tw-small"));
  return [
    shape("path", { d: `M0 ${y(0)}${counts}V${y(0)}Z`, fill: theme.tie }),
    shape("path", {
      d: `M0 ${at(0)}H${width}`,
      stroke: theme.muted,
      "stroke-width": 0.5,
      "stroke-dasharray": 3,
    }),
    shape("path", {
      d: means,
      fill: "none",
      stroke: theme.ink,
      "stroke-width": 1.3,
      "stroke-linecap": "round",
    }),
    ...ticks,
    text(
      `${COMPACT.format(most)} token${most > 1 ? "s" : ""} a bin`,
      width + 3,
      y(1 / 1.1),
      "start",
      "tw-small tw-most",
    ),
    upright("mean", y(0.5)),
  ];
}

/** As many numbers as fit, and a gap between problems or steps. @param {number[]} rows @param {View} view @param {Theme} theme @param {Manifest} manifest @param {Size} size */
function rowLabels(rows, view, theme, manifest, { width, height }) {
  const name = problemShown(view, manifest) >= 0 ? "step" : view.group ? "problem" : "rollout";
  const numbers = manifest.rollouts[name];
  const rowHeight = height / rows.length;
  const starts = [...rows.keys()].filter((i) => i === 0 || numbers[rows[i]] !== numbers[rows[i - 1]]);
  const every = rowHeight >= 13 ? 1 : Math.ceil((starts.length * 32) / height);
  const gaps = name !== "rollout" && starts.length <= 100 ? starts.slice(1) : [];
  return [
    ...starts
      .filter((_, i) => i % every === 0)
      .map((i) => text(String(numbers[rows[i]] ?? "none"), -3, (i + 0.5) * rowHeight, "end", "ytick")),
    shape("path", {
      d: gaps.map((i) => `M0 ${i * rowHeight}H${width}`).join(""),
      stroke: theme.paper,
      "stroke-width": 2,
    }),
    upright(name, height / 2),
  ];
}

/** @param {number[]} shades @param {(line: number) => number} edge @param {Theme} theme @param {Grades} grades @param {Size} size */
function rewardStrip(shades, edge, theme, { scale }, { width, height }) {
  if (shades.every(Number.isNaN)) return [];
  // Plain rewards must not look right or wrong.
  const ends = scale.title ? [theme.line, theme.amount[3]] : [theme.wrong, theme.right];
  const [left, gap] = [width + 12, shades.length <= 48 ? 1 : 0];
  const paths = Array.from({ length: SHADES + 1 }, () => "");
  shades.forEach((shade, i) => {
    if (!Number.isNaN(shade))
      paths[Math.round(clamp(shade, 0, 1) * SHADES)] += `M${left} ${edge(i)}h12V${edge(i + 1) - gap}h-12Z`;
  });
  const keys = [scale.high, scale.low].flatMap((label, i) => {
    const y = height + (scale.title ? 26 : 24) + 13 * i;
    return [
      shape("rect", { x: left + 4, y: y - 4, width: 8, height: 8, fill: ends[1 - i] }),
      text(label, left + 16, y, "start", "tw-small"),
    ];
  });
  return [
    ...paths.flatMap((d, i) =>
      d ? shape("path", { d, fill: blend(ends, i / SHADES), "shape-rendering": "crispEdges" }) : [],
    ),
    ...keys,
    text(scale.title ?? "", left + 4, height + 13, "start", "tw-small"),
  ];
}

/** @param {number[]} lengths @param {number} most @param {(line: number) => number} edge @param {Theme} theme @param {Grades} grades @param {Size} size */
function lengthBars(lengths, most, edge, theme, { scale }, { width, height }) {
  const [left, right] = [width + 38, width + SIDE_WIDTH];
  const x = (/** @type {number} */ length) => left + ((right - left) * length) / most / 1.1;
  const bars = lengths.map((length, i) => `H${x(length)}V${edge(i + 1)}`).join("");
  return [
    shape("path", { d: `M${left} 0${bars}H${left}Z`, fill: `${theme.muted}70` }),
    text(COMPACT.format(most), x(most), height + 8, "middle", "tw-small"),
    // Above its bars, where rewards need the room below.
    text("length", right + 6, scale.title ? -8 : height + 24, "end", "tw-small"),
  ];
}

/** @param {number[]} counts */
function largest(counts) {
  return counts.reduce((a, b) => Math.max(a, b), 1);
}

/** @param {string} words @param {number} x @param {number} y @param {string} anchor */
function text(words, x, y, anchor, className = "") {
  return shape("text", { x, y, "text-anchor": anchor, class: className }, words);
}

/** A title along the left edge. @param {string} words @param {number} y */
function upright(words, y) {
  return shape(
    "text",
    { "text-anchor": "middle", transform: `translate(${8 - MARGIN.l} ${y}) rotate(-90)` },
    words,
  );
}
