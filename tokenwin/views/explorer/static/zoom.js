// Zooming and moving the heatmap by keyboard. Each function gives the changes to the view.

import { WHOLE, axisOf, clamp } from "./bins.js";
import { zoomedRows } from "./rows.js";

export const NO_ZOOM = { from: 0, to: 0, top: 0, bottom: 0 };

/**
 * Scale the positions in view by `factor`, around the selected token if it is among them, and move them.
 * @param {View} view @param {Manifest} manifest @param {number} factor @param {number} shift in widths of the view
 */
export function zoomAcross(view, manifest, factor, shift = 0) {
  const [whole, now] = [axisOf({ ...view, ...NO_ZOOM }, manifest), axisOf(view, manifest)];
  const { length, rollout } = manifest.rollouts;
  const own = view.token < 0 ? NaN : length[rollout.indexOf(view.rollout)];
  const at = { relative: ((view.token + 0.5) * WHOLE) / own, start: view.token, end: view.token - own };
  // No closer than two tokens of the longest rollout.
  const least = now.align === "relative" ? (2 * WHOLE) / length.reduce((a, b) => Math.max(a, b), 2) : 2;
  const [from, to] = moved([now.lo, now.hi], [whole.lo, whole.hi], own ? at[now.align] : NaN, {
    factor,
    shift,
    least,
  });
  return { from, to };
}

/**
 * The same for the rows, around the open rollout.
 * @param {View} view @param {Manifest} manifest @param {number[]} ordered @param {number} factor @param {number} shift
 */
export function zoomDown(view, manifest, ordered, factor, shift = 0) {
  const { first, rows } = zoomedRows(ordered, view);
  const open = ordered.indexOf(manifest.rollouts.rollout.indexOf(view.rollout));
  const [top, bottom] = moved([first, first + rows.length], [0, ordered.length], open, {
    factor,
    shift,
    least: 1,
  });
  return { top, bottom };
}

/** @param {number[]} range @param {number[]} limits @param {number} focus @param {{factor: number, shift: number, least: number}} how */
function moved([lo, hi], [first, last], focus, { factor, shift, least }) {
  const size = Math.ceil(Math.max((hi - lo) * factor, Math.min(least, hi - lo)));
  if (size >= last - first) return [0, 0];
  const middle = !shift && lo <= focus && focus < hi ? focus + 0.5 : (lo + hi) / 2;
  const step = Math.sign(shift) * Math.ceil(Math.abs(shift) * size);
  const start = clamp(Math.round(middle - size / 2) + step, first, last - size);
  return [start, start + size];
}
