// Describing a rollout in a line, and a token in full.

import { TOOL } from "./bins.js";
import { count, decimals, element, number, escaped } from "./dom.js";
import { turnAt, turnStarts } from "./turns.js";
import {
  METRIC_NAMES,
  deltaAt,
  isInner,
  jointValue,
  logprobAt,
  optional,
  textOf,
  unitAround,
} from "./values.js";
import { pairName } from "./view.js";

/** @param {Manifest} manifest @param {number} row */
export function describeRollout(manifest, row) {
  const { rollout, problem, sample, finish, length, misaligned } = manifest.rollouts;
  const { group, label } = manifest.grades;
  const facts = [
    `problem ${problem[row]}${sample.some(Boolean) ? `, sample ${sample[row]}` : ""}`,
    count(length[row], "token"),
  ];
  return element(
    "div",
    "tw-facts",
    element("b", "", `Rollout ${rollout[row]}`),
    element("span", `tw-tag tw-${group[row]}`, label[row]),
    finish[row] === "length" && element("span", "tw-tag", "cut off"),
    misaligned[row] && element("span", "tw-tag tw-alert", "misaligned"),
    element("span", "tw-muted", facts.join(" · ")),
  );
}

/** Everything known about the token at `position`. @param {OpenRollout} open @param {number} position @param {View} view @param {Manifest} manifest */
export function tokenCard(open, position, view, manifest) {
  const { tokens } = open;
  const [start, end] = unitAround(tokens, position, [view.pair, view.versus]);
  const positions = Array.from({ length: end - start }, (_, i) => start + i);
  const text = textOf(tokens, start, end);
  const ids = positions.map((i) => tokens.pieceIds[tokens.piece[i]]).filter((id) => id >= 0);
  const place = (/** @type {number} */ i) => `${number(i)} (${number(i - tokens.length)})`;
  const facts = [
    ids.length && `${ids.length > 1 ? "ids" : "id"} ${ids.join(", ")}`,
    end - start > 1
      ? `${end - start} tokens, summed: positions ${place(start)} to ${place(end - 1)}`
      : `position ${place(start)}`,
    turnStarts(tokens).length > 1 && `turn ${turnAt(tokens, start)}`,
    manifest.segments[tokens.segment[end - 1]],
  ];
  const head = element(
    "div",
    "tw-facts",
    text !== null && element("code", "", escaped(text) || "no text"),
    element("span", "tw-muted", facts.filter(Boolean).join(" · ")),
  );
  if (tokens.segment[start] === TOOL)
    return [head, element("div", "tw-muted", "The model did not write this token, so it is not scored.")];

  const pairs = [
    -1,
    ...(manifest.pairs.length ? new Set([view.pair, ...(view.versus >= 0 ? [view.versus] : [])]) : []),
  ];
  const sum = (/** @type {(i: number) => number} */ of) => positions.reduce((total, i) => total + of(i), 0);
  const entropy = (/** @type {number} */ pair) =>
    optional(tokens, pair < 0 ? "student_entropy" : "teacher_entropy", pair)?.[start] ?? NaN;
  const withEntropy = pairs.some((pair) => !Number.isNaN(entropy(pair)));
  const line = (/** @type {"th" | "td"} */ tag, /** @type {(Node | string | false)[]} */ cells) =>
    element("tr", "", ...cells.map((cell) => cell !== false && element(tag, "", cell)));
  const table = element(
    "table",
    "",
    line("th", ["", "log-prob", "prob.", withEntropy && "entropy", pairs.length > 1 && "delta"]),
  );
  for (const pair of pairs) {
    const logprob = sum((i) => logprobAt(tokens, pair, i));
    const estimate = open.details.scores[pair + 1].entropyExact === false ? "≈ " : "";
    const delta =
      pair < 0
        ? ""
        : verdictOf(
            jointValue(tokens, { pair, baseline: -1, metric: "delta", tie: 0 }, start, end),
            view.tie,
          );
    const name = pair < 0 ? "student" : pairName(manifest, pair);
    table.append(
      line("td", [
        name,
        decimals(logprob),
        percent(logprob),
        withEntropy && (Number.isNaN(entropy(pair)) ? "" : estimate + decimals(entropy(pair))),
        pairs.length > 1 && delta,
      ]),
    );
  }
  const more = ["reverse_kl", "forward_kl", "jsd"].flatMap((metric) => {
    const value = sum((i) => optional(tokens, metric, view.pair)?.[i] ?? NaN);
    return Number.isNaN(value) ? [] : [`${METRIC_NAMES[metric]} ${decimals(value)}`];
  });
  if (pairs.length > 2)
    more.unshift(
      `difference ${decimals(
        sum((i) => deltaAt(tokens, view.pair, view.versus, i)),
        true,
      )}`,
    );
  if (positions.some((i) => isInner(tokens, [view.pair], i)))
    more.unshift("one span, as the teacher's tokenizer cuts this text elsewhere");
  else if (pairs.length > 1 && end - start > 1)
    more.unshift(
      `deltas ${positions.map((i) => decimals(deltaAt(tokens, view.pair, -1, i), true)).join(", ")}`,
    );
  return [
    head,
    table,
    element("div", "tw-muted", more.join(" · ")),
    alternativesAt(open, start, pairs, manifest),
  ];
}

/** @param {OpenRollout} open @param {number} position @param {number[]} pairs @param {Manifest} manifest */
function alternativesAt({ tokens, alternatives }, position, pairs, manifest) {
  if (alternatives === "left out")
    return element(
      "div",
      "tw-muted",
      "The top alternatives did not fit in this file; plot --serve shows them.",
    );
  const sampled = tokens.pieceIds[tokens.piece[position]];
  const lists = pairs.map((pair) => {
    const top = alternatives?.scores[pair + 1];
    if (!alternatives || !top) return null;
    const k = top.piece.length / tokens.length;
    const entries = Array.from(
      top.piece.subarray(position * k, position * k + Math.min(k, 10)),
      (piece, rank) => {
        const chosen = alternatives.ids[piece] === sampled;
        return element(
          "div",
          chosen ? "tw-sampled" : "",
          element("code", "", escaped(alternatives.texts[piece])),
          percent(top.logprob[position * k + rank]),
        );
      },
    );
    return element(
      "div",
      "",
      element(
        "span",
        "tw-muted tw-clipped",
        pair < 0 ? "student's top" : pairs.length > 2 ? pairName(manifest, pair) : "teacher's top",
      ),
      ...entries,
    );
  });
  return element("div", "tw-alternatives", ...lists);
}

/** @param {number} delta @param {number} tie */
function verdictOf(delta, tie) {
  if (Number.isNaN(delta)) return "unscored";
  const winner = Math.abs(delta) <= Math.fround(tie) ? "tie" : delta > 0 ? "raises" : "lowers";
  return element("b", `tw-${winner}`, `${decimals(delta, true)} ${winner}`);
}

/** @param {number} logprob */
function percent(logprob) {
  if (Number.isNaN(logprob)) return "";
  const share = 100 * Math.exp(logprob);
  return share === 0
    ? "0"
    : `${share >= 1 ? share.toFixed(1) : share >= 0.001 ? share.toPrecision(2) : share.toExponential(0)}%`;
}
