import assert from "node:assert/strict";
import { test } from "node:test";
import { zoomAcross, zoomDown } from "../../tokenwin/views/explorer/static/zoom.js";
import { manifestOf, viewOf } from "./examples.js";

const manifest = manifestOf([100, 40, 1, 1, 1, 1, 1, 1]);
const across = (view, ...how) =>
  Object.values(zoomAcross(viewOf(manifest, { align: "start", ...view }), manifest, ...how));

test("zooming keeps the middle, and zooming all the way out clears the zoom", () => {
  assert.deepEqual(across({}, 0.5), [25, 75]);
  assert.deepEqual(across({ from: 40, to: 60 }, 2), [30, 70]);
  assert.deepEqual(across({ from: 25, to: 75 }, 2), [0, 0]);
});

test("it closes in on the selected token under each alignment, and stays within the axis", () => {
  assert.deepEqual(across({ rollout: 10, token: 3 }, 0.5), [0, 50]);
  assert.deepEqual(across({ rollout: 11, token: 10, align: "end" }, 0.25), [-42, -17]); // around -30
  const [from, to] = across({ rollout: 11, token: 19, align: "relative" }, 0.5); // 19.5 of 40 is 48.75%
  assert.deepEqual([Math.round(from / 100), to - from], [2375, 500000]);
});

test("it stops at two tokens", () => {
  assert.deepEqual(across({ from: 10, to: 12 }, 0.5), [10, 12]);
});

test("a move is a share of the width, and stops at the edge", () => {
  assert.deepEqual(across({ from: 40, to: 60 }, 1, 0.25), [45, 65]);
  assert.deepEqual(across({ from: 2, to: 22 }, 1, -0.25), [0, 20]);
});

test("rows zoom around the open rollout's place in the sorted order, down to one", () => {
  const down = (view) => zoomDown(viewOf(manifest, view), manifest, [7, 6, 5, 4, 3, 2, 1, 0], 0.5);
  assert.deepEqual(down({}), { top: 2, bottom: 6 });
  assert.deepEqual(down({ rollout: 10 }), { top: 4, bottom: 8 });
  assert.deepEqual(down({ top: 3, bottom: 4 }), { top: 3, bottom: 4 });
});
