// The explorer: holds the view, and keeps the controls, the overview and the reader in step with it.

import { axisOf } from "./bins.js";
import { Branches } from "./branches.js";
import { accuracyOf } from "./card.js";
import { Controls } from "./controls.js";
import { count, element, number, tooltipIn, visible } from "./dom.js";
import { Overview } from "./overview.js";
import { Reader } from "./reader.js";
import { orderRows } from "./rows.js";
import { cached } from "./sources.js";
import { measureOf } from "./values.js";
import { changed } from "./view.js";

const KEPT_GRIDS = 12;

export class App {
  /**
   * @param {HTMLElement} root @param {Opening} opening @param {Source} source @param {View} view
   * @param {{shown: (app: App) => void, prefersDark: () => boolean}} home the file, the server or the notebook
   */
  constructor(root, opening, source, view, home) {
    const { manifest } = opening;
    Object.assign(root, { className: "tw", tabIndex: -1 });
    this.root = root;
    this.manifest = manifest;
    this.view = view;
    this.home = home;
    /** The rows that pass the filters. @type {number[]} */
    this.ordered = [];
    /** @type {Promise<void> | null} */
    this.rendering = null;
    this.stale = false;
    this.drawn = "";
    this.lasting = null;
    const first = keyOf(opening.question);
    this.grid = cached(KEPT_GRIDS, async (/** @type {string} */ key) =>
      key === first ? opening.grid : source.grid(JSON.parse(key)),
    );
    this.source = source;
    this.found = cached(4, async (/** @type {string} */ text) => (text ? source.search(text) : null));

    const change = (/** @type {Partial<View>} */ changes) => void this.change(changes);
    root.replaceChildren(); // the page's words for a file that ends before this script
    this.tooltip = tooltipIn(root);
    this.controls = new Controls(manifest, change);
    this.overview = new Overview(manifest, source, change, this.tooltip);
    this.reader = new Reader(manifest, source, change, this.tooltip, (by) => this.stepRollout(by));
    this.totals = element("span", "tw-muted");
    this.failure = element("p", "tw-note tw-failure");
    this.failure.hidden = true;
    root.append(
      element(
        "header",
        "",
        element("h1", "", visible(manifest.title)),
        manifest.signal.label && element("b", "tw-signal", visible(manifest.signal.label)),
        this.totals,
        this.controls.search,
        this.controls.theme,
      ),
      this.controls.bar,
      ...manifest.notes.map((note) => element("p", "tw-note", visible(note))),
      this.failure,
      element("main", "", this.overview.pane, this.reader.pane),
    );
    this.branches = new Branches(this);
    this.resizes = new ResizeObserver(() => this.change({}));
    this.resizes.observe(this.overview.frame);
  }

  /** Resolves when the view is on screen. Changes that come faster than the drawing are merged. @param {Partial<View>} changes */
  change(changes) {
    this.view = changed(this.view, changes);
    this.stale = true;
    this.root.setAttribute("aria-busy", "true");
    this.rendering ??= (async () => {
      while (this.stale) {
        this.stale = false;
        const focused = this.root.contains(document.activeElement) ? document.activeElement : null;
        await this.render(this.view).then(
          () => this.report(this.lasting),
          (error) => this.report(error),
        );
        // If what had the focus has gone, the next keys would reach the notebook, and edit it.
        if (focused && !focused.getClientRects().length) this.root.focus({ preventScroll: true });
      }
      this.rendering = null;
      this.root.setAttribute("aria-busy", "false");
    })();
    return this.rendering;
  }

  /** Take up a run that has gained a pair, and forget all that was fetched. @param {Manifest} manifest */
  reopen(manifest) {
    Object.assign(this.manifest, manifest);
    Object.assign(this.source, this.source.renewed?.());
    this.grid = cached(KEPT_GRIDS, async (/** @type {string} */ key) => this.source.grid(JSON.parse(key)));
    this.drawn = "";
    const old = this.controls;
    this.controls = new Controls(this.manifest, old.change);
    for (const part of /** @type {const} */ (["bar", "search", "theme"]))
      old[part].replaceWith(this.controls[part]);
    if (this.reader.shown) this.reader.shown.open.row = -1;
  }

  /** Report a failure that no later drawing fixes. @param {any} error */
  fail(error) {
    this.lasting = error;
    this.report(error);
  }

  /** @param {any} error */
  report(error) {
    this.failure.hidden = error === null;
    this.failure.textContent = error && `${error.message ?? error}`;
  }

  /** @param {View} view */
  gridOf(view) {
    const segment = view.segment === "all" ? null : view.segment;
    return this.grid(keyOf({ type: "grid", ...measureOf(view), ...axisOf(view, this.manifest), segment }));
  }

