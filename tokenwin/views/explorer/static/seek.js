// Finding tokens in a rollout: those that match a search, and those that the models disagree on most.

import { TOOL } from "./bins.js";
import { jointValue, pairsOf, textAt, tokenValues, unitAround, wholeText } from "./values.js";

/** The tokens that each match touches, and where each match starts. @param {Tokens} tokens @param {string} search */
export function findMatches(tokens, search) {
  if (!search || tokens.plainText !== null) return { matched: null, starts: [] };
  const pattern = new RegExp(search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  const matched = new Uint8Array(tokens.length);
  const size = (/** @type {number} */ i) => textAt(tokens, i)?.length ?? 0;
  /** @type {number[]} */
  const starts = [];
  let [position, offset] = [0, 0];
  for (const { index, 0: text } of wholeText(tokens).matchAll(pattern)) {
    while (offset + size(position) <= index) offset += size(position++);
    if (starts.at(-1) !== position) starts.push(position);
    for (let i = position, at = offset; at < index + text.length; at += size(i++)) matched[i] = 1;
  }
  return { matched, starts };
}

/** Positions from the largest value down, tokens that read as one counting once. @param {Tokens} tokens @param {Measure} measure @param {number} only a segment, or -1 */
export function rankTokens(tokens, measure, only) {
  const sizes = tokenValues(tokens, measure).map(Math.abs);
  const pairs = pairsOf(measure);
  const positions = [];
  for (let start = 0, end = 0; start < tokens.length; start = end) {
    end = unitAround(tokens, start, pairs)[1];
    if (end - start > 1) sizes[start] = Math.abs(jointValue(tokens, measure, start, end));
    const code = tokens.segment[end - 1];
    if (!Number.isNaN(sizes[start]) && (only < 0 ? code !== TOOL : code === only)) positions.push(start);
  }
  return positions.sort((a, b) => sizes[b] - sizes[a] || a - b);
}
