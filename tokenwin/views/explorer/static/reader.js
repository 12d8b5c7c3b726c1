// The reading pane: one rollout with its prompts, its coloured text and the selected token.

import { describeRollout, tokenCard } from "./card.js";
import { button, count, element, tooltipIn, visible } from "./dom.js";
import { imageDifference, imagesSeen } from "./images.js";
import { legendOf, paletteOf, tokenScale } from "./palette.js";
import { findMatches, rankTokens } from "./seek.js";
import { cached } from "./sources.js";
import { ColouredText } from "./text.js";
import { turnAt, turnStarts } from "./turns.js";
import { isOfStudent, measureOf, pairsOf, unitAround } from "./values.js";
import { pairName, scorersIn, sizeWord } from "./view.js";

const KEPT_ROLLOUTS = 16; // which can be read again with no server
const KEPT_IMAGES = 64;

export class Reader {
  /**
   * @param {Manifest} manifest @param {Source} source @param {Change} change
   * @param {ReturnType<typeof tooltipIn>} tooltip @param {(by: number) => void} stepRollout
   */
  constructor(manifest, source, change, tooltip, stepRollout) {
    this.manifest = manifest;
    this.source = source;
    this.change = change;
    this.title = element("div", "tw-title");
    this.legend = element("div", "tw-legend");
    this.intro = element("div", "tw-intro");
    this.scroller = element("div", "tw-scroller");
    this.card = element("div", "tw-card");
    this.notes = element("div", "tw-notes"); // outside the scroller, so that they stay in view
    Object.assign(this.scroller, { tabIndex: 0, role: "group", ariaLabel: "The rollout's text" });
    this.opened = cached(KEPT_ROLLOUTS, (/** @type {number} */ row) => this.fetch(row));
    this.imageRow = -1; // a rollout that has the image being asked for
    this.thumbnails = cached(KEPT_IMAGES, (/** @type {string} */ digest) =>
      this.source.thumbnail(this.imageRow, digest),
    );
    this.turn = element("span");
    this.turns = element(
      "span",
      "tw-turns",
      button("‹", "Previous turn ([)", () => this.shown && this.stepTurn(-1, this.shown.view)),
      this.turn,
      button("›", "Next turn (])", () => this.shown && this.stepTurn(1, this.shown.view)),
    );
    this.buttons = element(
      "div",
      "tw-buttons",
      button("↑", "Previous rollout (k)", () => stepRollout(-1)),
      button("↓", "Next rollout (j)", () => stepRollout(1)),
      button(
        "Next largest",
        `Next largest ${sizeWord(manifest)} (n; p goes back)`,
        () => this.shown && this.stepDisagreement(1, this.shown.view),
      ),
      button("✕", "Close (Esc)", () => change({ rollout: -1 })),
    );
    this.pane = element(
      "section",
      "tw-reader",
      element("div", "tw-bar", this.title, this.buttons),
      this.legend,
      this.notes,
      this.scroller,
      this.card,
    );
    this.pane.hidden = true;
    /** @type {{open: OpenRollout, view: View, text: ColouredText, matches: number[], painted: string} | null} */
    this.shown = null;
    /** @type {{key: string, positions: number[]} | null} */
    this.ranking = null;

    const positionOf = (/** @type {Event} */ { target }) =>
      Number((target instanceof HTMLElement && target.dataset.position) || NaN);
    this.scroller.addEventListener("mousemove", (event) => {
      if (!this.shown || Number.isNaN(positionOf(event))) tooltip.hide();
      else tooltip.show(event, tokenCard(this.shown.open, positionOf(event), this.shown.view, manifest));
    });
    for (const name of ["mouseleave", "scroll"]) this.scroller.addEventListener(name, () => tooltip.hide());
    this.scroller.addEventListener(
      "click",
      (event) => Number.isNaN(positionOf(event)) || change({ token: positionOf(event) }),
    );
  }

  /** @param {number} row -1 closes the pane @param {View} view @param {Theme} theme */
  async show(row, view, theme) {
    const before = this.shown;
    const open = row < 0 ? null : before?.open.row === row ? before.open : await this.opened(row);
    // The same rollout with new scores keeps its text, and so its place on the screen.
    const same =
      open && before?.view.rollout === view.rollout && before.open.tokens.length === open.tokens.length
        ? before
        : null;
    if (open !== before?.open) this.ranking = null;
    if (open && same) same.text.tokens = open.tokens;
    else before?.text.close();
    this.pane.hidden = open === null;
    if (open === null) {
      this.shown = null;
      return;
    }
    const painted = JSON.stringify([
      measureOf(view),
      view.versus,
      view.tie,
      tokenScale(view, this.manifest),
      view.segment,
      view.search,
      view.misaligned,
      theme.paper,
    ]);
    this.shown =
      same?.open === open && same.painted === painted
        ? { ...same, view }
        : { open, view, painted, ...this.paint(open, view, theme, same?.text) };
    const token = view.token < open.tokens.length ? view.token : -1;
    const turns = turnStarts(open.tokens).length;
    this.turns.hidden = turns < 2;
    this.turn.textContent =
      token < 0 ? count(turns, "turn") : `turn ${turnAt(open.tokens, token)} (0 to ${turns - 1})`;
    const largest = this.manifest.signal.loss ? "pushes" : "disagreements";
    const hint = `Click a token to see its details. Press n for the largest ${largest}, or ? for all keys.`;
    this.card.replaceChildren(
      ...(token < 0
        ? [element("span", "tw-muted", hint)]
        : tokenCard(open, token, view, this.manifest, true)),
    );
    if (same?.view.token !== view.token) this.shown.text.select(token);
  }

