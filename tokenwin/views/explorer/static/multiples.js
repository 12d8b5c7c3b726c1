// A small chart for each curve over the training steps. Python works out every figure; this only draws.

import { clamp } from "./bins.js";
import { element, number, shape, significant } from "./dom.js";

const SIZE = 1000; // of a chart's own coordinates, which are stretched to fit, so that no resize redraws
const DOTTED = 40; // up to so many steps, each has a dot
const MOST_POINTS = 160; // of a line. More would be a blot, so neighbouring steps then share a point

/** @typedef {{teacher: string, context: string}} Named */

export class Multiples {
  /** @param {(step: number) => void} choose gets any number between the first step and the last */
  constructor(choose) {
    this.choose = choose;
    this.box = element("div", "tw-multiples");
    /** @type {Step[]} */
    this.steps = [];
    /** @type {{curve: Curve, points: (Point | undefined)[], figure: HTMLElement, cursor: HTMLElement, at: HTMLElement}[]} */
    this.charts = [];
    this.shown = NaN;
    /** @type {number | null} */
    this.hovered = null;
    this.box.addEventListener("pointermove", (event) => this.hover(this.stepAt(event)));
    this.box.addEventListener("pointerleave", () => this.hover(null));
    // Not "click", which is lost if a new step redraws the chart while the button is down.
    this.box.addEventListener("pointerdown", (event) => {
      const step = this.stepAt(event);
      if (step !== null && event.button === 0) choose(step);
    });
  }

  /** @param {Step[]} steps in order @param {Curve[]} curves @param {Named | undefined} pair @param {Named | undefined} versus @param {Mark[]} marks */
  draw(steps, curves, pair, versus, marks) {
    this.steps = steps;
    this.charts = [];
    const boxes = curves.flatMap((curve) => {
      const points = pointsOf(steps, curve, pair);
      const others = curve.ofPair && versus ? pointsOf(steps, curve, versus) : [];
      if (![...points, ...others].some(isKnown)) return [];
      const [low, high] = rangeOf([...points, ...others].filter(isKnown));
      const y = (/** @type {number} */ value) => SIZE * clamp((high - value) / (high - low), -0.1, 1.1);
      const svg = shape(
        "svg",
        { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        ...(low < 0 && high > 0 ? [shape("path", { class: "tw-zero", d: `M0 ${y(0)}H${SIZE}` })] : []),
        ...marks
          .filter((mark) => mark.curve === curve.name)
          .map(({ step }) =>
            shape("path", { class: "tw-onset", d: `M${SIZE * this.shareOf(step)} 0V${SIZE}` }),
          ),
        shape("g", { class: "tw-second" }, ...this.paths(others, y)),
        shape("g", {}, ...this.paths(points, y)),
      );
      const [figure, cursor, at] = [element("div", "tw-figure"), element("i", "tw-at"), element("span")];
      const ends = [steps[0], steps[steps.length - 1]].map(({ step }) => element("span", "", number(step)));
      this.charts.push({ curve, points, figure, cursor, at });
      const box = element(
        "div",
        "tw-multiple",
        Object.assign(element("div", "tw-name tw-clipped", curve.label), {
          title: `${curve.label} (${curve.unit})`,
        }),
        figure,
        element("div", "tw-ticks", ...[high, low].map((end) => element("span", "", significant(end, 2)))),
        element("div", "tw-chart", svg, cursor),
        element("div", "tw-ends", ends[0], at, steps.length > 1 && ends[1]),
      );
      box.dataset.curve = curve.name;
      return [box];
    });
    this.box.replaceChildren(...boxes);
    this.hover(this.hovered);
  }

  /** A line with its band. A step whose figure is unknown leaves a gap. @param {(Point | undefined)[]} points @param {(value: number) => number} y */
  paths(points, y) {
    const few = this.steps.length <= DOTTED;
    let [line, dots, ranges, bands, upper, lower, joined] = ["", "", "", "", "", "", false];
    const endBand = () => {
      if (upper) bands += `M${upper.slice(1)}${lower}Z`;
      upper = lower = "";
    };
    for (let i = 0, size = stepsPerPoint(points.length); i < points.length; i += size) {
      const steps = this.steps.slice(i, i + size);
      if (steps.every((step) => step.points === null)) continue; // not worked out yet, which is no gap
      const x = (SIZE * this.shareOf(meanOf(steps.map(({ step }) => step)))).toFixed(1);
      const at = (/** @type {number} */ value) => `${x} ${y(value).toFixed(1)}`;
      const known = points.slice(i, i + size).filter(isKnown);
      const values = known.map(({ value }) => value);
      if (known.length) line += joined ? `L${at(meanOf(values))}` : `M${at(meanOf(values))}h0`;
      if (known.length && few) dots += `M${at(values[0])}h0`;
      // So that a mean hides no spike.
      if (known.length > 1) ranges += `M${at(Math.min(...values))}L${at(Math.max(...values))}`;
      joined = known.length > 0;
      const [lows, highs] = [known.flatMap(({ low }) => low ?? []), known.flatMap(({ high }) => high ?? [])];
      if (lows.length && highs.length) {
        upper += `L${at(meanOf(highs))}`;
        lower = `L${at(meanOf(lows))}${lower}`;
      } else endBand();
    }
    endBand();
    return Object.entries({ band: bands, ranges, line, dots }).map(([name, d]) =>
      shape("path", { class: `tw-${name}`, d }),
    );
  }

  /** @param {number} step */
  shareOf(step) {
    const [first, last] = [this.steps[0].step, this.steps[this.steps.length - 1].step];
    return last > first ? (step - first) / (last - first) : 0.5;
  }

  /** The step nearest to the pointer, if that is over a chart. @param {PointerEvent} event */
  stepAt({ target, clientX }) {
    const chart = target instanceof Element && target.closest(".tw-multiple")?.querySelector(".tw-chart");
    if (!chart) return null;
    const { left, width } = chart.getBoundingClientRect();
    const [first, last] = [this.steps[0].step, this.steps[this.steps.length - 1].step];
    return nearest(
      this.steps.map(({ step }) => step),
      first + ((last - first) * (clientX - left)) / width,
    );
  }

  /** @param {number} step the one whose rollouts are shown */
  mark(step) {
    this.shown = step;
    this.hover(this.hovered);
  }

  /** Give the figures of the step under the pointer, or else of the one that is shown. @param {number | null} hovered */
  hover(hovered) {
    this.hovered = hovered;
    const at = this.steps.findIndex(({ step }) => step === (hovered ?? this.shown));
    for (const chart of this.charts) {
      const point = chart.points[at];
      chart.cursor.hidden = at < 0;
      if (at >= 0) chart.cursor.style.left = `${100 * this.shareOf(this.steps[at].step)}%`;
      chart.at.textContent = hovered === null ? "" : `step ${number(hovered)}`;
      const unknown = at < 0 ? "" : this.steps[at].points ? "unknown" : "…";
      chart.figure.replaceChildren(
        ...(isKnown(point) ? [element("b", "", significant(point.value)), intervalOf(point)] : [unknown]),
      );
      chart.figure.title = chart.figure.textContent ?? "";
    }
  }
}

/** @param {number} steps how many there are */
export function stepsPerPoint(steps) {
  return Math.ceil(steps / MOST_POINTS);
}

/** @param {number[]} values */
function meanOf(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** A wide one needs fewer digits, and room is short. @param {Point} point */
function intervalOf({ low, high }) {
  if (low === null || high === null) return " no interval";
  const digits = high - low > 0.2 * Math.max(Math.abs(low), Math.abs(high)) ? 2 : 3;
  return ` ${significant(low, digits)} to ${significant(high, digits)}`;
}

/** @param {number[]} steps at least one @param {number} wanted */
export function nearest(steps, wanted) {
  return steps.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a));
}

