// A rollout's text, coloured in place. Only the paragraphs near the screen hold elements.

import { TOOL } from "./bins.js";
import { element, visible } from "./dom.js";
import { turnAt, turnStarts } from "./turns.js";
import { jointValue, pairsOf, textAt, textOf, tokenValues, unitAround } from "./values.js";

// A paragraph ends at the first line break after this many tokens; failing that, at a space; then anywhere.
const [AT_BREAK, AT_SPACE, ANYWHERE] = [150, 600, 800];
const [LINE_HEIGHT, CHARACTER_WIDTH] = [22, 7.8]; // to guess the height of what is not drawn yet

/** @typedef {{measures: Measure[], palette: Palette, grey: boolean, only: number, matched: Uint8Array | null}} Paint */
/** @typedef {{start: number, end: number, box: HTMLElement, filled: boolean}} Paragraph */

export class ColouredText {
  /** @param {Tokens} tokens @param {string[]} segments @param {HTMLElement} scroller @param {Paint} paint */
  constructor(tokens, segments, scroller, paint) {
    this.tokens = tokens;
    this.segments = segments;
    this.scroller = scroller;
    this.paint = paint;
    this.selected = -1;
    /** By position: where continuations start, and the turning points. @type {Map<number, string>} */
    this.marks = new Map();
    const perLine = Math.max(scroller.clientWidth / CHARACTER_WIDTH, 20);
    /** @type {Paragraph[]} */
    this.paragraphs = paragraphsOf(tokens, perLine).map(({ start, end, lines }) => {
      const box = element("div");
      if (tokens.plainText !== null) box.dataset.from = `from position ${start}`; // blocks alone give no bearings
      box.style.height = `${lines * LINE_HEIGHT}px`;
      return { start, end, box, filled: false };
    });
    this.box = element("div", "tw-text", ...this.paragraphs.map(({ box }) => box));
    const byBox = new Map(
      this.paragraphs.map((paragraph) => [/** @type {Element} */ (paragraph.box), paragraph]),
    );
    this.observer = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) {
          const paragraph = /** @type {Paragraph} */ (byBox.get(target));
          if (isIntersecting && !paragraph.filled) this.fill(paragraph);
          else if (!isIntersecting && paragraph.filled) this.empty(paragraph);
        }
      },
      { root: scroller, rootMargin: "400px 0px" },
    );
    for (const { box } of this.paragraphs) this.observer.observe(box);
  }

  close() {
    this.observer.disconnect();
  }

  /** @param {Paint} paint */
  repaint(paint) {
    this.paint = paint;
    for (const paragraph of this.paragraphs) if (paragraph.filled) this.fill(paragraph);
  }

  /** Outline the token at `position`, and bring it into view. @param {number} position -1 for none, which draws the start */
  select(position) {
    this.selected = position < 0 ? -1 : unitAround(this.tokens, position, pairsOf(...this.paint.measures))[0];
    this.box.querySelector(".tw-selected")?.classList.remove("tw-selected");
    const at = this.paragraphs.findIndex(({ end }) => position < end);
    if (at < 0) return;
    // The one before it too, or its true height would move the token once it is drawn.
    for (const paragraph of this.paragraphs.slice(Math.max(at - 1, 0), at + 1))
      if (!paragraph.filled) this.fill(paragraph);
    const span = this.paragraphs[at].box.querySelector(`[data-position="${this.selected}"]`);
    if (!span) return;
    span.classList.add("tw-selected");
    // Not scrollIntoView, which would move a notebook around the explorer too.
    const [token, frame] = [span.getBoundingClientRect(), this.scroller.getBoundingClientRect()];
    if (token.top < frame.top || token.bottom > frame.bottom)
      this.scroller.scrollTop += token.top - frame.top - frame.height / 2;
  }

  /** @param {Paragraph} paragraph */
  fill(paragraph) {
    const { tokens, paint } = this;
    const values = paint.measures.map((measure) =>
      tokenValues(tokens, measure, paragraph.start, paragraph.end),
    );
    const pairs = pairsOf(...paint.measures);
    const spans = [];
    for (let start = paragraph.start, end = start; start < paragraph.end; start = end) {
      end = unitAround(tokens, start, pairs)[1];
      const own = paint.measures.map((measure, i) =>
        end - start > 1 ? jointValue(tokens, measure, start, end) : values[i][start - paragraph.start],
      );
      spans.push(this.span(start, end, paint.grey ? [NaN] : own));
    }
    paragraph.box.replaceChildren(...spans);
    paragraph.box.style.height = "";
    paragraph.filled = true;
    // Observing anew reports where it lies, so one that was filled far from the screen is emptied again.
    this.observer.unobserve(paragraph.box);
    this.observer.observe(paragraph.box);
  }

  /** @param {Paragraph} paragraph */
  empty(paragraph) {
    paragraph.box.style.height = `${paragraph.box.offsetHeight}px`;
    paragraph.box.replaceChildren();
    paragraph.filled = false;
  }

  /** @param {number} start @param {number} end @param {number[]} values one, or two to show one above the other */
  span(start, end, values) {
    const { tokens, paint } = this;
    const [text, code] = [textOf(tokens, start, end), tokens.segment[end - 1]];
    const span = element("span", `tw-token tw-in-${this.segments[code]}`, text && visible(text));
    span.dataset.position = String(start);
    if (!text) span.classList.add("tw-blank");
    else if (text[0] === "\n") span.classList.add("tw-break");
    const before = start ? tokens.segment[start - 1] : 0;
    if (
      code !== before &&
      !(code === 0 && this.segments[before] === "answer") &&
      this.segments[code] !== "stop"
    )
      span.dataset.opens = this.segments[code];
    if (code !== TOOL && (!start || before === TOOL) && turnStarts(tokens).length > 1) {
      const part = ["think", "answer"].includes(this.segments[code]) ? ` · ${this.segments[code]}` : "";
      span.dataset.opens = `turn ${turnAt(tokens, start)}${part}`;
      span.classList.add("tw-turn");
    }
    if (paint.matched?.subarray(start, end).includes(1)) span.classList.add("tw-match");
    for (let i = start; i < end; i++) if (this.marks.has(i)) span.classList.add(`tw-${this.marks.get(i)}`);
    if (start === this.selected) span.classList.add("tw-selected");
    if (code === TOOL || (paint.only >= 0 && code !== paint.only)) {
      span.classList.add("tw-aside");
    } else if (values.every(Number.isNaN)) {
      span.classList.add("tw-unscored");
    } else {
      const [upper, lower] = values.map((value) =>
        Number.isNaN(value) ? "var(--unscored)" : (paint.palette.colour(value) ?? "transparent"),
      );
      Object.assign(span.style, { backgroundColor: upper, color: paint.palette.ink(values[0]) });
      if (lower) span.style.borderBottomColor = lower;
    }
    return span;
  }
}

/** Each one's tokens, and a guess of its lines. @param {Tokens} tokens @param {number} perLine characters */
export function paragraphsOf(tokens, perLine) {
  const paragraphs = [];
  let [start, lines, column] = [0, 0, 0];
  for (let i = 0; i < tokens.length; i++) {
    const text = textAt(tokens, i) ?? " ";
    const breaks = text.endsWith("\n");
    column += text.length;
    if (breaks) [lines, column] = [lines + Math.ceil(column / perLine) + (text.endsWith("\n\n") ? 1 : 0), 0];
    const size = i + 1 - start;
    const full =
      text !== "" &&
      !tokens.inner.some((flags) => flags?.[i]) &&
      (size >= ANYWHERE ||
        (breaks && size >= AT_BREAK) ||
        (size >= AT_SPACE && i + 1 < tokens.length && textAt(tokens, i + 1)?.[0] === " "));
    if (!full && i < tokens.length - 1) continue;
    paragraphs.push({ start, end: i + 1, lines: lines + Math.ceil(column / perLine) });
    [start, lines, column] = [i + 1, 0, 0];
  }
  return paragraphs;
}
