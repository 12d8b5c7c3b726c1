// Which rollouts the overview shows, in what order, and the cells that it draws for them.

import { layoutOf } from "./bins.js";

const MAX_LINES = 1024; // each gets at least a pixel; past this, neighbours are pooled and the page says so
export const LATEST = -1; // as in views/explorer/timeline.py
export const NO_STEP = -2;

/** @param {Manifest} manifest @param {number} row */
export function stepOfRow(manifest, row) {
  return manifest.rollouts.step[row] ?? NO_STEP;
}

/** The step whose rollouts the overview holds, which lags behind `view` until they come. @param {View} view @param {Manifest} manifest */
export function stepShown(view, manifest) {
  if (manifest.timeline?.shown) return manifest.timeline.shown.step;
  const steps = manifest.rollouts.step.map((step) => step ?? NO_STEP);
  return steps.includes(view.step) ? view.step : steps.reduce((a, b) => Math.max(a, b), NO_STEP);
}

/** Likewise the problem, or -1. @param {View} view @param {Manifest} manifest */
export function problemShown(view, { timeline, rollouts }) {
  return (
    timeline?.shown?.problem ?? (timeline && rollouts.problem.includes(view.problem) ? view.problem : -1)
  );
}

/** The rows of the step or the problem that is shown, or else all. @param {View} view @param {Manifest} manifest */
export function rowsShown(view, manifest) {
  const rows = [...manifest.rollouts.rollout.keys()];
  if (!manifest.timeline?.news) return rows;
  const [step, problem] = [stepShown(view, manifest), problemShown(view, manifest)];
  return rows.filter((row) =>
    problem < 0 ? stepOfRow(manifest, row) === step : manifest.rollouts.problem[row] === problem,
  );
}

/** The rows that pass the filters, sorted. @param {View} view @param {Manifest} manifest @param {number[] | null} found */
export function orderRows(view, manifest, found) {
  const { finish, problem, length, rollout } = manifest.rollouts;
  const { group, merit } = manifest.grades;
  const hits = found && new Set(found);
  const rows = rowsShown(view, manifest).filter(
    (row) =>
      (!hits || hits.has(row)) &&
      ["all", group[row]].includes(view.reward) &&
      ["all", finish[row] ?? "unknown"].includes(view.finish),
  );
  const pair = manifest.pairs[view.pair];
  /** @type {Record<string, [(number | null)[], number]>} */
  const keys = {
    rollout: [rollout, 1],
    reward: [merit, -1],
    longest: [length, -1],
    shortest: [length, 1],
    lowered: [pair?.mean, 1],
    raised: [pair?.mean, -1],
    peak: [pair?.peak, -1],
  };
  const [values, direction] = keys[view.sort];
  const key = (/** @type {number} */ row) =>
    values[row] === null ? Number.MAX_VALUE : direction * values[row];
  rows.sort((a, b) => key(a) - key(b) || a - b);
  if (problemShown(view, manifest) >= 0)
    return rows.sort((a, b) => stepOfRow(manifest, a) - stepOfRow(manifest, b));
  if (!view.group) return rows;
  /** Problems come in the order of their first rollout. @type {Map<number, number[]>} */
  const groups = new Map();
  for (const row of rows) groups.get(problem[row])?.push(row) ?? groups.set(problem[row], [row]);
  return [...groups.values()].flat();
}

/** @param {number[]} ordered @param {View} view */
export function zoomedRows(ordered, view) {
  const zoomed = view.top >= 0 && view.top < Math.min(view.bottom, ordered.length);
  return { first: zoomed ? view.top : 0, rows: zoomed ? ordered.slice(view.top, view.bottom) : ordered };
}

/** @param {Grid} grid @param {Axis} axis @param {number[]} ordered @param {View} view @param {Manifest} manifest @returns {Picture} */
export function pictureOf(grid, axis, ordered, view, manifest) {
  const { columns } = layoutOf(axis);
  const { first, rows } = zoomedRows(ordered, view);
  const pooled = Math.ceil(rows.length / MAX_LINES) || 1;
  const [sums, tokens] = [new Float64Array(columns), new Float32Array(columns)];
  const [values, unscored] = /** @type {Float32Array[][]} */ ([[], []]);
  let anyUnscored = false;
  for (let top = 0; top < rows.length; top += pooled) {
    const [line, grey] = [new Float32Array(columns), new Float32Array(columns).fill(NaN)];
    const members = rows.slice(top, top + pooled);
    if (pooled === 1 && (view.misaligned || !manifest.rollouts.misaligned[rows[top]])) {
      // The usual line, a row of the grid as it is, which is several times as fast.
      const start = rows[top] * columns;
      line.set((view.stat === "mean" ? grid.mean : grid.extreme).subarray(start, start + columns));
      anyUnscored = tally(grid, start, sums, tokens, grey) || anyUnscored;
      values.push(line);
      unscored.push(grey);
      continue;
    }
    for (let column = 0; column < columns; column++) {
      let sum = 0,
        finite = 0,
        total = 0,
        extreme = NaN;
      for (let i = 0; i < members.length; i++) {
        const row = members[i];
        const cell = row * columns + column;
        total += grid.total[cell];
        if (manifest.rollouts.misaligned[row] && !view.misaligned) continue;
        if (grid.finite[cell]) sum += grid.mean[cell] * grid.finite[cell];
        finite += grid.finite[cell];
        if (Number.isNaN(extreme) || Math.abs(grid.extreme[cell]) > Math.abs(extreme))
          extreme = grid.extreme[cell];
      }
      line[column] = view.stat === "mean" && finite ? sum / finite : extreme;
      sums[column] += sum;
      tokens[column] += finite;
      if (total && Number.isNaN(extreme)) [grey[column], anyUnscored] = [1, true];
    }
    values.push(line);
    unscored.push(grey);
  }
  const profile = { mean: tokens.map((count, column) => sums[column] / count), tokens };
  return { axis, columns, rows, first, pooled, values, unscored: anyUnscored ? unscored : null, profile };
}

/**
 * Adds the grid's row at `start` to the profile, and marks its unscored cells. Returns whether it has any.
 * @param {Grid} grid @param {number} start @param {Float64Array} sums @param {Float32Array} tokens @param {Float32Array} grey
 */
function tally({ mean, extreme, finite, total }, start, sums, tokens, grey) {
  let any = false;
  for (let column = 0, cell = start; column < sums.length; column++, cell++) {
    if (finite[cell]) {
      sums[column] += mean[cell] * finite[cell];
      tokens[column] += finite[cell];
    } else if (total[cell] && Number.isNaN(extreme[cell])) {
      grey[column] = 1;
      any = true;
    }
  }
  return any;
}
