// Small synthetic rollouts and manifests, in the shapes of static/types.d.ts.

import assert from "node:assert/strict";
import { defaultView } from "../../tokenwin/views/explorer/static/view.js";

export const SEGMENTS = ["response", "think", "answer", "stop", "tool"];
export const [RESPONSE, THINK, ANSWER, STOP, TOOL] = SEGMENTS.keys();
export const SIGNAL = {
  ...{ word: "delta", label: "", scale: 1, places: 3, spreads: [] },
  ...{ control: null, baselines: [-1, -1], loss: null },
};
export const THEME = {
  raises: ["#300000", "#600000", "#900000", "#c00000"],
  lowers: ["#000030", "#000060", "#000090", "#0000c0"],
  amount: ["#303030", "#606060", "#909090", "#c0c0c0"],
  negative: ["#003000", "#006000", "#009000", "#00c000"],
  ...{ tie: "tie", paper: "paper", ink: "ink" },
};

/** The student gives every token -3, and each list of `deltas` is a teacher's difference from that. */
export function tokensOf(deltas, { texts, segment, student, inner = [], ...more } = {}) {
  const { length } = deltas[0];
  const own = Float32Array.from(student ?? Array(length).fill(-3));
  return {
    length,
    signal: SIGNAL,
    plainText: null,
    student: own,
    studentIsFinite: own.every(Number.isFinite),
    over: deltas.map((values) => Float32Array.from(values)),
    piece: Uint32Array.from(own.keys()),
    pieceTexts: texts ?? Array(length).fill("x"),
    segment: Uint32Array.from(segment ?? Array(length).fill(RESPONSE)),
    inner,
    optional: {},
    ...more,
  };
}

/** Rollouts numbered 10, 11 and so on, of these lengths, under the pairs "a / hint" and "b / hint". */
export function manifestOf(length, { rollouts, ...more } = {}) {
  const each = (value) => length.map(() => value);
  return {
    view: {},
    pairs: ["a", "b"].map((teacher) => ({ teacher, context: "hint" })),
    controls: [],
    signal: SIGNAL,
    metrics: ["delta", "winner"],
    segments: SEGMENTS,
    tokenScale: 2,
    timeline: null,
    rollouts: {
      length,
      rollout: length.map((_, row) => 10 + row),
      ...{ problem: each(0), step: each(null), finish: each("stop"), misaligned: each(false) },
      ...rollouts,
    },
    grades: { groups: [["right", "right"]], group: each("right"), merit: each(1) },
    ...more,
  };
}

export const viewOf = (manifest, changes) => ({ ...defaultView(manifest), ...changes });
export const measure = (metric, changes) => ({ pair: 0, baseline: -1, metric, tie: 0, ...changes });

/** To the precision of float32. NaN and the infinities must be the same. */
export function assertClose(actual, expected, within = 1e-6) {
  const rounded = [...actual].map((value, i) =>
    Math.abs(value - expected[i]) < within ? expected[i] : value,
  );
  assert.deepEqual(rounded, expected);
}
