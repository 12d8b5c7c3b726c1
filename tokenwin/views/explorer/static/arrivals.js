// What a followed run has gained or lost, in words.

import { count, number } from "./dom.js";

/** @param {Step[]} steps the news @param {Map<number, Step>} known before it */
export function describeArrivals(steps, known) {
  const before = (/** @type {Step} */ { step }) => known.get(step)?.rollouts ?? 0;
  const named = (/** @type {Step[]} */ some, /** @type {string} */ verb) => {
    const numbers = some.map(({ step }) => step).sort((a, b) => a - b);
    const [first, last] = [numbers[0], numbers[numbers.length - 1]].map(number);
    return some.length > 0 && `${some.length > 1 ? `steps ${first} to ${last}` : `step ${first}`} ${verb}`;
  };
  const fresh = steps.filter((step) => step.step >= 0 && step.rollouts && !before(step));
  const gone = steps.filter((step) => step.step >= 0 && !step.rollouts && before(step));
  const more = steps
    .filter((step) => step.rollouts && !fresh.includes(step))
    .reduce((sum, step) => sum + step.rollouts - before(step), 0);
  const said = [
    named(gone, "withdrawn"),
    named(fresh, "arrived"),
    more > 0 && `${count(more, "more rollout")} arrived`,
  ].filter(Boolean);
  const whole = said.join(", ") || "rollouts were updated";
  return whole[0].toUpperCase() + whole.slice(1);
}
