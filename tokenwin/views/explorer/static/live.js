// Asking the models: continue from a token, seek turning points, try a hint; and following that work.

import { button, element, visible } from "./dom.js";
import { isOfStudent } from "./values.js";

const POLL_MS = 400;
const WELCOME =
  "The models are connected. Open a rollout to try a hint (h), or click a token to continue from it (c).";

export class Live {
  /** @param {import("./app.js").App} app @param {LiveLimits} limits */
  constructor(app, limits) {
    this.app = app;
    this.position = -1; // of the pinned token
    /** @type {LiveState | null} */
    this.state = null;
    /** What this page asked for, so that it can turn to the result. @type {{job: number, rollout: number, seeks: boolean} | null} */
    this.own = null;
    this.version = -1;
    this.queue = Promise.resolve();
    this.timer = 0;
    this.closed = false;
    this.seen = { rollout: NaN, hint: "" };

    const samples = wholeNumber(
      "samples",
      "How many continuations to sample from the student, from the student after each forced token, and from each teacher",
      limits.samples,
      16,
    );
    const budget = wholeNumber(
      "budget",
      "The most continuations that the search may sample",
      limits.budget,
      512,
    );
    this.hint = Object.assign(element("textarea"), { name: "hint", rows: 1, maxLength: limits.characters });
    this.hint.placeholder = "Type a hint for the teacher  ( h )";
    this.hint.setAttribute("aria-label", "Hint");
    const go = button("Continue from here", "Continue from here (c)", () => {
      if (this.position >= 0 && samples.reportValidity())
        this.start({ type: "continue", position: this.position, samples: Number(samples.value) });
    });
    const seek = button("Find turning points", "Find turning points of this rollout", () => {
      if (budget.reportValidity()) this.start({ type: "find pivots", budget: Number(budget.value) });
    });
    const score = button("Score hint", "Score hint (Enter; Shift+Enter starts a new line)", () => {
      if (this.hint.value.trim()) this.start({ type: "hint", text: this.hint.value });
      else this.hint.focus();
    });
    this.starters = [go, seek, score];
    this.hint.addEventListener("keydown", (event) => {
      event.stopPropagation(); // letters are the explorer's keys elsewhere
      if (event.key === "Escape") app.root.focus({ preventScroll: true });
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      score.click();
    });
    this.continuing = element("span", "tw-row", element("label", "tw-muted", samples, " of each kind"), go);
    this.seeking = element("span", "tw-row", element("label", "tw-muted", "budget ", budget), seek);
    this.hinting = element("div", "tw-hint", this.hint, score);

    this.status = element("span", "", WELCOME);
    this.status.setAttribute("role", "status");
    this.progress = element("span", "tw-muted"); // apart, or a screen reader would read out each second
    this.cancel = button("Cancel", "Cancel (x)", () => this.send({ type: "cancel", job: this.state?.job }));
    this.cancel.hidden = true;
    this.bar = element("footer", "tw-live", this.status, this.progress, this.cancel);
    this.keys = {
      c: () => go.click(),
      h: () => this.hint.focus(),
      x: () => this.cancel.hidden || this.cancel.click(),
    };
  }

  /** @param {View} view */
  show(view) {
    // Another tab may have added to the run, and a page that is opened again may find work under way.
    if (view.rollout !== this.seen.rollout) this.send({ type: "status" });
    this.seen.rollout = view.rollout;
    const { context } = this.app.manifest.pairs[view.pair] ?? {};
    const hint = this.state && Object.hasOwn(this.state.hints, context) ? this.state.hints[context] : "";
    if (!hint || hint === this.seen.hint) return;
    if (["", this.seen.hint].includes(this.hint.value)) this.hint.value = hint; // never over an edit
    this.seen.hint = hint;
  }

  /** @param {{type: string} & Record<string, unknown>} work */
  start(work) {
    const { rollout } = this.app.view;
    const row = this.app.manifest.rollouts.rollout.indexOf(rollout);
    if (row < 0) return;
    this.send({ ...work, row }, ({ job, refusal }) => {
      if (!refusal) this.own = { job, rollout, seeks: work.type === "find pivots" };
    });
  }