  /** Bin for the other pairs ahead of time, so that switching to one only has to draw. */
  async prepare() {
    for (const pair of [...this.manifest.pairs.keys()].slice(0, KEPT_GRIDS / 2)) {
      await this.gridOf({ ...this.view, pair });
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  /** @param {View} view */
  async render(view) {
    const { manifest, overview } = this;
    const mode =
      view.theme === "dark" || (view.theme === "auto" && this.home.prefersDark()) ? "dark" : "light";
    const theme = manifest.themes[mode];
    for (const [name, colour] of Object.entries(theme))
      this.root.style.setProperty(`--${name}`, Array.isArray(colour) ? colour[3] : colour);
    Object.assign(this.root.style, { colorScheme: mode, fontFamily: manifest.font });
    this.controls.show(view);
    this.totals.textContent = totalsOf(manifest, view);

    const row = manifest.rollouts.rollout.indexOf(view.rollout);
    const opens = row >= 0 && this.reader.pane.hidden;
    await this.reader.show(row, view, theme);
    await this.branches.show(view);
    if (opens) await painted(); // show the text first; the heatmap then narrows beside it
    if (manifest.pairs[view.pair]?.mean.length === 0) {
      // Not beside the grid, or Python would work out this pair's loss twice.
      manifest.pairs[view.pair] = await this.source.outline(view.pair);
      this.totals.textContent = totalsOf(manifest, view);
    }
    const axis = axisOf(view, manifest);
    const [grid, found] = await Promise.all([this.gridOf(view), this.found(view.search)]);
    this.ordered = orderRows(view, manifest, found);
    const wanted = () =>
      JSON.stringify([
        { ...view, rollout: 0, token: 0 },
        mode,
        overview.zooms,
        overview.frame.clientWidth,
        overview.frame.clientHeight,
      ]);
    if (wanted() !== this.drawn && this.root.isConnected) {
      this.drawn = "";
      const drawing = overview.draw(grid, axis, this.ordered, view, theme);
      const drawn = wanted(); // with the size that it was drawn for, now that the legend has taken its room
      await drawing;
      this.drawn = drawn;
    }
    overview.mark(row);
    this.home.shown(this);
  }

  /** @param {number} by */
  stepRollout(by) {
    const { rollout } = this.manifest.rollouts;
    const at = this.ordered.indexOf(rollout.indexOf(this.view.rollout));
    const next = this.ordered[at < 0 ? 0 : at + by];
    return next === undefined ? null : this.change({ rollout: rollout[next] });
  }

  /** The next match, in this rollout or the next, and round again. @param {number} by */
  async stepMatch(by) {
    await this.rendering;
    if (this.reader.stepMatch(by) || !this.ordered.length) return;
    await (this.stepRollout(by) ??
      this.change({ rollout: this.manifest.rollouts.rollout[this.ordered.at(by > 0 ? 0 : -1) ?? 0] }));
    this.reader.stepMatch(by);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { search } = this.controls;
    const leave = () => this.root.focus({ preventScroll: true });
    /** @type {Record<string, () => unknown>} */
    let actions = {
      j: () => this.stepRollout(1),
      k: () => this.stepRollout(-1),
      n: () => this.reader.stepDisagreement(1),
      p: () => this.reader.stepDisagreement(-1),
      "]": () => this.reader.stepTurn(1, this.view),
      "[": () => this.reader.stepTurn(-1, this.view),
      ...this.branches.keys,
      "/": () => search.focus(),
      Escape: () => this.change({ rollout: -1 }),
    };
    if (event.target instanceof HTMLInputElement && event.target.type !== "checkbox") {
      actions = {
        Escape: leave,
        Enter:
          event.target === search && this.view.search ? () => this.stepMatch(event.shiftKey ? -1 : 1) : leave,
      };
    } else if (!(event.target instanceof HTMLSelectElement)) {
      Object.assign(actions, {
        ArrowRight: () => this.reader.stepToken(1, this.view),
        ArrowLeft: () => this.reader.stepToken(-1, this.view),
      });
    }
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    this.tooltip.hide();
    actions[event.key]();
  }

  close() {
    this.branches.close();
    this.resizes.disconnect();
    this.reader.shown?.text.close();
    Plotly.purge(this.overview.plot);
  }
}

function painted() {
  return new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, 100); // a hidden tab has no frames
  });
}

/** @param {object} question */
function keyOf(question) {
  return JSON.stringify(question, Object.keys(question).sort());
}

/** @param {Manifest} manifest @param {View} view */
function totalsOf(manifest, view) {
  const { length, misaligned } = manifest.rollouts;
  const { unscored, scored, omitted } = manifest.pairs[view.pair] ?? {};
  const shifted = misaligned.filter(Boolean).length;
  return [
    scored && accuracyOf(omitted / scored) + (omitted ? " on average" : ""),
    manifest.student && `student ${visible(manifest.student)}`,
    count(length.length, "rollout"),
    manifest.grades.total,
    shifted && `${number(shifted)} misaligned`,
    count(
      length.reduce((sum, n) => sum + n, 0),
      "token",
    ),
    unscored && `${number(unscored)} unscored`,
  ]
    .filter(Boolean)
    .join(" · ");
}
