// The student's chance of success along a rollout, with its band.

import { element, number, shape } from "./dom.js";

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** @param {Success} success */
export function tally({ right, n }) {
  return `${number(right)} of ${number(n)} right`;
}

/** @param {Success} success */
export function withInterval(success) {
  return `${tally(success)}; 95% interval ${percent(success.low)} to ${percent(success.high)}`;
}

/**
 * Everything is placed in percent, so a change of size needs no drawing.
 * @param {RolloutBranches} branches @param {number} length in tokens @param {(position: number) => void} select
 */
export function curveOf({ curve, pivots, groups }, length, select) {
  const x = (/** @type {number} */ kept) => (100 * kept) / length;
  const y = (/** @type {number} */ share) => 100 * (1 - share);
  const through = (/** @type {"share" | "low" | "high"} */ name) =>
    curve.map((point) => `${x(point.kept)},${y(point[name])}`);
  const picture = shape("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });
  picture.append(
    shape("polygon", { points: [...through("high"), ...through("low").reverse()].join(" ") }),
    shape("path", { d: curve.map((p) => `M${x(p.kept)},${y(p.low)}V${y(p.high)}`).join("") }),
    shape("polyline", { points: through("share").join(" ") }),
  );
  const starts = new Set(groups.map((group) => group.position));
  const points = curve.map((point) => {
    const dot = element("span", "tw-point");
    Object.assign(dot.style, { left: `${x(point.kept)}%`, top: `${y(point.share)}%` });
    dot.title = `Keeping ${number(point.kept)} tokens: ${withInterval(point)}`;
    // Forcing the rollout's own token keeps one more than the position.
    dot.addEventListener("click", () => select(starts.has(point.kept) ? point.kept : point.kept - 1));
    return dot;
  });
  const turns = pivots.map(({ position, change }) => {
    const strip = element("span", `tw-turning tw-${change < 0 ? "fall" : "rise"}`);
    Object.assign(strip.style, { left: `${x(position + 0.5)}%`, width: `${x(1)}%` });
    return strip;
  });
  const cursor = element("span", "tw-here");
  const labels = Object.entries({
    top: "100%",
    bottom: "0%",
    start: "0",
    end: `${number(length)} tokens kept`,
  });
  const box = element(
    "div",
    "tw-curve-plot",
    ...labels.map(([place, text]) => element("span", `tw-tick tw-at-${place}`, text)),
    ...turns,
    picture,
    cursor,
    ...points,
  );
  box.setAttribute("role", "img");
  const told = curve.map((point) => `${percent(point.share)} at ${point.kept}`);
  box.setAttribute("aria-label", `Success by tokens kept: ${told.join(", ")}`);
  return {
    box,
    /** @param {number} position -1 for none */
    mark(position) {
      cursor.hidden = position < 0;
      cursor.style.left = `${x(position + 0.5)}%`;
    },
  };
}