  /** Show only the name of a rollout that could not be had. @param {number} row */
  blank(row) {
    this.shown?.text.close();
    this.shown = null;
    this.pane.hidden = row < 0;
    if (row >= 0) this.title.replaceChildren(describeRollout(this.manifest, row));
    for (const part of [this.legend, this.notes, this.card]) part.replaceChildren();
    this.scroller.replaceChildren(element("p", "tw-empty", "This rollout has not loaded."));
  }

  /** @param {number} row @returns {Promise<OpenRollout>} */
  async fetch(row) {
    const [tokens, details, alternatives] = await Promise.all([
      this.source.tokens(row),
      this.source.details(row),
      this.source.alternatives(row),
    ]);
    return { row, tokens, details, alternatives };
  }

  /** @param {OpenRollout} open @param {View} view @param {Theme} theme @param {ColouredText | undefined} text */
  paint(open, view, theme, text) {
    const { manifest } = this;
    const measure = measureOf(view);
    const both = view.versus >= 0 && measure.baseline < 0 && !isOfStudent(view.metric);
    const palette = paletteOf(view, tokenScale(view, manifest), theme, manifest.signal);
    const { matched, starts } = findMatches(open.tokens, view.search);
    const paint = {
      measures: both ? [measure, { ...measure, pair: view.versus }] : [measure],
      palette,
      grey: manifest.rollouts.misaligned[open.row] && !view.misaligned,
      only: manifest.segments.indexOf(view.segment),
      matched,
    };
    this.title.replaceChildren(describeRollout(manifest, open.row));
    this.legend.replaceChildren(...legendOf(palette, view, manifest, ""));
    if (both)
      this.legend.append(
        element(
          "span",
          "",
          `fill: ${pairName(manifest, view.pair)} · underline: ${pairName(manifest, view.versus)}`,
        ),
      );
    if (matched)
      this.legend.append(
        element("span", "tw-found", `${count(starts.length, "hit")}; press Enter for the next`),
      );
    this.legend.append(this.turns);
    const unfolded = [...this.intro.querySelectorAll("details")].map((details) => details.open);
    this.imageRow = open.row;
    const { intro, notes } = introOf(open, view, manifest, this.thumbnails);
    this.intro.replaceChildren(...intro);
    this.notes.replaceChildren(...notes);
    this.intro.querySelectorAll("details").forEach((details, i) => (details.open = unfolded[i] ?? false));
    this.scroller.classList.toggle("tw-both", both);
    if (text) {
      text.repaint(paint);
    } else {
      text = new ColouredText(open.tokens, manifest.segments, this.scroller, paint);
      this.scroller.replaceChildren(this.intro, text.box);
      this.scroller.scrollTop = 0;
    }
    return { text, matches: starts };
  }

  /** @param {number} by @param {View} view the latest, which may not be shown yet */
  stepToken(by, view) {
    if (!this.shown?.open.tokens.length) return;
    const { tokens } = this.shown.open;
    const [start, end] =
      view.token < 0 || view.token >= tokens.length
        ? [tokens.length, 0]
        : unitAround(tokens, view.token, [view.pair, view.versus]);
    const next = by > 0 ? end : start - 1;
    if (next >= 0 && next < tokens.length) this.change({ token: next });
  }

  /** @param {number} by @param {View} view the latest, which may not be shown yet */
  stepTurn(by, view) {
    if (!this.shown) return;
    const starts = turnStarts(this.shown.open.tokens);
    const next =
      by > 0
        ? starts.find((at) => at > view.token)
        : starts.filter((at) => view.token < 0 || at < view.token).pop();
    if (next !== undefined) this.change({ token: next });
  }