/** @param {Step[]} steps @param {Curve} curve @param {Named | undefined} pair */
function pointsOf(steps, { name, ofPair }, pair) {
  const fits = (/** @type {Point} */ { curve, teacher, context }) =>
    curve === name && (!ofPair || (teacher === pair?.teacher && context === pair?.context));
  return steps.map(({ points }) => points?.find(fits));
}

/** @param {Point | undefined} point @returns {point is Point & {value: number}} */
function isKnown(point) {
  return point?.value != null;
}

/** Round ends that hold every value, and the intervals but for the few widest, which would flatten the line. @param {(Point & {value: number})[]} points */
function rangeOf(points) {
  const sorted = (/** @type {"value" | "low" | "high"} */ name) =>
    Float64Array.from(points, (point) => point[name] ?? point.value).sort();
  const [values, cut, last] = [sorted("value"), Math.floor(points.length / 20), points.length - 1];
  const low = Math.min(values[0], sorted("low")[cut]);
  const high = Math.max(values[last], sorted("high")[last - cut]);
  // Two digits must tell the ends apart.
  const unit = 10 ** (Math.floor(Math.log10(Math.max(Math.abs(low), Math.abs(high)) || 10)) - 1);
  const [bottom, top] = [Math.floor(low / unit + 1e-9), Math.ceil(high / unit - 1e-9)];
  return top > bottom ? [bottom * unit, top * unit] : [low ? (bottom - 1) * unit : 0, (top + 1) * unit];
}
