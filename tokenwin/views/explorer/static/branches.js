// Stored continuations: the success curve beside the text, marks in it, and the list under the pinned token.

import { curveOf, percent, tally, withInterval } from "./curve.js";
import { button, count, element, escaped, number, visible } from "./dom.js";
import { Live } from "./live.js";
import { cached } from "./sources.js";
import { textAt, unitAround } from "./values.js";

/** @typedef {import("./app.js").App} App */

const LISTED = 20; // continuations of a group, until more are asked for
const LONGEST_LABEL = 24;
const KEPT_ROLLOUTS = 16;

export class Branches {
  /** @param {App} app */
  constructor(app) {
    const { reader, manifest, root } = app;
    this.app = app;
    this.next = button("", "", () => this.step(manifest.places.pivots.length ? "pivots" : "starts", 1));
    this.caption = element("span", "tw-caption");
    this.plot = element("div");
    this.heading = element("b");
    this.list = element("div", "tw-groups");
    this.live = manifest.live && new Live(app, manifest.live);
    const above = element("div", "tw-row", this.caption, this.live && this.live.seeking);
    this.curve = element("div", "tw-curve", above, this.plot);
    const bar = element("div", "tw-row", this.heading, this.live && this.live.continuing);
    this.panel = element("div", "tw-branches", bar, this.list);
    app.totals.after(this.next);
    app.overview.pane.append(this.curve);
    if (this.live) reader.legend.after(this.live.hinting);
    reader.card.after(this.panel);
    if (this.live) root.append(this.live.bar);
    /** @type {{open: OpenRollout, places: Places, branches: RolloutBranches | null, mark?: (position: number) => void} | null} */
    this.shown = null;
    this.listed = "";
    this.fetched = cached(KEPT_ROLLOUTS, (/** @type {number} */ row) => app.source.branches(row));
    this.fetchedFor = manifest.places; // which is replaced whenever the run grows
    this.keys = {
      t: () => this.step("pivots", 1),
      T: () => this.step("pivots", -1),
      b: () => this.step("starts", 1),
      B: () => this.step("starts", -1),
      ...this.live?.keys,
    };
  }

  /** Follows the reader, which has just shown `view`. @param {View} view */
  async show(view) {
    const { reader, manifest } = this.app;
    const { places } = manifest;
    this.nameNext(places);
    this.live?.show(view);
    if (!reader.shown) {
      this.shown = null;
      this.curve.hidden = this.panel.hidden = true;
      return;
    }
    const { open, text } = reader.shown;
    if (this.shown?.open !== open || this.shown.places !== places) {
      // Or a slow answer would leave one rollout's continuations under another's name.
      if (this.shown?.open !== open) {
        this.shown = null;
        this.curve.hidden = this.panel.hidden = true;
      }
      if (this.fetchedFor !== places) this.fetched.forget();
      this.fetchedFor = places;
      const has = places.starts.some(([rollout]) => rollout === view.rollout);
      const branches = has ? await this.app.patiently(this.fetched(open.row)) : null;
      this.shown = { open, places, branches, mark: this.draw(branches, open.tokens, view.rollout) };
      this.listed = "";
      text.marks = marksOf(branches);
      if (branches) text.repaint(text.paint);
    }
    const { branches, mark } = this.shown;
    const token = view.token < open.tokens.length ? view.token : -1;
    const [start, end] = token < 0 ? [-1, -1] : unitAround(open.tokens, token, [view.pair, view.versus]);
    mark?.(token);
    if (this.listed === `${start} ${end}`) return;
    this.listed = `${start} ${end}`;
    const groups = branches?.groups.filter(({ position }) => position >= start && position < end) ?? [];
    const pivots = branches?.pivots.filter(({ position }) => position >= start && position < end) ?? [];
    this.panel.hidden = token < 0 || !(groups.length || this.live);
    this.panel.classList.toggle("tw-filled", groups.length > 0);
    this.heading.textContent = groups.length ? "Continuations from here" : "No continuations yet";
    this.list.replaceChildren(
      ...pivots.map(describePivot),
      ...groups.map((group) => this.groupOf(group, open.row, end - start > 1)),
    );
    if (this.live) this.live.position = start;
    if (token >= 0 && (branches || this.live)) text.select(token); // the text has less room now
  }

  /** @param {Places} places */
  nameNext({ starts, pivots }) {
    this.next.hidden = !starts.length;
    this.next.textContent = pivots.length
      ? count(pivots.length, "turning point")
      : `Continuations at ${count(starts.length, "token")}`;
    this.next.title = `Go to the next (${pivots.length ? "t; T" : "b; B"} goes back)`;
    this.next.removeAttribute("aria-label");
  }

