// From values to colours, and the legend that explains them.

import { decimals, element, number, significant, visible } from "./dom.js";
import { isOfLoss, isOfTrainer, isSigned, measureOf, nameOf, spreadOf, tieOf, unitOf } from "./values.js";
import { pairName } from "./view.js";

export const NET_WINNER = "share raised − share lowered"; // which is the mean of the winners

/** The scale for single tokens: fixed, so that pictures can be compared. @param {View} view @param {Manifest} manifest */
export function tokenScale(view, manifest) {
  if (view.metric === "winner") return 1;
  if (isOfTrainer(view.metric)) return view.scale || roundedUp(unitOf(view.metric, manifest.signal));
  const ofDelta = Math.max(manifest.tokenScale, 2 * view.tie);
  /** @type {Record<string, number>} */
  const usual = {
    delta: ofDelta,
    push: ofDelta,
    gap: 0.5,
    jsd: 0.2,
    reverse_kl: 1,
    forward_kl: 1,
  };
  return view.scale || (usual[view.metric] ?? 4) * unitOf(view.metric, manifest.signal);
}

/** A round scale that all but the top 2% of the cells fit in. @param {Float32Array[]} lines @param {View} view @param {Signal} signal */
export function binScale(lines, view, signal) {
  if (view.scale) return view.scale;
  const columns = lines[0]?.length ?? 0;
  const sizes = [];
  const stride = 2 * Math.floor((lines.length * columns) / 10000) + 1; // a sample is enough to pick a round number
  for (let cell = 0; cell < lines.length * columns; cell += stride) {
    const value = lines[Math.floor(cell / columns)][cell % columns];
    if (Number.isFinite(value)) sizes.push(Math.abs(value));
  }
  const high = Float32Array.from(sizes).sort()[Math.floor(sizes.length * 0.98)] ?? 0;
  return roundedUp(Math.max(high, 4 * tieOf(view, signal), 0.01 * unitOf(view.metric, signal)));
}

/** To 1, 2 or 5 times a power of ten. @param {number} wanted */
function roundedUp(wanted) {
  const unit = 10 ** Math.floor(Math.log10(wanted));
  return unit * ([1, 2, 5].find((step) => step * unit >= wanted * 0.999) ?? 10);
}

/** @param {View} view @param {number} scale @param {Theme} theme @param {Signal} signal @returns {Palette} */
export function paletteOf(view, scale, theme, signal) {
  // The sign of a loss, or of a trainer's value, does not say whether it raises its token, so it is not red or blue.
  const signedAmount = Boolean(
    (view.metric === "loss" ? signal.loss : spreadOf(view.metric, signal))?.signed,
  );
  const [below, above] = signedAmount ? [theme.negative, theme.amount] : [theme.lowers, theme.raises];
  const signed = signedAmount || isSigned(view.metric);
  const tie = view.metric === "gap" || signedAmount ? scale / 50 : Math.fround(tieOf(view, signal));
  const edge = Math.min(tie / scale, 0.99);
  // The square root spreads the small values, which are most of them.
  const strength = (/** @type {number} */ value) =>
    Math.sqrt(Math.min(Math.max(Math.abs(value) / scale - edge, 0) / (1 - edge), 1));
  const reach = Array.from({ length: 10 }, (_, i) => i / 9);
  /** @param {string[]} ramp @param {number} zero @param {number} span @returns {[number, string][]} */
  const stopsOf = (ramp, zero, span) =>
    reach.map((t) => [
      t === 1 ? zero + span : zero + span * Math.max(edge + (1 - edge) * t * t, signed ? 1e-6 : 0),
      blend(ramp, t),
    ]);
  const negative = view.metric.endsWith("logprob") && !isOfTrainer(view.metric);
  let stops = negative ? stopsOf(theme.amount, 1, -1).reverse() : stopsOf(theme.amount, 0, 1);
  if (signed) {
    const [lowers, raises] = [stopsOf(below, 0.5, -0.5), stopsOf(above, 0.5, 0.5)];
    const [low, high] = [lowers[0][0], raises[0][0]];
    stops = [...lowers.reverse(), [low, theme.tie], [high, theme.tie], ...raises];
  }
  // Winners are all of one strength, which at its fullest would drown the text.
  const shade = (/** @type {number} */ value) => (view.metric === "winner" ? 0.4 : strength(value));
  return {
    signed,
    min: signed || negative ? -scale : 0,
    max: negative ? 0 : scale,
    stops,
    colour(value) {
      if (!signed) return blend(theme.amount, shade(value));
      return Math.abs(value) <= tie ? null : blend(value > 0 ? above : below, shade(value));
    },
    ink: (value) => (shade(value) > 0.72 ? theme.paper : theme.ink),
    cellInk: (value) => (strength(value) > 0.72 ? theme.paper : theme.ink),
  };
}

