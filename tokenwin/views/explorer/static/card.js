// Describing a rollout in a line, and a token in full.

import { TOOL } from "./bins.js";
import { count, decimals, element, number, escaped } from "./dom.js";
import { figureOf } from "./palette.js";
import { turnAt, turnStarts } from "./turns.js";
import {
  DIVERGENCES,
  METRIC_NAMES,
  isInner,
  jointValue,
  logprobAt,
  nameOf,
  optional,
  textOf,
  tieOf,
  tokenValues,
  unitAround,
} from "./values.js";
import { pairName, pairsIn, scorersIn, shortName } from "./view.js";

const LISTED = 10; // alternatives. Under a loss the pinned card, which can scroll, lists them all
const ROUGH = 0.1; // a loss that leaves out this much probability is marked

/** @param {Manifest} manifest @param {number} row */
export function describeRollout(manifest, row) {
  const { rollout, problem, sample, step, cutOff, length, misaligned } = manifest.rollouts;
  const { group, label } = manifest.grades;
  const facts = [
    ...(manifest.timeline && step[row] !== null ? [`step ${number(step[row])}`] : []),
    `problem ${problem[row]}${sample.some(Boolean) ? `, sample ${sample[row]}` : ""}`,
    count(length[row], "token"),
  ];
  return element(
    "div",
    "tw-facts",
    element("b", "", `Rollout ${rollout[row]}`),
    element("span", `tw-tag tw-${group[row]}`, label[row]),
    cutOff[row] !== null && element("span", "tw-tag", cutOff[row]),
    misaligned[row] && element("span", "tw-tag tw-alert", "misaligned"),
    element("span", "tw-muted", facts.join(" · ")),
  );
}

/** Everything known about the token at `position`. @param {OpenRollout} open @param {number} position @param {View} view @param {Manifest} manifest */
export function tokenCard(open, position, view, manifest, pinned = false) {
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

  const [{ signal }, pairs] = [manifest, pairsIn(view, manifest)];
  const shifted = manifest.rollouts.misaligned[open.row];
  if (shifted && !view.misaligned) {
    const note =
      'This rollout is misaligned, so the teacher\'s values are hidden. Tick "Misaligned too" to see them.';
    const alone = { ...view, pair: -1, versus: -1 };
    return [
      head,
      scoresOf(open, start, end, alone, manifest),
      ...trainerValues(tokens, start, end, signal),
      element("div", "tw-muted", note),
    ];
  }
  const ofSignal = (/** @type {number} */ value) => figureOf(value, signal.word, signal);
  const measure = { pair: view.pair, baseline: -1, metric: signal.word, tie: 0 };
  const divergences = pairs.map((pair) => {
    const figures = DIVERGENCES.flatMap((metric) => {
      const value = jointValue(tokens, { ...measure, pair, metric }, start, end);
      return Number.isNaN(value) ? [] : [`${METRIC_NAMES[metric]} ${decimals(value)}`];
    }).join(" · ");
    const whose = [pairs.length > 1 && pairName(manifest, pair), signal.control && "against the student"];
    return figures && [whose.filter(Boolean).join(" "), figures].filter(Boolean).join(": ");
  });
  const more = pairs.length > 1 ? [] : divergences.filter(Boolean);
  const ofFirst = pairs.length > 1 ? "the first pair's " : "";
  if (pairs.length > 1) {
    const difference = jointValue(tokens, { ...measure, baseline: view.versus }, start, end);
    more.unshift(`difference ${signal.loss ? "in push " : ""}${ofSignal(difference)}`);
  }
  if (positions.some((i) => isInner(tokens, [view.pair], i)))
    more.unshift("scored together, because the teacher's tokenizer splits this text differently");
  else if (pairs.length && end - start > 1) {
    const each = Array.from(tokenValues(tokens, measure, start, end), ofSignal);
    more.unshift(`${ofFirst}${signal.loss ? "pushes" : "deltas"}, token by token: ${each.join(", ")}`);
  }
  const notes = pairs.map((pair) => termNotes(open, pair, start, end));
  const alike = pairs.length < 2 || notes.every((note) => note.join("") === "exact");
  const net = signal.loss ? "Delta, loss and push are" : "Delta is";
  return [
    head,
    ...(shifted ? [element("mark", "", "Misaligned: the teacher's values may belong to other tokens.")] : []),
    scoresOf(open, start, end, view, manifest),
    ...trainerValues(tokens, start, end, manifest.signal),
    ...(signal.control ? [element("div", "tw-muted", `${net} the teacher's minus the control's.`)] : []),
    ...notes.slice(0, alike ? 1 : 2).flatMap((note, i) => {
      const whose = alike ? "" : `${pairName(manifest, pairs[i])}: `;
      return note.length ? [element("div", "tw-term", whose, ...note)] : [];
    }),
    element("div", "tw-muted", more.join(" · ")),
    ...(pairs.length > 1 ? divergences.filter(Boolean).map((line) => element("div", "tw-muted", line)) : []),
    ...alternativesAt(open, start, pinned && signal.loss ? Infinity : LISTED, view, manifest),
  ];
}