  /** Down the ranking from the selected token. @param {number} by @param {View} view the latest, which may not be shown yet */
  stepDisagreement(by, view) {
    if (!this.shown) return;
    const { open } = this.shown;
    const { pairs, signal } = this.manifest;
    const measure = measureOf({ ...view, metric: pairs.length ? signal.word : view.metric });
    const key = JSON.stringify([measure, view.segment]);
    if (this.ranking?.key !== key) {
      const positions = rankTokens(open.tokens, measure, this.manifest.segments.indexOf(view.segment));
      this.ranking = { key, positions };
    }
    const { positions } = this.ranking;
    const at =
      view.token < 0 ? -1 : positions.indexOf(unitAround(open.tokens, view.token, pairsOf(measure))[0]);
    if (positions.length)
      this.change({ token: positions[Math.min(Math.max(at + by, 0), positions.length - 1)] });
  }

  /** Select the next match of the search. Returns false if this rollout has no more. @param {number} by */
  stepMatch(by) {
    if (!this.shown) return false;
    const { matches, view } = this.shown;
    const next =
      by > 0
        ? matches.find((at) => at > view.token)
        : matches.filter((at) => view.token < 0 || at < view.token).pop();
    if (next !== undefined) this.change({ token: next });
    return next !== undefined;
  }
}

/** The problem, the prompts, and whatever the reader should know before trusting the colours. @param {OpenRollout} open @param {View} view @param {Manifest} manifest @param {(digest: string) => Promise<Thumbnail>} thumbnail */
function introOf({ row, tokens, details }, view, manifest, thumbnail) {
  const pairs = scorersIn(view, manifest);
  const nameOf = (/** @type {number} */ pair) =>
    pair < 0
      ? "the student"
      : (pair < manifest.pairs.length ? "" : "the control, ") + pairName(manifest, pair);
  const prompts = pairs.map((pair) => {
    const parts = details.scores[pair + 1].prompt;
    const own = parts?.some((part, i) => i % 2 && part);
    const differences = [imageDifference(details, pair), own && "what only the teacher saw is highlighted"];
    const summary = element(
      "summary",
      "",
      `Prompt of ${nameOf(pair)}`,
      pair >= 0 &&
        details.scores[0].prompt && // without the student's, nothing is known of the difference
        element(
          "span",
          "tw-muted",
          ` · ${differences.filter(Boolean).join(" · ") || "adds nothing to the student's"}`,
        ),
    );
    return (
      parts &&
      element(
        "details",
        "",
        summary,
        element(
          "pre",
          "",
          ...parts.map((part, i) => (i % 2 ? element("mark", "", visible(part)) : visible(part))),
        ),
      )
    );
  });
  const notes = [
    manifest.rollouts.misaligned[row] &&
      `Misaligned: ${details.misalignedReason ?? "the teacher's values are shifted against the student's"}.`,
    ...pairs.map(
      (pair) =>
        details.scores[pair + 1].missing &&
        `No scores from ${nameOf(pair)}: ${details.scores[pair + 1].missing}.`,
    ),
    tokens.plainText &&
      tokens.length === 0 &&
      "This response has not been tokenised. Give --tokenizer to split it into tokens.",
    tokens.plainText !== null &&
      tokens.length > 0 &&
      "The text of each token is unknown, so the response is shown without colour, followed by a coloured block for each token. Give the model's --tokenizer to colour the text itself.",
    tokens.length === 0 && !tokens.plainText && "This response is empty.",
    view.segment !== "all" &&
      !tokens.segment.includes(manifest.segments.indexOf(view.segment)) &&
      `This rollout has no token in the segment "${view.segment}".`,
  ];
  const answers = Object.entries({
    Answer: details.answer,
    "Extracted from the response": details.extractedAnswer,
  }).map(
    ([name, text]) =>
      text !== null &&
      element("span", "", element("span", "tw-muted", `${name} `), element("code", "", visible(text))),
  );
  const plain = tokens.plainText && element("div", "tw-plain", visible(tokens.plainText));
  const intro = [
    details.question && element("div", "tw-question", visible(details.question)),
    imagesSeen(details, pairs, nameOf, thumbnail),
    details.imageReason && element("p", "tw-note", visible(details.imageReason)),
    answers.some(Boolean) && element("div", "tw-answer", ...answers),
    details.feedback &&
      element("div", "tw-feedback", element("span", "tw-muted", "Feedback "), visible(details.feedback)),
    details.rewardNote && element("div", "tw-reward tw-muted", visible(details.rewardNote)),
    ...prompts,
    details.origin === "retokenised" &&
      element(
        "p",
        "tw-note",
        "This response was tokenised from its text, so these tokens may differ from the ones that were sampled.",
      ),
    tokens.length === 0 && plain,
  ].filter((part) => part instanceof Node);
  const pinned = [
    ...notes.map((note) => note && element("p", "tw-note", visible(note))),
    tokens.length > 0 && plain,
  ];
  return { intro, notes: pinned.filter((part) => part instanceof Node) };
}
