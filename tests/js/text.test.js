import assert from "node:assert/strict";
import { test } from "node:test";
import { paragraphsOf } from "../../tokenwin/views/explorer/static/text.js";
import { tokensOf } from "./examples.js";

/** Of `length` letters, with other texts at some positions. */
function of(length, others = {}, more = {}) {
  return tokensOf([Array(length).fill(0)], {
    texts: Object.assign(Array(length).fill("x"), others),
    ...more,
  });
}
const ends = (tokens) => paragraphsOf(tokens, 80).map(({ end }) => end);

test("a paragraph ends at a line break after 150 tokens, at a space after 600, or else after 800", () => {
  assert.deepEqual(ends(of(400, { 100: "\n", 200: ".\n" })), [201, 400]);
  assert.deepEqual(ends(of(900, { 300: " a", 650: " a" })), [650, 900]);
  assert.deepEqual(ends(of(1700)), [800, 1600, 1700]);
  assert.deepEqual(ends(of(0)), []);
});

test("it never ends inside a character or a span", () => {
  assert.deepEqual(ends(of(900, { 799: "", 800: "猫" })), [801, 900]);
  assert.deepEqual(ends(of(900, {}, { inner: [{ 799: 1, 800: 1 }] })), [802, 900]);
});

test("its lines are counted with wrapping and blank lines", () => {
  assert.deepEqual(paragraphsOf(of(30, { 24: "\n\n" }), 10), [{ start: 0, end: 30, lines: 3 + 1 + 1 }]);
});