/** @param {Tokens} tokens @param {number} start @param {number} end @param {Signal} signal */
function trainerValues(tokens, start, end, signal) {
  const values = signal.spreads.flatMap(({ metric }) => {
    const value = jointValue(tokens, { pair: 0, baseline: -1, metric, tie: 0 }, start, end);
    const name = element("span", "tw-muted", `${nameOf(metric, signal)} `);
    return Number.isNaN(value) ? [] : [element("span", "", name, figureOf(value, metric, signal))];
  });
  return values.length ? [element("div", "tw-values", ...values)] : [];
}

/** Whether a loss is exact, given the probability that it leaves out. @param {number} leftOut */
export function accuracyOf(leftOut) {
  if (!leftOut) return "exact";
  const share = leftOut < 1e-4 ? "under 0.01" : (100 * leftOut).toFixed(leftOut < 0.01 ? 2 : 1);
  return `approximate: leaves out ${share}% of the probability`;
}

/** A row for the student, and for each pair with its control below. @param {OpenRollout} open @param {number} start @param {number} end @param {View} view @param {Manifest} manifest */
function scoresOf({ tokens, details }, start, end, view, manifest) {
  const [{ signal }, scorers, pairs] = [manifest, scorersIn(view, manifest), pairsIn(view, manifest)];
  const entropy = (/** @type {number} */ pair) =>
    optional(tokens, pair < 0 ? "student_entropy" : "teacher_entropy", pair)?.[start] ?? NaN;
  const withEntropy = scorers.some((pair) => !Number.isNaN(entropy(pair)));
  const metrics = !pairs.length ? [] : signal.loss ? ["delta", "loss", "push"] : ["delta"];
  const figure = (/** @type {number} */ pair, /** @type {string} */ metric) => {
    const value = jointValue(tokens, { pair, baseline: -1, metric, tie: 0 }, start, end);
    if (metric === signal.word) return verdictOf(value, view, signal);
    return metric === "loss" ? decimals(value, false, signal.places) : decimals(value, true);
  };
  const line = (/** @type {"th" | "td"} */ tag, /** @type {(Node | string | false)[]} */ cells) =>
    element("tr", "", ...cells.map((cell) => cell !== false && element(tag, "", cell)));
  const inOrder = [-1, ...pairs.flatMap((pair) => (signal.control ? [pair, signal.baselines[pair]] : pair))];
  const rows = inOrder.map((pair) => {
    let logprob = 0;
    for (let i = start; i < end; i++) logprob += logprobAt(tokens, pair, i);
    const estimate = details.scores[pair + 1].entropyExact === false ? "≈ " : "";
    const isPair = pairs.includes(pair);
    const name = isPair ? pairName(manifest, pair) : element("span", "tw-control", `minus ${signal.control}`);
    return line("td", [
      pair < 0 ? "student" : name,
      decimals(logprob),
      percent(logprob),
      withEntropy && (Number.isNaN(entropy(pair)) ? "" : estimate + decimals(entropy(pair))),
      ...metrics.map((metric) => (isPair ? figure(pair, metric) : "")),
    ]);
  });
  return element(
    "table",
    "",
    line("th", ["", "log-prob", "prob.", withEntropy && "entropy", ...metrics]),
    ...rows,
  );
}

