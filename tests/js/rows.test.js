import assert from "node:assert/strict";
import { test } from "node:test";
import { orderRows, pictureOf, zoomedRows } from "../../tokenwin/views/explorer/static/rows.js";
import { assertClose, manifestOf, viewOf } from "./examples.js";

const manifest = manifestOf([5, 9, 7, 9], {
  rollouts: { problem: [0, 1, 0, 2], finish: ["stop", "length", null, "stop"] },
  grades: { group: ["wrong", "right", "unknown", "right"], merit: [0, 1, null, 1] },
  pairs: [{ mean: [0.5, null, -2, 1] }],
});
const order = (view, found = null) => orderRows(viewOf(manifest, view), manifest, found);
const ONE_COLUMN = { align: "relative", lo: 0, hi: 1e6, bins: 1 };

test("rows sort stably, with unknown values last either way", () => {
  assert.deepEqual(order({ sort: "longest" }), [1, 3, 2, 0]);
  assert.deepEqual(order({ sort: "reward" }), [1, 3, 0, 2]);
  assert.deepEqual(order({ sort: "lowered" }), [2, 0, 3, 1]);
  assert.deepEqual(order({ sort: "raised" }), [3, 0, 2, 1]);
  assert.deepEqual(order({ sort: "lowered", group: true }), [2, 0, 3, 1]);
  assert.deepEqual(order({ group: true }), [0, 2, 1, 3]);
});

test("filters and the search combine", () => {
  assert.deepEqual(order({ reward: "right", finish: "stop" }), [3]);
  assert.deepEqual(order({ finish: "unknown" }), [2]);
  assert.deepEqual(order({ reward: "right" }, [0, 1]), [1]);
});

test("a file with steps shows the latest, a chosen one, or a problem through all of them", () => {
  const rollouts = { step: [20, 0, 20, 0], problem: [0, 0, 1, 1] };
  const stepped = manifestOf([1, 1, 1, 1], { rollouts, timeline: { news: {} } });
  const shown = [{}, { step: 0 }, { problem: 1 }].map((view) =>
    orderRows(viewOf(stepped, view), stepped, null),
  );
  assert.deepEqual(shown, [
    [0, 2],
    [1, 3],
    [3, 2],
  ]);
});

test("a zoom that lies past the rows is ignored", () => {
  assert.deepEqual(zoomedRows([7, 8, 9], { top: 1, bottom: 5 }), { first: 1, rows: [8, 9] });
  assert.deepEqual(zoomedRows([7, 8, 9], { top: 3, bottom: 5 }), { first: 0, rows: [7, 8, 9] });
});

function picture(means, counts, rollouts) {
  const [mean, finite] = [Float32Array.from(means), Uint32Array.from(counts)];
  const run = manifestOf(counts, { rollouts });
  return pictureOf(
    { mean, extreme: mean, finite, total: finite },
    ONE_COLUMN,
    [...mean.keys()],
    viewOf(run),
    run,
  );
}

test("the profile weighs tokens, and a misaligned rollout is grey and left out of it", () => {
  const { values, unscored, profile } = picture([1, 5, 100], [3, 1, 4], { misaligned: [false, false, true] });
  assertClose(
    values.map(([value]) => value),
    [1, 5, NaN],
  );
  assertClose(
    unscored.map(([grey]) => grey),
    [NaN, NaN, 1],
  );
  assert.deepEqual([profile.mean[0], profile.tokens[0]], [2, 4]);
});

test("past 1,024 rollouts, neighbours share a line by their tokens", () => {
  const alternate = (even, odd) => Array.from({ length: 1025 }, (_, row) => (row % 2 ? odd : even));
  const { pooled, values } = picture(alternate(1, 5), alternate(3, 1));
  assert.deepEqual([pooled, values.length, values[0][0], values[512][0]], [2, 513, 2, 1]);
});
