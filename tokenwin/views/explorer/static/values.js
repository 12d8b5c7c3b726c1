// The per-token quantities to colour by. Mirrors analysis/values.py.

import { visible } from "./dom.js";

const OF_TRAINER = "value:"; // as in views/explorer/trainer_values.py

/** @type {Record<string, string>} */
export const METRIC_NAMES = {
  push: "push",
  loss: "loss",
  delta: "delta",
  winner: "winner",
  gap: "probability gap",
  student_logprob: "student log-prob",
  teacher_logprob: "teacher log-prob",
  student_entropy: "student entropy",
  teacher_entropy: "teacher entropy",
  reverse_kl: "reverse KL",
  forward_kl: "forward KL",
  jsd: "JSD",
};

export const DIVERGENCES = ["reverse_kl", "forward_kl", "jsd"];

/** No control changes a stored divergence, so its name says what it is from. @param {string} metric @param {Signal} signal */
export function nameOf(metric, signal) {
  if (isOfTrainer(metric)) return `trainer's ${visible(metric.slice(OF_TRAINER.length))}`;
  return (
    METRIC_NAMES[metric] + (signal.control && DIVERGENCES.includes(metric) ? " (against the student)" : "")
  );
}

/** @param {string} metric */
export function isOfTrainer(metric) {
  return metric.startsWith(OF_TRAINER);
}

/** @param {string} metric @param {Signal} signal */
export function spreadOf(metric, signal) {
  return signal.spreads.find((spread) => spread.metric === metric);
}

/** Whether it is the same for every pair. @param {string} metric */
export function isOfStudent(metric) {
  return metric.startsWith("student") || isOfTrainer(metric);
}

/** @param {string} metric */
export function isOfLoss(metric) {
  return metric === "push" || metric === "loss";
}

/** The size of this metric for a nat of delta, or the usual size of a trainer's value. @param {string} metric @param {Signal} signal */
export function unitOf(metric, signal) {
  return isOfLoss(metric) ? signal.scale : (spreadOf(metric, signal)?.high ?? 1);
}

/** The values that are drawn as neutral. @param {View} view @param {Signal} signal */
export function tieOf({ metric, tie }, signal) {
  return metric === "delta" || metric === "push" ? tie * unitOf(metric, signal) : 0;
}

/** @param {string} metric */
export function isSigned(metric) {
  return metric === "delta" || metric === "push" || metric === "winner" || metric === "gap";
}

/** What `view` colours by. @param {View} view @returns {Measure} */
export function measureOf(view) {
  const differences = view.versus >= 0 && view.compare === "difference" && isSigned(view.metric);
  // The tie changes only the winners; leaving it out elsewhere saves binning again.
  return {
    pair: view.pair,
    baseline: differences ? view.versus : -1,
    metric: view.metric,
    tie: view.metric === "winner" ? view.tie : 0,
  };
}

/** @param {Tokens} tokens @param {number} pair -1 for the student @param {number} i */
export function logprobAt(tokens, pair, i) {
  const student = tokens.student[i];
  if (pair < 0) return student;
  const value = Number.isFinite(student) ? student + tokens.over[pair][i] : tokens.over[pair][i];
  return tokens.inner[pair] ? value : Math.min(value, 0); // within a span, only the sum is a log-prob
}

/** @param {Tokens} tokens @param {number} pair @param {number} baseline @param {number} i */
function deltaAt(tokens, pair, baseline, i) {
  const over = tokens.over[pair][i];
  if (baseline >= 0) return Math.fround(over - tokens.over[baseline][i]);
  return Number.isFinite(tokens.student[i]) ? over : over - tokens.student[i];
}

/**
 * Whom to set against whom; the differences add up. Two pairs differ by what they do, less what their controls do.
 * @param {Signal} signal @param {number} pair @param {number} baseline
 */
function sidesOf({ control, baselines }, pair, baseline) {
  if (!control) return [[pair, baseline]];
  if (baseline < 0) return [[pair, baselines[pair]]];
  return [
    [pair, baseline],
    [baselines[baseline], baselines[pair]],
  ];
}

/** +1, 0 or -1; NaN and the infinities stay. @param {number} delta @param {number} tie */
export function winnerOf(delta, tie) {
  if (!Number.isFinite(delta)) return delta;
  const bound = Math.fround(tie);
  return +(delta > bound) - +(delta < -bound);
}

/** @param {Tokens} tokens @param {string} metric @param {number} pair @returns {Float32Array | undefined} */
export function optional(tokens, metric, pair) {
  return tokens.optional[`${metric}:${isOfStudent(metric) ? 0 : pair}`];
}