  /** @param {RolloutBranches | null} branches @param {Tokens} tokens @param {number} rollout */
  draw(branches, tokens, rollout) {
    const select = (/** @type {number} */ token) => void this.app.change({ token });
    const drawn = branches?.curve.length ? curveOf(branches, tokens.length, select) : null;
    const turns = (branches?.pivots ?? []).map(({ position, before, after, change }) => {
      const text = clipped(textAt(tokens, position) ?? "");
      const label = `${change < 0 ? "▼" : "▲"} ${text}  ${percent(before.share)} → ${percent(after.share)}`;
      return button(label, `Turning point at position ${position}: ${label}`, () => select(position));
    });
    this.curve.hidden = !drawn && !this.live;
    this.caption.replaceChildren(
      element("b", "", `Chance of success along rollout ${rollout}`),
      element("span", "tw-muted", drawn ? "with its 95% interval" : "is not measured yet"),
      ...turns,
    );
    this.plot.replaceChildren(...(drawn ? [drawn.box] : []));
    return drawn?.mark;
  }

  /** @param {BranchGroup} group @param {number} row @param {boolean} withPosition */
  groupOf(group, row, withPosition) {
    const { success, continuations, forced } = group;
    const ungraded = continuations.length - (success?.n ?? 0);
    const name = element(
      "span",
      "tw-who",
      visible(group.teacher ?? "student"),
      forced !== null && " after ",
      forced !== null && element("code", "", clipped(forced)),
      forced !== null &&
        element("span", "tw-muted", group.forcesOwn ? " (its own token)" : " (another token)"),
      withPosition && element("span", "tw-muted", ` at position ${number(group.position)}`),
    );
    const filled = element("span");
    filled.style.width = percent(success?.share ?? 0);
    const words = [success && tally(success), ungraded && `${number(ungraded)} neither right nor wrong`];
    const summary = element(
      "summary",
      "",
      name,
      success && element("span", "tw-meter", filled),
      element("span", "tw-tally", words.filter(Boolean).join(", ")),
    );
    if (success) summary.title = withInterval(success);
    const details = element("details", "", summary);
    let listed = 0;
    const more = button("Show more", "Show more continuations", () => extend());
    const extend = () => {
      const batch = continuations.slice(listed, (listed += LISTED));
      more.before(...batch.map((continuation) => this.continuationOf(continuation, row)));
      more.hidden = listed >= continuations.length;
    };
    details.append(more);
    details.addEventListener("toggle", () => listed || extend());
    return details;
  }

  /** @param {Continuation} continuation @param {number} row */
  continuationOf({ index, right, reward, finish, tokens, reason, start, omitted, end }, row) {
    const { ask } = this.app.source;
    const word = right === null ? "unknown" : right ? "right" : "wrong";
    const verdict = tokens === null ? "failed" : right === null && reward !== null ? number(reward) : word;
    const facts = [tokens !== null && count(tokens, "token"), finish === "length" && "cut off", reason];
    const text = element("div", "tw-said", visible(start));
    const gap = count(omitted, "character");
    const whole = async () => {
      text.focus({ preventScroll: true }); // the button goes
      text.textContent = visible(await ask?.({ type: "continuation", row, index }));
    };
    text.tabIndex = -1;
    if (omitted)
      text.append(
        ask
          ? button(`… ${gap} more …`, `Show ${gap} more`, () => whole().catch((e) => this.app.report(e)))
          : element("span", "tw-tag", `… ${gap} left out of this file; tokenwin plot --serve shows them …`),
        visible(end),
      );
    return element(
      "div",
      "tw-continuation",
      element(
        "div",
        "tw-facts",
        element("span", `tw-tag tw-${word}`, verdict),
        element("span", "tw-muted", visible(facts.filter(Boolean).join(" · "))),
      ),
      text,
    );
  }

  /** In this rollout or the next, and round again. @param {keyof Places} kind @param {number} by */
  step(kind, by) {
    const { rollout, token } = this.app.view;
    const places = by > 0 ? this.app.manifest.places[kind] : [...this.app.manifest.places[kind]].reverse();
    const next = places.find(([r, position]) => by * (r - rollout || position - token) > 0) ?? places[0];
    if (next) this.app.change({ rollout: next[0], token: next[1] });
  }

  close() {
    this.live?.close();
  }
}

/** @param {RolloutBranches | null} branches */
function marksOf(branches) {
  const marks = new Map(branches?.groups.map(({ position }) => [position, "branched"]));
  for (const { position, change } of branches?.pivots ?? [])
    marks.set(position, change < 0 ? "fall" : "rise");
  return marks;
}

/** @param {Pivot} pivot */
function describePivot({ before, after, change, low, high }) {
  const [least, most] = (change < 0 ? [-high, -low] : [low, high]).map((share) => Math.round(100 * share));
  return element(
    "p",
    "tw-pivot",
    element("b", "", `${change < 0 ? "▼" : "▲"} Turning point. `),
    `With this token, success ${change < 0 ? "falls" : "rises"} from ${percent(before.share)} to ${percent(after.share)}`,
    element(
      "span",
      "tw-muted",
      `. The 95% interval of that change is ${least} to ${most} points, from ${number(before.n + after.n)} continuations sampled to confirm it.`,
    ),
  );
}

/** @param {string} text of a token */
function clipped(text) {
  const characters = [...escaped(text)];
  return characters.slice(0, LONGEST_LABEL).join("") + (characters.length > LONGEST_LABEL ? "…" : "");
}