/** The name of what `view` colours by. @param {View} view @param {Signal} signal */
export function quantityOf(view, signal) {
  if (measureOf(view).baseline < 0 || !["delta", "push"].includes(view.metric))
    return nameOf(view.metric, signal);
  return view.metric === "push" ? "difference in push" : "difference";
}

/** A value of `metric`, with its sign. @param {number} value @param {string} metric @param {Signal} signal */
export function figureOf(value, metric, signal) {
  if (isOfTrainer(metric)) return significant(value, 4);
  return decimals(value, true, isOfLoss(metric) ? signal.places : 3);
}

/** What the two ends of a signed scale mean. @param {View} view @param {Signal} signal */
function directionsOf(view, { control, loss }) {
  if (isOfTrainer(view.metric)) return ["", ""];
  if (measureOf(view).baseline >= 0) return ["lower", "higher"];
  if (control) return [`below ${visible(control)}`, "above"];
  if (view.metric === "loss") return ["", ""];
  return [loss && ["push", "winner"].includes(view.metric) ? "training lowers" : "teacher lowers", "raises"];
}

/** @param {Palette} palette @param {View} view @param {Manifest} manifest @param {string} prefix such as "mean " */
export function legendOf(palette, view, manifest, prefix) {
  const { signal } = manifest;
  const bar = element("span", "tw-ramp");
  bar.style.background = `linear-gradient(to right, ${palette.stops.map(([at, colour]) => `${colour} ${100 * at}%`).join(", ")})`;
  const name =
    view.metric === "winner" && prefix === "mean " ? NET_WINNER : prefix + quantityOf(view, signal);
  const differences = measureOf(view).baseline >= 0;
  const words = directionsOf(view, signal);
  const grey =
    !view.misaligned && manifest.rollouts.misaligned.includes(true) ? "unscored or misaligned" : "unscored";
  const worded = isOfTrainer(view.metric) ? significant : number;
  const [low, high] = [worded(palette.min), (palette.signed ? "+" : "") + worded(palette.max)];
  return [
    element("b", "", name),
    element(
      "span",
      "tw-scale",
      palette.signed ? `${words[0]} ${low}` : low,
      bar,
      palette.signed ? `${high} ${words[1]}` : high,
    ),
    ...(view.metric === "push" && signal.scale !== 1
      ? [element("span", "", `tie ±${number(Number(tieOf(view, signal).toPrecision(2)))}`)]
      : []),
    element("span", "tw-scale", element("span", "tw-swatch"), grey),
    ...(differences
      ? [element("span", "", `${pairName(manifest, view.pair)} against ${pairName(manifest, view.versus)}`)]
      : []),
  ];
}

/** The colour at `t`, from 0 to 1, along `ramp`. @param {string[]} ramp @param {number} t */
export function blend(ramp, t) {
  const at = Math.min(Math.floor(t * (ramp.length - 1)), ramp.length - 2);
  const share = t * (ramp.length - 1) - at;
  const channel = (/** @type {string} */ hex, /** @type {number} */ i) => parseInt(hex.slice(i, i + 2), 16);
  return `rgb(${[1, 3, 5].map((i) => Math.round(channel(ramp[at], i) * (1 - share) + channel(ramp[at + 1], i) * share)).join(",")})`;
}
