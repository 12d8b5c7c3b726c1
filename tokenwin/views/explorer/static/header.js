// What the top of the explorer says about the run.

import { accuracyOf } from "./card.js";
import { count, element, number, visible } from "./dom.js";

/** @param {Manifest} manifest */
export function signalOf({ signal }) {
  return signal.label && element("b", "tw-signal", visible(signal.label));
}

/** @param {Manifest} manifest */
export function notesOf({ notes }) {
  return notes.map((note) => element("p", "tw-note", visible(note)));
}

/** @param {Manifest} manifest @param {View} view */
export function totalsOf(manifest, view) {
  const { length, misaligned } = manifest.rollouts;
  const { unscored, scored, omitted } = manifest.pairs[view.pair] ?? {};
  const { shown, news } = manifest.timeline ?? {};
  const part =
    shown &&
    (shown.problem >= 0 ? `problem ${shown.problem}` : shown.step >= 0 && `step ${number(shown.step)}`);
  const whose = part ? `${part}: ` : news ? "this file: " : "";
  const shifted = misaligned.filter(Boolean).length;
  return [
    scored && accuracyOf(omitted / scored) + (omitted ? " on average" : ""),
    manifest.student && `student ${visible(manifest.student)}`,
    whose + count(length.length, "rollout"),
    manifest.grades.total,
    shifted && `${number(shifted)} misaligned`,
    count(
      length.reduce((sum, n) => sum + n, 0),
      "token",
    ),
    unscored && `${number(unscored)} unscored`,
  ]
    .filter(Boolean)
    .join(" · ");
}