  /** One at a time, so that answers come in order. @param {object} request @param {(state: LiveState) => void} [then] */
  send(request, then) {
    this.queue = this.queue.then(async () => {
      clearTimeout(this.timer);
      if (this.closed) return;
      try {
        /** @type {LiveState} */
        const state = await this.app.source.ask?.(request);
        then?.(state);
        this.state = state;
        await this.takeUp(state);
        this.tell(state);
        if (isBusy(state)) this.timer = setTimeout(() => this.send({ type: "status" }), POLL_MS);
      } catch (error) {
        this.say(error instanceof Error ? error.message : String(error), "failed");
        // The work may well go on, and the connection come back.
        if (this.state && isBusy(this.state))
          this.timer = setTimeout(() => this.send({ type: "status" }), 10 * POLL_MS);
      }
    });
  }

  /** Show what the run has gained. @param {LiveState} state */
  async takeUp(state) {
    const { app } = this;
    if (state.version === this.version) return;
    const { scroller, pane } = app.reader;
    const [scrolled, before] = [scroller.scrollTop, app.view.rollout];
    if (state.hinted !== app.manifest.live?.hinted) {
      const opening = await app.source.ask?.(app.timeline?.questionFor(app.view) ?? { type: "opening" });
      await app.rendering;
      app.reopen(opening);
    }
    const known = app.manifest.places.pivots.map(String);
    if (state.version) app.manifest.places = state.places;
    this.version = state.version;
    await app.change(this.own?.job === state.job && state.outcome ? this.turnTo(state, this.own, known) : {});
    if (state.context && !pane.hidden && app.view.rollout === before) scroller.scrollTop = scrolled;
  }

  /**
   * The view of a job's result, unless the reader has gone on to another rollout.
   * @param {LiveState} state @param {{rollout: number, seeks: boolean}} own @param {string[]} known the earlier pivots
   * @returns {Partial<View>}
   */
  turnTo(state, { rollout, seeks }, known) {
    const { view, manifest } = this.app;
    if (view.rollout !== rollout) return {};
    if (seeks) {
      const found = state.places.pivots.find(
        (place) => place[0] === rollout && !known.includes(String(place)),
      );
      return found ? { token: found[1] } : {};
    }
    const hinted = [...manifest.pairs.keys()].filter((i) => manifest.pairs[i].context === state.context);
    const pair =
      hinted.find((i) => manifest.pairs[i].teacher === manifest.pairs[view.pair].teacher) ?? hinted[0];
    if (pair === undefined) return {};
    return isOfStudent(view.metric) ? { pair, metric: manifest.metrics[0] } : { pair };
  }

  /** @param {LiveState} state */
  tell(state) {
    const { stage, outcome, saved, whyUnsaved } = state;
    const unsaved = `Not saved yet: ${whyUnsaved}. Saving will be tried again after the next job, and when you stop the server.`;
    const kept = whyUnsaved
      ? unsaved
      : saved
        ? `Saved to ${saved}.`
        : "The result is in the widget's .run attribute.";
    const words = {
      working: state.cancelling ? "Cancelling…" : `${state.doing}…`,
      saving: `${outcome} Saving…`,
      done: state.job ? `${outcome} ${kept}` : WELCOME,
      cancelled: `${outcome}`,
      failed: `${outcome}`,
    };
    this.say(state.refusal ?? words[stage], stage === "done" && whyUnsaved ? "failed" : stage);
    if (stage === "working")
      this.progress.textContent = [state.progress, `${state.seconds} s`].filter(Boolean).join(" · ");
    this.cancel.hidden = stage !== "working";
    // Not `disabled`, which would drop the keyboard's focus.
    for (const starter of this.starters) starter.setAttribute("aria-disabled", String(isBusy(state)));
  }

  /** @param {string} words @param {string} stage */
  say(words, stage) {
    if (this.status.textContent !== visible(words)) this.status.textContent = visible(words);
    this.progress.textContent = "";
    this.bar.dataset.stage = stage;
    if (stage !== "working" && this.cancel === document.activeElement)
      this.app.root.focus({ preventScroll: true });
  }

  close() {
    this.closed = true;
    clearTimeout(this.timer);
  }
}

/** @param {LiveState} state */
function isBusy({ stage }) {
  return stage === "working" || stage === "saving";
}

/** @param {string} name @param {string} title @param {[number, number]} range @param {number} value */
function wholeNumber(name, title, [min, max], value) {
  return Object.assign(element("input"), { type: "number", name, title, min, max, value, required: true });
}
