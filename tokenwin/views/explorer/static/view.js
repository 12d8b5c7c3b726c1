// The state of the view: its defaults, the values that it may take, and its form in the URL.

import { MAX_BINS } from "./bins.js";
import { LATEST } from "./rows.js";
import { nameOf } from "./values.js";

const MENU_LETTERS = 42; // that a closed menu can show

/** @param {Manifest} manifest @returns {View} */
export function defaultView(manifest) {
  return {
    ...{
      pair: 0,
      versus: -1,
      compare: "both",
      metric: manifest.metrics[0],
      stat: "mean",
      tie: 0.05,
      scale: 0,
    },
    ...{ window: "all", k: 64, align: "relative", bins: 200, from: 0, to: 0, top: 0, bottom: 0 },
    ...{ sort: "rollout", group: false, reward: "all", finish: "all", segment: "all", search: "" },
    ...{ misaligned: false, step: LATEST, problem: -1, rollout: -1, token: -1, theme: "auto" },
    ...manifest.view,
  };
}

/** Each menu's values with their labels. @param {Manifest} manifest @returns {Record<string, [string | number, string][]>} */
export function choicesOf(manifest) {
  /** @type {[number, string][]} */
  const pairs = manifest.pairs.map((_, i) => [i, shortName(manifest, i, MENU_LETTERS)]);
  const bySignal = {
    lowered: "most lowered (mean)",
    raised: "most raised (mean)",
    peak: `largest ${sizeWord(manifest)}`,
  };
  return {
    pair: pairs.length ? pairs : [[0, "none yet"]],
    versus: [[-1, "nothing"], ...pairs],
    compare: Object.entries({ both: "both in the text", difference: "their difference" }),
    metric: manifest.metrics.map((metric) => [metric, nameOf(metric, manifest.signal)]),
    stat: Object.entries({ mean: "mean", extreme: "most extreme token" }),
    window: Object.entries({ all: "all tokens", first: "first k", last: "last k" }),
    align: Object.entries({ relative: "relative", start: "at the start", end: "at the end" }),
    sort: Object.entries({
      rollout: "number",
      reward: "reward",
      longest: "longest",
      shortest: "shortest",
      ...(pairs.length ? bySignal : {}),
    }),
    reward: [["all", "any"], ...manifest.grades.groups, ["unknown", "unknown"]],
    finish: Object.entries({ all: "any", stop: "stopped", length: "cut off", unknown: "unknown" }),
    segment: ["all", ...manifest.segments.filter((name) => name !== "tool")].map((name) => [name, name]),
    theme: Object.entries({ auto: "system theme", light: "light", dark: "dark" }),
  };
}

/** The least and most of each number, and whether it is whole. @type {Record<string, [number, number, boolean]>} */
export const RANGES = {
  tie: [0, 1e4, false],
  scale: [0, 1e30, false],
  k: [1, 1e9, true],
  bins: [1, MAX_BINS, true],
};

/** @param {string} name @param {any} value @param {Manifest} manifest */
export function isValid(name, value, manifest) {
  const choices = choicesOf(manifest)[name];
  if (choices) return choices.some(([choice]) => choice === value);
  if (typeof value !== "number") return true;
  const [least, most, whole] = RANGES[name] ?? [-1e9, 1e15, true];
  return value >= least && value <= most && (!whole || Number.isInteger(value));
}

/** Only what differs from the defaults. @param {View} view @param {Manifest} manifest */
export function toHash(view, manifest) {
  const defaults = /** @type {any} */ (defaultView(manifest));
  const changed = Object.entries(view).filter(([name, value]) => value !== defaults[name]);
  return new URLSearchParams(changed.map(([name, value]) => [name, String(value)])).toString();
}

