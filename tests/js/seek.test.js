import assert from "node:assert/strict";
import { test } from "node:test";
import { findMatches, rankTokens } from "../../tokenwin/views/explorer/static/seek.js";
import { RESPONSE, THINK, TOOL, measure, tokensOf } from "./examples.js";

function found(texts, search) {
  const { matched, starts } = findMatches(tokensOf([texts.map(() => 0)], { texts }), search);
  return [matched?.join(""), starts];
}

test("a match may cross tokens, in any case", () => {
  assert.deepEqual(found(["The", " c", "at", " sat", " CAT"], "cat"), ["01101", [1, 4]]);
  assert.deepEqual(found(["aaaa", "b"], "aa"), ["10", [0]]);
  assert.deepEqual(found(["😀", "é", "x"], "É"), ["010", [1]]);
});

test("the search is plain text, and an empty one finds nothing", () => {
  assert.deepEqual(found(["axb", "a.b", "\\frac{"], "a.b"), ["010", [1]]);
  assert.deepEqual(found(["axb", "a.b", "\\frac{"], "\\frac{"), ["001", [2]]);
  assert.deepEqual(found(["a"], ""), [undefined, []]);
});

test("tokens rank by size, then by position, without unscored ones or a tool's", () => {
  const segment = [THINK, RESPONSE, RESPONSE, THINK, TOOL, RESPONSE];
  const tokens = tokensOf([[1, -3, NaN, 3, 9, -Infinity]], { segment });
  assert.deepEqual(rankTokens(tokens, measure("delta"), -1), [5, 1, 3, 0]);
  assert.deepEqual(rankTokens(tokens, measure("delta"), THINK), [3, 0]);
});

test("a split character ranks once, by its sum", () => {
  const tokens = tokensOf([[5, -4, 2]], { texts: ["", "猫", "x"] });
  assert.deepEqual(rankTokens(tokens, measure("delta"), -1), [2, 0]);
});
