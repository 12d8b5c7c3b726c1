import assert from "node:assert/strict";
import { test } from "node:test";
import { turnAt, turnStarts } from "../../tokenwin/views/explorer/static/turns.js";
import { RESPONSE, STOP, THINK, TOOL, tokensOf } from "./examples.js";

const of = (...segment) => tokensOf([segment.map(() => 0)], { segment });

test("a turn starts after a tool's output, which counts with the turn before it", () => {
  const tokens = of(THINK, STOP, TOOL, TOOL, RESPONSE, TOOL, STOP);
  assert.deepEqual(turnStarts(tokens), [0, 4, 6]);
  assert.deepEqual(
    [0, 3, 4, 5, 6].map((position) => turnAt(tokens, position)),
    [0, 0, 1, 1, 2],
  );
});

test("output before the first turn counts with it, and an empty rollout has no turn", () => {
  assert.deepEqual([turnStarts(of(TOOL, RESPONSE)), turnAt(of(TOOL, RESPONSE), 0)], [[1], 0]);
  assert.deepEqual(turnStarts(of()), []);
});