/** A value that makes no sense for this run is passed over. @param {string} hash @param {Manifest} manifest @returns {View} */
export function fromHash(hash, manifest) {
  const view = /** @type {any} */ (defaultView(manifest));
  for (const [name, text] of new URLSearchParams(hash.replace(/^#/, ""))) {
    if (!Object.hasOwn(view, name)) continue;
    const value =
      typeof view[name] === "number"
        ? Number(text)
        : typeof view[name] === "boolean"
          ? text === "true"
          : text;
    if (isValid(name, value, manifest)) view[name] = value;
  }
  return view;
}

/** `view` after `changes`, without the zoom or token that they leave meaningless. @param {View} view @param {Partial<View>} changes */
export function changed(view, changes) {
  const touches = (/** @type {string[]} */ ...names) => names.some((name) => name in changes);
  return {
    ...view,
    ...(touches("window", "k", "align") ? { from: 0, to: 0 } : {}),
    ...(touches("sort", "group", "reward", "finish", "search", "step", "problem")
      ? { top: 0, bottom: 0 }
      : {}),
    ...(touches("metric") ? { scale: 0 } : {}),
    ...(changes.pair === view.versus ? { versus: view.pair } : {}), // they swap places
    ...(touches("rollout") ? { token: -1 } : {}),
    ...changes,
  };
}

/** As much of `view` as still makes sense once `manifest` has replaced `old`. @param {View} view @param {Manifest} old @param {Manifest} manifest @returns {View} */
export function carriedOver(view, old, manifest) {
  if (!old.rollouts.rollout.length) return { ...defaultView(manifest), theme: view.theme };
  // The first teacher of a run brings the first signal to colour by.
  const metric = !old.pairs.length !== !manifest.pairs.length ? manifest.metrics[0] : view.metric;
  const sort = isValid("sort", view.sort, manifest) ? view.sort : "rollout";
  const reward = isValid("reward", view.reward, manifest) ? view.reward : "all";
  return { ...withSamePairs(view, namesOf(old), manifest), metric, sort, reward };
}

/** `view`, whose pairs are numbered as in `names`, with their numbers in `manifest`. @param {View} view @param {string[]} names @param {Manifest} manifest @returns {View} */
export function withSamePairs(view, names, manifest) {
  const now = namesOf(manifest).slice(0, manifest.pairs.length);
  const [pair, versus] = [view.pair, view.versus].map((index) => now.indexOf(names[index]));
  return { ...view, pair: Math.max(pair, 0), versus };
}

/** Of the pairs and then the controls, each unlike any other. @param {Manifest} manifest */
export function namesOf({ pairs, controls }) {
  return [...pairs, ...controls].map(({ teacher, context }) => JSON.stringify([teacher, context]));
}

/** @param {Manifest} manifest @param {number} pair or a control */
export function pairName({ pairs, controls }, pair) {
  const { teacher, context } = pairs[pair] ?? controls[pair - pairs.length];
  return `${teacher} / ${context}`;
}

/** A pair's name in about `room` letters, with both its parts. @param {Manifest} manifest @param {number} pair @param {number} room */
export function shortName(manifest, pair, room) {
  const all = [...manifest.pairs, ...manifest.controls];
  const names = all.map(({ teacher, context }) => {
    const end = shortened(context, Math.max(room / 2, room - 3 - teacher.length));
    return `${shortened(teacher, room - 3 - end.length)} / ${end}`;
  });
  // Names that differ only in what was cut get their numbers.
  return names.filter((name) => name === names[pair]).length > 1
    ? `${pair + 1}. ${names[pair]}`
    : names[pair];
}

/** Keeps more of the end, where checkpoints differ. @param {string} text @param {number} room */
function shortened(text, room) {
  const [letters, head] = [[...text], Math.floor(room / 4)];
  if (letters.length <= room) return text;
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - room).join("")}`;
}

/** What a large value of either sign is called. @param {Manifest} manifest */
export function sizeWord({ signal }) {
  return signal.loss ? "push" : "disagreement";
}

/** The one or two pairs that `view` shows. @param {View} view @param {Manifest} manifest */
export function pairsIn(view, manifest) {
  return manifest.pairs.length ? [...new Set([view.pair, view.versus])].filter((pair) => pair >= 0) : [];
}

/** The student, as -1, those pairs and their controls. @param {View} view @param {Manifest} manifest */
export function scorersIn(view, manifest) {
  const pairs = pairsIn(view, manifest);
  return [...new Set([-1, ...pairs, ...pairs.map((pair) => manifest.signal.baselines[pair])])];
}
