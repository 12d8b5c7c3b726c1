// A rollout's turns: the stretches that the model wrote. Mirrors text/turns.py.

import { TOOL } from "./bins.js";

/** @type {WeakMap<Tokens, number[]>} */
const known = new WeakMap();

/** The position at which each turn starts. @param {Tokens} tokens */
export function turnStarts(tokens) {
  let starts = known.get(tokens);
  if (!starts) {
    starts = [];
    for (let i = 0; i < tokens.length; i++)
      if (tokens.segment[i] !== TOOL && (i === 0 || tokens.segment[i - 1] === TOOL)) starts.push(i);
    known.set(tokens, starts);
  }
  return starts;
}

/** A tool's output counts with the turn that called it. @param {Tokens} tokens @param {number} position */
export function turnAt(tokens, position) {
  return Math.max(turnStarts(tokens).filter((start) => start <= position).length - 1, 0);
}
