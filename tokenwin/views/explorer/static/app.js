// The explorer: holds the view, and keeps the controls, the overview and the reader in step with it.

import { axisOf } from "./bins.js";
import { Branches } from "./branches.js";
import { Controls } from "./controls.js";
import { button, element, tooltipIn, visible } from "./dom.js";
import { notesOf, signalOf, totalsOf } from "./header.js";
import { keyList } from "./keys.js";
import { Overview } from "./overview.js";
import { Reader } from "./reader.js";
import { orderRows, stepShown, zoomedRows } from "./rows.js";
import { cached } from "./sources.js";
import { Timeline } from "./timeline.js";
import { measureOf } from "./values.js";
import { carriedOver, changed, namesOf, pairsIn } from "./view.js";

const KEPT_GRIDS = 12;
const PATIENCE = 2000; // milliseconds

/** An answer that is late, but may still come. */
class Overdue extends Error {}

export class App {
  /**
   * @param {HTMLElement} root @param {Opening} opening @param {Source} source @param {View} view
   * @param {{shown: (app: App) => void, prefersDark: () => boolean, waiting: string}} home
   *   the file, the server or the notebook, with what to say when it is slow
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
    this.overdue = 0; // answers
    this.waiting = false; // whether the view lacks one of them
    this.opening = opening;
    this.grid = cached(KEPT_GRIDS, async (/** @type {string} */ key) =>
      key === keyOf(this.opening.question) ? this.opening.grid : source.grid(JSON.parse(key)),
    );
    this.source = source;
    this.outline = cached(KEPT_GRIDS, async (/** @type {number} */ pair) => {
      const { pairs } = manifest; // which may be replaced meanwhile
      pairs[pair] = await source.outline(pair);
    });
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
    this.failure.setAttribute("role", "alert");
    this.keys = keyList(manifest);
    this.notes = element("div", "", ...notesOf(manifest));
    /** @type {Timeline | null} */
    this.timeline = manifest.timeline && new Timeline(this);
    root.append(
      element(
        "header",
        "",
        element("h1", "", visible(manifest.title)),
        signalOf(manifest),
        this.totals,
        this.controls.search,
        this.controls.theme,
        button("Keys", "Show or hide the keys (?)", () => this.keys.toggleAttribute("hidden")),
      ),
      this.keys,
      this.controls.bar,
      this.notes,
      this.failure,
      ...(this.timeline ? [this.timeline.pane] : []),
      element("main", "", this.overview.pane, this.reader.pane),
    );
    this.branches = new Branches(this);
    // Plotly stops a click from moving the focus, which would leave the keys with the last control.
    this.overview.plot.addEventListener("pointerdown", () => root.focus({ preventScroll: true }), true);
    this.resizes = new ResizeObserver(() => this.change({}));
    this.resizes.observe(this.overview.frame);
    this.timeline?.poll();
  }

  /** Resolves when the view is on screen. Changes that come faster than the drawing are merged. @param {Partial<View>} changes */
  change(changes) {
    this.view = changed(this.view, changes);
    if (this.timeline) this.view = this.timeline.pinned(this.view);
    this.stale = true;
    this.root.setAttribute("aria-busy", "true");
    this.hideOtherPairs();
    this.rendering ??= (async () => {
      while (this.stale) {
        this.stale = false;
        const focused = this.root.contains(document.activeElement) ? document.activeElement : null;
        await this.render().then(
          () => this.report(this.lasting),
          (error) => this.report(error),
        );
        // If what had the focus has gone, the next keys would reach the notebook, and edit it.
        if (focused && !focused.getClientRects().length) this.root.focus({ preventScroll: true });
      }
      this.rendering = null;
      this.root.setAttribute("aria-busy", String(this.waiting));
    })();
    return this.rendering;
  }

  /** Take up other rollouts, or the same with new scores, and forget all that was fetched. @param {Opening} opening */
  reopen(opening) {
    const { manifest, reader } = this;
    const old = { ...manifest };
    Object.assign(manifest, opening.manifest);
    this.view = carriedOver(this.view, old, manifest);
    this.offer(this.view.metric);
    Object.assign(this.source, this.source.renewed?.());
    for (const kept of [this.grid, this.outline, this.found, reader.opened]) kept.forget();
    this.opening = opening;
    this.drawn = "";
    this.overview.drawn = null;
    this.overview.leave();
    // A followed run that began empty had no loss yet.
    if (!old.signal.label) this.root.querySelector("h1")?.after(signalOf(manifest));
    this.notes.replaceChildren(...notesOf(manifest));
    if (!reader.shown) return;
    const { open, view } = reader.shown;
    const row = manifest.rollouts.rollout.indexOf(view.rollout);
    const stamp = manifest.timeline?.stamps?.[row];
    const unchanged = stamp !== undefined && stamp === old.timeline?.stamps?.[open.row];
    open.row = unchanged && namesOf(old).join() === namesOf(manifest).join() ? row : -1;
  }

  /** Refresh the menus. A step that lacks `metric` shows as unscored, since the next may have it again. @param {string} metric */
  offer(metric) {
    const { manifest } = this;
    if (!manifest.metrics.includes(metric)) manifest.metrics = [...manifest.metrics, metric];
    this.controls.refresh();
  }

  /** The menus name a new pair at once, so the old one's colours must not stay while the new ones are fetched. */
  hideOtherPairs() {
    const differs = (/** @type {View | undefined} */ shown) =>
      shown !== undefined &&
      String(pairsIn(shown, this.manifest)) !== String(pairsIn(this.view, this.manifest));
    this.overview.pane.classList.toggle("tw-outdated", differs(this.overview.drawn?.view));
    this.reader.pane.classList.toggle("tw-outdated", differs(this.reader.shown?.view));
  }

  /**
   * Stops waiting for a late answer, so that the page goes on working, and draws again when it comes.
   * @template T @param {Promise<T>} answer one that is remembered, or it would be asked for again @returns {Promise<T>}
   */
  patiently(answer) {
    return new Promise((resolve, reject) => {
      const giveUp = async () => {
        reject(new Overdue(this.home.waiting));
        this.overdue++;
        const failure = await answer.then(
          () => null,
          (error) => error,
        );
        this.overdue--;
        await this.rendering;
        if (!this.waiting) return; // the view has changed since
        if (failure === null) return this.change({});
        this.report(failure);
        this.root.setAttribute("aria-busy", "false");
      };
      const timer = setTimeout(giveUp, this.overdue ? 100 : PATIENCE);
      answer.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }

  /** Report a failure that no later drawing fixes. @param {any} error */
  fail(error) {
    this.lasting = error;
    this.report(error);
  }

  /** @param {any} error */
  report(error) {
    this.waiting = error instanceof Overdue;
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

  async render() {
    // Each pane shows what it can without the others, and nothing where it cannot.
    /** @type {unknown[]} */
    const failures = [];
    if (this.timeline) await this.timeline.cover().catch((error) => failures.push(error));
    const { manifest, overview, view } = this;
    const mode =
      view.theme === "dark" || (view.theme === "auto" && this.home.prefersDark()) ? "dark" : "light";
    const theme = manifest.themes[mode];
    for (const [name, colour] of Object.entries(theme))
      this.root.style.setProperty(`--${name}`, Array.isArray(colour) ? colour[3] : colour);
    Object.assign(this.root.style, { colorScheme: mode, fontFamily: manifest.font });
    this.controls.show(view);
    this.timeline?.show(view);
    this.totals.textContent = totalsOf(manifest, view);

    const row = manifest.rollouts.rollout.indexOf(view.rollout);
    const opens = row >= 0 && this.reader.pane.hidden;
    try {
      if (row >= 0 && row !== this.reader.shown?.open.row) await this.patiently(this.reader.opened(row));
      await this.reader.show(row, view, theme);
    } catch (error) {
      failures.push(error);
      this.reader.blank(row);
    }
    await this.branches.show(view).catch((error) => failures.push(error));
    this.hideOtherPairs();
    if (opens) await painted(); // show the text first; the heatmap then narrows beside it
    try {
      await this.drawOverview(view, theme);
    } catch (error) {
      failures.push(error);
      this.drawn = "";
      overview.blank();
    }
    this.hideOtherPairs();
    overview.mark(row, view.token);
    await this.patiently(overview.label()).catch((error) => failures.push(error));
    if (failures.length) throw failures.find((error) => error instanceof Overdue) ?? failures[0];
  }

  /** @param {View} view @param {Theme} theme */
  async drawOverview(view, theme) {
    const { manifest, overview } = this;
    if (manifest.pairs[view.pair]?.mean.length === 0) {
      // Not beside the grid, or Python would work out this pair's loss twice.
      await this.patiently(this.outline(view.pair));
      this.totals.textContent = totalsOf(manifest, view);
    }
    const axis = axisOf(view, manifest);
    this.ordered = orderRows(view, manifest, await this.patiently(this.found(view.search)));
    if (!this.stale) this.home.shown(this); // or these rows would be reported with a later view
    const grid = await this.patiently(this.gridOf(view));
    const wanted = () =>
      JSON.stringify([
        { ...view, rollout: 0, token: 0, step: view.problem < 0 && stepShown(view, manifest) },
        theme.paper,
        overview.zooms,
        overview.room,
      ]);
    if (wanted() !== this.drawn && this.root.isConnected) {
      this.drawn = "";
      const drawing = overview.draw(grid, axis, this.ordered, view, theme);
      const drawn = wanted(); // with the size that it was drawn for, now that the legend has taken its room
      await drawing;
      this.drawn = drawn;
    }
  }

  /** @param {number} by */
  stepRollout(by) {
    const { rollout } = this.manifest.rollouts;
    const { rows } = zoomedRows(this.ordered, this.view);
    const at = rows.indexOf(rollout.indexOf(this.view.rollout));
    const next = rows[at < 0 ? 0 : at + by];
    return next === undefined ? null : this.change({ rollout: rollout[next] });
  }

  close() {
    this.branches.close();
    this.timeline?.close();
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
