// Rollouts by binned position. Mirrors analysis/bins.py, and a browser test holds the two together.

import { isInner, pairsOf, shownValues } from "./values.js";

export const WHOLE = 1000000;
export const MAX_BINS = 2048;
export const TOOL = 4;

/** The positions that `view` shows. @param {View} view @param {Manifest} manifest @returns {Axis} */
export function axisOf(view, manifest) {
  const windowed = view.window !== "all";
  const align = windowed ? (view.window === "first" ? "start" : "end") : view.align;
  const longest = manifest.rollouts.length.reduce((most, length) => Math.max(most, length), 1);
  const reach = windowed ? Math.min(view.k, longest) : longest;
  let [lo, hi] = align === "relative" ? [0, WHOLE] : align === "start" ? [0, reach] : [-reach, 0];
  if (Math.max(lo, view.from) < Math.min(hi, view.to))
    [lo, hi] = [Math.max(lo, view.from), Math.min(hi, view.to)];
  return { align, lo, hi, bins: windowed && hi - lo <= MAX_BINS ? hi - lo : view.bins };
}

/** @param {Axis} axis */
export function layoutOf({ align, lo, hi, bins }) {
  if (align === "relative") return { columns: bins, width: (hi - lo) / bins, origin: lo, single: false };
  const width = Math.ceil((hi - lo) / bins);
  const columns = Math.ceil((hi - lo) / width);
  return { columns, width, origin: align === "end" ? hi - columns * width : lo, single: width === 1 };
}

/**
 * For a rollout of `length` tokens: each column's first position and the one after its last.
 * @param {Axis} axis @param {number} length
 */
export function rangesOf(axis, length) {
  const { columns, width, origin } = layoutOf(axis);
  const { align, lo, hi, bins } = axis;
  const edges = new Int32Array(columns + 1);
  for (let step = 0; step <= columns; step++) {
    edges[step] =
      align === "relative"
        ? Math.floor(((lo * bins + (hi - lo) * step) * length) / (bins * WHOLE))
        : clamp(clamp(origin + width * step, lo, hi) + (align === "end" ? length : 0), 0, length);
  }
  const ends = edges.slice(1);
  // With fewer tokens than columns, a token stretches over several.
  if (align === "relative")
    for (let i = 0; i < columns; i++) ends[i] = Math.min(Math.max(ends[i], edges[i] + 1), length);
  return { starts: edges.subarray(0, columns), ends };
}

/** @param {Tokens[]} rollouts @param {GridQuestion} question @param {string[]} segments @returns {Grid} */
export function binValues(rollouts, question, segments) {
  const { columns } = layoutOf(question);
  const size = rollouts.length * columns;
  const grid = {
    mean: new Float32Array(size).fill(NaN),
    extreme: new Float32Array(size).fill(NaN),
    finite: new Uint32Array(size),
    total: new Uint32Array(size),
  };
  const only = question.segment === null ? -1 : segments.indexOf(question.segment);
  rollouts.forEach((tokens, row) => binRow(tokens, question, only, grid, row * columns));
  return grid;
}

/** @param {Tokens} tokens @param {GridQuestion} question @param {number} only @param {Grid} grid @param {number} offset */
function binRow(tokens, question, only, grid, offset) {
  const { starts, ends } = rangesOf(question, tokens.length);
  const first = starts[0];
  const values = shownValues(tokens, question, first, ends[ends.length - 1]);
  const spanned = pairsOf(question).filter((pair) => tokens.inner[pair]);
  const codes = tokens.segment;
  for (let column = 0; column < starts.length; column++) {
    let sum = 0,
      finite = 0,
      total = 0,
      highest = -Infinity,
      lowest = Infinity;
    for (let i = starts[column], end = ends[column]; i < end; i++) {
      if (only < 0 ? codes[i] === TOOL : codes[i] !== only) continue;
      const value = values[i - first];
      if (value > highest) highest = value;
      if (value < lowest) lowest = value;
      if (spanned.length && !Number.isNaN(value) && isInner(tokens, spanned, i)) continue; // counts once
      total++;
      if (value - value === 0) {
        sum += value;
        finite++;
      }
    }
    const extreme = highest < lowest ? NaN : highest > -lowest ? highest : lowest;
    grid.extreme[offset + column] = extreme;
    grid.mean[offset + column] = finite ? sum / finite : extreme;
    grid.finite[offset + column] = finite;
    grid.total[offset + column] = total;
  }
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
