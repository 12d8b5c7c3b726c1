import assert from "node:assert/strict";
import { test } from "node:test";
import { axisOf, binValues, layoutOf, rangesOf } from "../../tokenwin/views/explorer/static/bins.js";
import {
  RESPONSE,
  SEGMENTS,
  THINK,
  TOOL,
  assertClose,
  manifestOf,
  measure,
  tokensOf,
  viewOf,
} from "./examples.js";

const axis = (align, lo, hi, bins) => ({ align, lo, hi, bins });
const ranges = (...given) => {
  const { starts, ends } = rangesOf(...given);
  return Array.from(starts, (start, i) => `${start}-${ends[i]}`).join(" ");
};
const binned = (tokens, bins, segment = null) =>
  binValues([tokens], { ...measure("delta"), ...axis("relative", 0, 1e6, bins), segment }, SEGMENTS);

test("the axis reaches as far as the longest rollout, the window or the zoom", () => {
  const manifest = manifestOf([30, 100]);
  const of = (changes) => axisOf(viewOf(manifest, changes), manifest);
  assert.deepEqual(of({}), axis("relative", 0, 1e6, 200));
  assert.deepEqual(of({ align: "end" }), axis("end", -100, 0, 200));
  assert.deepEqual(of({ window: "last", k: 8 }), axis("end", -8, 0, 8));
  assert.deepEqual(of({ window: "first", k: 500 }), axis("start", 0, 100, 100));
  assert.deepEqual(of({ align: "start", from: 90, to: 140 }), axis("start", 90, 100, 200));
  assert.deepEqual(of({ align: "start", from: 200, to: 300 }), axis("start", 0, 100, 200));
});

test("a window of more than 2,048 tokens is binned", () => {
  const manifest = manifestOf([5000]);
  const bins = (k) => axisOf(viewOf(manifest, { window: "last", k }), manifest).bins;
  assert.deepEqual([bins(2048), bins(2049)], [2048, 200]);
});

test("columns hold whole tokens, and the short one lies away from the aligned end", () => {
  assert.deepEqual(layoutOf(axis("end", -10, 0, 4)), { columns: 4, width: 3, origin: -12, single: false });
  assert.equal(ranges(axis("start", 0, 10, 4), 10), "0-3 3-6 6-9 9-10");
  assert.equal(ranges(axis("end", -10, 0, 4), 10), "0-1 1-4 4-7 7-10");
  assert.equal(ranges(axis("start", 0, 10, 4), 4), "0-3 3-4 4-4 4-4");
  assert.equal(ranges(axis("end", -10, 0, 4), 4), "0-0 0-0 0-1 1-4");
});

test("a relative axis shares out a long rollout, and stretches a short one", () => {
  assert.equal(ranges(axis("relative", 0, 1e6, 4), 10), "0-2 2-5 5-7 7-10");
  assert.equal(ranges(axis("relative", 0, 1e6, 4), 2), "0-1 0-1 1-2 1-2");
  assert.equal(ranges(axis("relative", 5e5, 1e6, 2), 8), "4-6 6-8");
  assert.equal(ranges(axis("relative", 0, 1e6, 2), 0), "0-0 0-0");
});

test("a mean leaves out unknown and infinite values, and a bin of nothing else keeps them", () => {
  const grid = binned(tokensOf([[1, -3, 2, NaN, NaN, NaN, -Infinity, 4, -Infinity, NaN]]), 5);
  assertClose(grid.mean, [-1, 2, NaN, 4, -Infinity]);
  assertClose(grid.extreme, [-3, 2, NaN, -Infinity, -Infinity]);
  assertClose(grid.finite, [2, 1, 0, 1, 0]);
  assertClose(grid.total, [2, 2, 2, 2, 2]);
});

test("a tool's output is never counted, and a segment counts alone", () => {
  const tokens = tokensOf([[1, 100, 4]], { segment: [THINK, TOOL, RESPONSE] });
  const means = [null, "think", "answer"].map((segment) => binned(tokens, 1, segment).mean[0]);
  assertClose(means, [2.5, 1, NaN]);
});

test("a span across tokenizers counts once", () => {
  const grid = binned(tokensOf([[0, 0, 6, 2]], { inner: [[1, 1, 0, 0]] }), 1);
  assert.deepEqual([grid.mean[0], grid.total[0]], [4, 2]);
});
