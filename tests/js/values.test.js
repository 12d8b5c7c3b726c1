import assert from "node:assert/strict";
import { test } from "node:test";
import {
  jointValue,
  logprobAt,
  measureOf,
  nameOf,
  shownValues,
  textOf,
  tieOf,
  tokenValues,
  unitAround,
  winnerOf,
} from "../../tokenwin/views/explorer/static/values.js";
import { SIGNAL, assertClose, measure, tokensOf } from "./examples.js";

/** From each model's probabilities of the tokens, the student's first. */
function withChances([student, ...teachers], more) {
  const deltas = teachers.map((own) => own.map((p, i) => Math.log(p / student[i])));
  return tokensOf(deltas, { student: student.map(Math.log), ...more });
}
const TWO = withChances([
  [0.5, 0.2],
  [0.25, 0.8],
  [0.5, 0.1],
]);

test("delta, log-prob and gap follow from the probabilities", () => {
  assertClose(tokenValues(TWO, measure("delta")), [-Math.LN2, 2 * Math.LN2]);
  assertClose(tokenValues(TWO, measure("teacher_logprob")), [Math.log(0.25), Math.log(0.8)]);
  assertClose(tokenValues(TWO, measure("gap")), [-0.25, 0.6]);
  assertClose(tokenValues(TWO, measure("gap"), 1, 2), [0.6]);
  assertClose(tokenValues(TWO, measure("jsd")), [NaN, NaN]);
});

test("against a second pair, the student drops out", () => {
  assertClose(tokenValues(TWO, measure("delta", { baseline: 1 })), [-Math.LN2, 3 * Math.LN2]);
  assertClose(tokenValues(TWO, measure("gap", { baseline: 1 })), [-0.25, 0.7]);
});

test("under a control, each pair's gap is from its own control", () => {
  const signal = { ...SIGNAL, control: "none", baselines: [2, 3] };
  const tokens = withChances([[0.5], [0.9], [0.4], [0.6], [0.3]], { signal });
  assertClose(tokenValues(tokens, measure("gap")), [0.3]);
  assertClose(tokenValues(tokens, measure("gap", { baseline: 1 })), [0.3 - 0.1]);
});

test("where the student's log-prob is unknown or -inf, the teacher's survives", () => {
  const tokens = tokensOf([[-2, -2]], { student: [NaN, -Infinity] });
  assert.deepEqual([logprobAt(tokens, 0, 0), logprobAt(tokens, 0, 1)], [-2, -2]);
  assertClose(tokenValues(tokens, measure("delta")), [NaN, Infinity]);
});

test("a delta equal to the tie is a tie, and unknown has no winner", () => {
  const deltas = [0.05, -0.05, 0.0501, -0.0501, NaN, -Infinity].map(Math.fround);
  assert.deepEqual(
    deltas.map((delta) => winnerOf(delta, 0.05)),
    [0, 0, 1, -1, NaN, -Infinity],
  );
});

test("tokens that read as one add their log-probs and multiply their probabilities", () => {
  const joint = (metric) => jointValue(TWO, measure(metric), 0, 2);
  assertClose(["delta", "winner", "gap"].map(joint), [Math.LN2, 1, 0.25 * 0.8 - 0.5 * 0.2]);
});

test("a split character is one unit, and a span is one only for its own pair", () => {
  const tokens = tokensOf([[0, 0, 0, 0, 0]], { texts: ["a", "", "猫", "b", "c"], inner: [[0, 0, 0, 1, 0]] });
  assert.deepEqual(
    [1, 2, 4].map((i) => unitAround(tokens, i, [0])),
    [
      [1, 3],
      [1, 3],
      [3, 5],
    ],
  );
  assert.deepEqual(unitAround(tokens, 4, [1]), [4, 5]);
  assert.equal(textOf(tokens, 1, 4), "猫b");
});

test("every token of a span shows the span's value, even if the range cuts the span", () => {
  const tokens = tokensOf([[1, 0, 0, 5, 2]], { inner: [[0, 1, 1, 0, 0]] });
  assertClose(shownValues(tokens, measure("delta"), 0, 5), [1, 5, 5, 5, 2]);
  assertClose(shownValues(tokens, measure("delta"), 2, 3), [5]);
  assertClose(tokens.over[0], [1, 0, 0, 5, 2]);
});

test("only signed values have a difference, and only winners depend on the tie", () => {
  const view = { pair: 0, versus: 1, compare: "difference", tie: 0.5 };
  assert.deepEqual(measureOf({ ...view, metric: "winner" }), measure("winner", { baseline: 1, tie: 0.5 }));
  assert.deepEqual(measureOf({ ...view, metric: "jsd" }), measure("jsd"));
  const ties = ["delta", "push", "gap"].map((metric) =>
    tieOf({ ...view, metric }, { ...SIGNAL, scale: 0.1 }),
  );
  assertClose(ties, [0.5, 0.05, 0]);
});

test("a name says whose value it is", () => {
  assert.equal(nameOf("value:advantage", SIGNAL), "trainer's advantage");
  assert.equal(nameOf("jsd", { ...SIGNAL, control: "none" }), "JSD (against the student)");
});