/** Whether the loss is exact here, and whether it is clipped. @param {OpenRollout} open @param {number} pair @param {number} start @param {number} end */
function termNotes({ tokens, details }, pair, start, end) {
  const [{ signal }, terms] = [tokens, details.terms?.[pair]];
  const losses = optional(tokens, "loss", pair)?.subarray(start, end);
  if (!terms || !losses || losses.some(Number.isNaN)) return [];
  const leftOut = Math.max(...terms.leftOut.subarray(start, end));
  const accuracy = leftOut < ROUGH ? accuracyOf(leftOut) : element("mark", "", accuracyOf(leftOut));
  if (!signal.loss?.clips) return [accuracy];
  const unclipped = new Float32Array(terms.unclipped?.slice(start, end).buffer ?? new ArrayBuffer(0));
  if (unclipped.every(Number.isNaN)) return [accuracy, " · not clipped"];
  const whole = unclipped.reduce((sum, value, i) => sum + (Number.isNaN(value) ? losses[i] : value), 0);
  const where = signal.control ? " for the teacher or the control" : "";
  return [
    accuracy,
    " · ",
    element("b", "", "clipped"),
    `${where}: without clipping, the loss is ${decimals(whole, false, signal.places)}`,
  ];
}

/** @param {OpenRollout} open @param {number} position @param {number} most @param {View} view @param {Manifest} manifest */
function alternativesAt({ tokens, alternatives }, position, most, view, manifest) {
  const note = (/** @type {string} */ text) => element("div", "tw-muted", text);
  if (alternatives === "left out")
    return [note("The top alternatives did not fit in this file. Use `tokenwin plot --serve` to see them.")];
  const sampled = tokens.pieceIds[tokens.piece[position]];
  const pairs = pairsIn(view, manifest);
  // Three lists fill the card, so a second pair takes the control's place.
  const lists = scorersIn(view, manifest)
    .slice(0, 3)
    .map((pair) => {
      const top = alternatives?.scores[pair + 1];
      if (!alternatives || !top) return null;
      const k = top.piece.length / tokens.length;
      const listed = Math.min(k, most);
      const pushes =
        pair < 0 ? alternatives.pushes?.[view.pair]?.student : alternatives.pushes?.[pair]?.teacher;
      const entries = Array.from(top.piece.subarray(position * k, position * k + listed), (piece, rank) =>
        element(
          "div",
          alternatives.ids[piece] === sampled ? "tw-sampled" : "",
          element("code", "", escaped(alternatives.texts[piece])),
          element("span", "", percent(top.logprob[position * k + rank])),
          pushes ? pushOn(pushes[position * k + rank], view, manifest.signal) : null,
        ),
      );
      const role = pair < 0 ? "student" : pairs.includes(pair) ? "teacher" : "control";
      const name = pair >= 0 && pairs.length > 1 ? shortName(manifest, pair, 28) : `${role}'s top tokens`;
      const whose = pair < 0 && pairs.length > 1 ? "push (1st pair)" : "push";
      const heading = element("span", "tw-muted tw-clipped", name);
      return element(
        "div",
        "",
        pushes ? element("div", "tw-heading", heading, element("span", "tw-muted tw-push", whose)) : heading,
        ...entries,
      );
    });
  const all = element("div", "tw-alternatives", ...lists);
  if (!all.querySelector(".tw-no-push")) return [all];
  return [all, note("A push is unknown where the run lacks a log-prob that it needs.")];
}

/** @param {number} value a delta or, under a loss, a push @param {View} view @param {Signal} signal */
function winnerWord(value, view, signal) {
  const tie = Math.fround(tieOf({ ...view, metric: signal.word }, signal));
  return Math.abs(value) <= tie ? "tie" : value > 0 ? "raises" : "lowers";
}

/** @param {number} value @param {View} view @param {Signal} signal */
function verdictOf(value, view, signal) {
  if (Number.isNaN(value)) return "unscored";
  const winner = winnerWord(value, view, signal);
  // A push that is above the control's may still lower its token.
  const word = signal.control ? { tie: "tie", raises: "above", lowers: "below" }[winner] : winner;
  return element("b", `tw-${winner}`, `${figureOf(value, signal.word, signal)} ${word}`);
}

/** @param {number} push @param {View} view @param {Signal} signal */
function pushOn(push, view, signal) {
  if (Number.isNaN(push)) return element("span", "tw-push tw-no-push tw-muted", "unknown");
  return element("span", `tw-push tw-${winnerWord(push, view, signal)}`, figureOf(push, "push", signal));
}

/** @param {number} logprob */
function percent(logprob) {
  if (Number.isNaN(logprob)) return "";
  const share = 100 * Math.exp(logprob);
  return share === 0
    ? "0"
    : `${share >= 1 ? share.toFixed(1) : share >= 0.001 ? share.toPrecision(2) : share.toExponential(0)}%`;
}