/** The values of tokens `start` up to `end`. @param {Tokens} tokens @param {Measure} measure @returns {Float32Array} */
export function tokenValues(tokens, { pair, baseline, metric, tie }, start = 0, end = tokens.length) {
  if (metric === "student_logprob") return tokens.student.subarray(start, end);
  const stored = optional(tokens, metric, pair);
  const other = stored && isSigned(metric) && optional(tokens, metric, baseline);
  if (other) return stored.subarray(start, end).map((value, i) => value - other[start + i]);
  if (stored) return stored.subarray(start, end);
  if (metric === "delta" && baseline < 0 && tokens.studentIsFinite)
    return tokens.over[pair].subarray(start, end);
  const values = new Float32Array(end - start);
  if (metric === "delta") {
    for (let i = start; i < end; i++) values[i - start] = deltaAt(tokens, pair, baseline, i);
  } else if (metric === "winner") {
    const { word, scale } = tokens.signal;
    const signed = tokenValues(tokens, { pair, baseline, metric: word, tie }, start, end);
    for (let i = 0; i < values.length; i++) values[i] = winnerOf(signed[i], tie * scale);
  } else if (metric === "gap") {
    for (const [own, base] of sidesOf(tokens.signal, pair, baseline))
      for (let i = start; i < end; i++)
        values[i - start] += Math.exp(logprobAt(tokens, own, i)) - Math.exp(logprobAt(tokens, base, i));
  } else if (metric === "teacher_logprob") {
    for (let i = start; i < end; i++) values[i - start] = logprobAt(tokens, pair, i);
  } else {
    values.fill(NaN);
  }
  return values;
}

/**
 * One value for tokens that read as one. Log-probs add, so their winner is that of the sum.
 * @param {Tokens} tokens @param {Measure} measure @param {number} start @param {number} end
 */
export function jointValue(tokens, measure, start, end) {
  const sum = (/** @type {Partial<Measure>} */ changes) =>
    tokenValues(tokens, { ...measure, ...changes }, start, end).reduce((total, value) => total + value, 0);
  const { signal } = tokens;
  if (measure.metric === "winner") return winnerOf(sum({ metric: signal.word }), measure.tie * signal.scale);
  if (measure.metric !== "gap") return sum({});
  const chance = (/** @type {number} */ pair) =>
    Math.exp(sum({ pair, metric: pair < 0 ? "student_logprob" : "teacher_logprob" }));
  const sides = sidesOf(signal, measure.pair, measure.baseline);
  return sides.reduce((total, [own, base]) => total + chance(own) - chance(base), 0);
}

/** @param {Tokens} tokens @param {number} i */
export function textAt(tokens, i) {
  return tokens.pieceTexts[tokens.piece[i]];
}

/** @param {Tokens} tokens */
export function wholeText(tokens) {
  if (tokens.plainText !== null) return tokens.plainText;
  const texts = new Array(tokens.length);
  for (let i = 0; i < tokens.length; i++) texts[i] = textAt(tokens, i);
  return texts.join("");
}

/** The pairs whose spans bind these measures. @param {Measure[]} measures */
export function pairsOf(...measures) {
  return measures.flatMap(({ metric, pair, baseline }) =>
    isSigned(metric) ? [pair, baseline] : metric === "teacher_logprob" ? [pair] : [],
  );
}

/** Whether a span of any of these pairs goes on past token `i`. @param {Tokens} tokens @param {number[]} pairs @param {number} i */
export function isInner(tokens, pairs, i) {
  return pairs.some((pair) => tokens.inner[pair]?.[i]);
}

/**
 * The tokens that read as one with token `i`: a split character, or a span across tokenizers.
 * @param {Tokens} tokens @param {number} i @param {number[]} pairs
 */
export function unitAround(tokens, i, pairs) {
  const goesOn = (/** @type {number} */ at) => textAt(tokens, at) === "" || isInner(tokens, pairs, at);
  let start = i;
  let last = i;
  while (start > 0 && goesOn(start - 1)) start--;
  while (last < tokens.length - 1 && goesOn(last)) last++;
  return [start, last + 1];
}

/** @param {Tokens} tokens @param {number} start @param {number} end */
export function textOf(tokens, start, end) {
  let text = textAt(tokens, start);
  for (let i = start + 1; i < end && text !== null; i++) text += textAt(tokens, i);
  return text;
}

/** As `tokenValues`, but every token of a span has the span's value. @param {Tokens} tokens @param {Measure} measure @param {number} start @param {number} end */
export function shownValues(tokens, measure, start, end) {
  const pairs = pairsOf(measure).filter((pair) => tokens.inner[pair]);
  if (!pairs.length) return tokenValues(tokens, measure, start, end);
  const values = tokenValues(tokens, measure, start, end).slice();
  let first = start;
  while (first > 0 && isInner(tokens, pairs, first - 1)) first--;
  for (let last = first; first < end; first = ++last) {
    while (isInner(tokens, pairs, last)) last++;
    if (last > first)
      values.fill(jointValue(tokens, measure, first, last + 1), Math.max(first - start, 0), last + 1 - start);
  }
  return values;
}
