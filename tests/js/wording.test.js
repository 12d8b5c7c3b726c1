import assert from "node:assert/strict";
import { test } from "node:test";
import { describeArrivals } from "../../tokenwin/views/explorer/static/arrivals.js";
import { count, decimals, escaped, significant, visible } from "../../tokenwin/views/explorer/static/dom.js";

test("no control character or change of direction reaches the page", () => {
  assert.equal(visible("a\x1b[0m\u202eb\n"), "a␛[0m\\u202eb\n");
  assert.equal(escaped(" a\t\n"), "·a⇥↵");
});

test("a number that rounds to zero has no sign, and unknown is never zero", () => {
  const worded = [1.2345678, -0.0004, -Infinity, NaN].map((value) => decimals(value, true));
  assert.deepEqual(worded, ["+1.235", "0.000", "−∞", "unscored"]);
});

test("a value of any size keeps three digits, and all before the point", () => {
  const worded = [0.012345, 12345.6, -0.00012345, 2.5e7, -0].map((value) => significant(value));
  assert.deepEqual(worded, ["0.0123", "12,346", "−1.23e−4", "2.5e7", "0"]);
  assert.deepEqual([count(1, "token"), count(32768, "token")], ["1 token", "32,768 tokens"]);
});

test("news tells new steps from withdrawn ones and from further rollouts", () => {
  const steps = (...pairs) => pairs.map(([step, rollouts]) => ({ step, rollouts }));
  const known = new Map(steps([0, 8], [10, 8]).map((step) => [step.step, step]));
  assert.equal(describeArrivals(steps([30, 8], [20, 8]), known), "Steps 20 to 30 arrived");
  assert.equal(
    describeArrivals(steps([10, 0], [0, 11]), known),
    "Step 10 withdrawn, 3 more rollouts arrived",
  );
  assert.equal(describeArrivals(steps([0, 8]), known), "Rollouts were updated");
});
