// A run's training steps: choosing a step or a problem, and following a run that is still being written.

import { describeArrivals } from "./arrivals.js";
import { button, count, element, number, visible } from "./dom.js";
import { Multiples, nearest, stepsPerPoint } from "./multiples.js";
import { LATEST, NO_STEP, stepOfRow, stepShown } from "./rows.js";
import { cached } from "./sources.js";
import { pairName } from "./view.js";

const [POLL_MS, RETRY_MS, SILENCE_MS] = [1000, 4000, 10000];
const REST = 4; // times as long as taking in news took, so that a large run leaves the page usable

export class Timeline {
  /** @param {import("./app.js").App} app */
  constructor(app) {
    this.app = app;
    /** @type {Map<number, Step>} */
    this.known = new Map();
    /** In order, without NO_STEP. @type {Step[]} */
    this.steps = [];
    /** @type {Curve[]} */
    this.curves = [];
    this.serial = 0; // these three are as in the latest news
    this.version = 0;
    this.pending = 0;
    /** @type {Mark[]} */
    this.marks = this.told.marks ?? [];
    this.searched = 0; // the version that those are of
    this.searching = false;
    this.timer = 0;
    this.closed = false;
    this.drawn = "";
    this.arrived = ""; // what last did, and when
    this.trouble = "";
    /** The rollouts that Python has said are out of date. @type {Shown | undefined} */
    this.outdated = undefined;
    this.fetched = cached(1, async (/** @type {string} */ key) => app.source.ask?.(JSON.parse(key)[0]));

    this.multiples = new Multiples((step) => this.choose(step));
    this.field = Object.assign(element("input"), { type: "number", name: "step", min: "0" });
    this.field.addEventListener("change", () => this.typed());
    this.field.addEventListener("blur", () => this.show(app.view));
    this.latest = button("Latest", "Show the latest step (l)", () => this.keys.l());
    this.stepless = button("", "Show the rollouts that have no step", () =>
      app.change({ step: NO_STEP, problem: -1, rollout: -1 }),
    );
    this.caption = element("span", "tw-muted tw-caption");
    this.leave = button("Back to the step", "Show this step's rollouts again (f)", () => this.keys.f());
    this.across = button("Across steps", "Follow this problem through training (f)", () => this.keys.f());
    this.fold = button("Curves", "Show or hide the curves", () => {
      this.fold.ariaPressed = String(this.fold.ariaPressed !== "true");
      this.show(app.view);
    });
    this.fold.ariaPressed = "true";
    this.chooser = element(
      "span",
      "tw-chooser",
      element("label", "", element("b", "", "Step "), this.field),
      button("‹", "Previous step (,)", () => this.move(-1)),
      button("›", "Next step (.)", () => this.move(1)),
      this.latest,
      this.stepless,
      this.leave,
      this.fold,
    );
    this.breakdowns = element("div", "tw-breakdowns");
    this.status = Object.assign(element("span", "tw-following"), { role: "status", hidden: true });
    this.pane = element(
      "div",
      "tw-steps",
      element("div", "tw-bar", this.chooser, this.caption, this.status),
      this.multiples.box,
      this.breakdowns,
    );
    app.reader.buttons.prepend(this.across);
    this.keys = {
      ",": () => this.move(-1),
      ".": () => this.move(1),
      l: () => app.change({ step: LATEST, problem: -1, rollout: -1 }),
      f: () => this.toggleProblem(),
    };
    if (this.told.news) this.take(this.told.news);
    if (this.told.following) this.say("Following.", "well");
  }

  get told() {
    return /** @type {NonNullable<Manifest["timeline"]>} */ (this.app.manifest.timeline);
  }

  /** The steps whose rollouts can be had: of a long log, a file holds only some. */
  get available() {
    const held = this.told.news && new Set(this.app.manifest.rollouts.step);
    return this.steps.map(({ step }) => step).filter((step) => !held || held.has(step));
  }

  /** @param {number} wanted */
  choose(wanted) {
    const steps = this.available;
    if (steps.length) this.app.change({ step: nearest(steps, wanted), problem: -1, rollout: -1 });
  }

  /** @param {number} by */
  move(by) {
    const { view, manifest } = this.app;
    const from = view.step >= 0 ? view.step : stepShown(view, manifest);
    const next = (by > 0 ? this.available : this.available.reverse()).find((step) => by * (step - from) > 0);
    if (next !== undefined) this.choose(next);
  }

  /** The field's own arrows go by 1, which seldom is a step. */
  typed() {
    const by = this.field.valueAsNumber - stepShown(this.app.view, this.app.manifest);
    if (Math.abs(by) === 1) this.move(by);
    else if (!Number.isNaN(by)) this.choose(this.field.valueAsNumber);
  }

  toggleProblem() {
    const { view, manifest } = this.app;
    const problem = manifest.rollouts.problem[manifest.rollouts.rollout.indexOf(view.rollout)];
    this.app.change({ problem: view.problem >= 0 ? -1 : (problem ?? -1) });
  }

  /** An open rollout decides the step, and so keeps a new one from taking its place. @param {View} view */
  pinned(view) {
    const { manifest } = this.app;
    const row = manifest.rollouts.rollout.indexOf(view.rollout);
    if (row < 0) return view;
    const problem = view.problem === manifest.rollouts.problem[row] ? view.problem : -1;
    return { ...view, step: stepOfRow(manifest, row), problem };
  }

  /** Whether the page holds the rollouts of `view`, as they are now. @param {View} view */
  holds({ step, problem, rollout }) {
    const { shown } = this.told;
    if (!shown) return true;
    if (shown === this.outdated || shown.problem !== problem) return false;
    if (rollout >= 0) return this.app.manifest.rollouts.rollout.includes(rollout);
    if (problem >= 0) return true;
    if (step !== LATEST) return step === shown.step;
    return shown.version > this.version || shown.step === (this.steps.at(-1)?.step ?? NO_STEP);
  }

  /** @param {View} view */
  questionFor({ step, problem, rollout }) {
    return { type: "opening", step, problem, rollout };
  }

  /** Fetch the rollouts of the view if they are not here, and let go of what the run no longer has. */
  async cover() {
    const { app } = this;
    while (!this.holds(app.view)) {
      const asked = this.questionFor(app.view);
      const opening = await app.patiently(this.fetched(JSON.stringify([asked, this.version])));
      this.fetched.forget();
      if (JSON.stringify(asked) !== JSON.stringify(this.questionFor(app.view))) continue;
      app.reopen(opening);
      const shown = /** @type {Shown} */ (this.told.shown);
      const open = app.manifest.rollouts.rollout.includes(asked.rollout);
      const step = asked.step === shown.step ? asked.step : LATEST;
      const closed = open ? {} : { rollout: -1, token: -1 };
      app.view = this.pinned({ ...app.view, step, problem: shown.problem, ...closed });
      return;
    }
  }

  /** @param {View} view */
  show(view) {
    const { manifest } = this.app;
    const [step, problem] = [stepShown(view, manifest), this.told.shown?.problem ?? view.problem];
    const pairs = [manifest.pairs[view.pair], manifest.pairs[view.versus]];
    const wanted = JSON.stringify([
      this.serial,
      this.marks,
      ...pairs.map((pair) => pair && [pair.teacher, pair.context]),
    ]);
    const marks = this.marks.filter(
      ({ step, teacher, context }) =>
        this.known.has(step) &&
        (teacher === null || (teacher === pairs[0]?.teacher && context === pairs[0].context)),
    );
    if (wanted !== this.drawn) this.multiples.draw(this.steps, this.curves, pairs[0], pairs[1], marks);
    this.list(marks);
    this.drawn = wanted;
    const marked = problem >= 0 && view.step >= 0 ? view.step : step;
    this.multiples.mark(marked);
    const stepped = this.steps.length > 0 || step >= 0;
    this.chooser.hidden = !stepped;
    this.multiples.box.hidden = !stepped || this.fold.ariaPressed !== "true";
    this.across.hidden = !stepped || problem >= 0;
    this.leave.hidden = problem < 0;
    if (this.field !== document.activeElement) this.field.value = marked >= 0 ? String(marked) : "";
    this.latest.ariaPressed = String(view.step === LATEST && problem < 0);
    const stepless = this.known.get(NO_STEP)?.rollouts ?? 0;
    this.stepless.hidden = !stepless;
    this.stepless.textContent = `${number(stepless)} without a step`;
    this.stepless.ariaPressed = String(step === NO_STEP && problem < 0);
    this.caption.textContent = stepped ? this.describe(view, problem) : "";
  }

  /** A button for each breakdown. One that is there already stays, with the focus. @param {Mark[]} marks */
  list(marks) {
    const labels = marks.map(({ says, step }) => `${says} near step ${number(step)}`);
    const listed = () => /** @type {HTMLElement[]} */ ([...this.breakdowns.children]);
    if (String(labels) !== String(listed().map((made) => made.textContent)))
      this.breakdowns.replaceChildren(
        ...marks.map(({ step }, i) => button(labels[i], labels[i], () => this.choose(step))),
      );
    listed().forEach((made, i) => (made.title = visible(marks[i].text)));
  }

  /** Beside the polling, which must not wait for a search through every step. */
  async seekBreakdowns() {
    if (this.searching || this.searched === this.version || this.pending || this.steps.length < 2) return;
    const { version } = this;
    this.searching = true;
    const found = await this.app.source.ask?.({ type: "breakdowns" }).catch(() => null); // the polling says why
    this.searching = false;
    if (!found || this.closed) return;
    this.marks = found.marks;
    if (found.current) this.searched = version;
    this.show(this.app.view);
  }

  /** @param {View} view @param {number} problem */
  describe(view, problem) {
    const { manifest } = this.app;
    const { rollouts } = manifest;
    const own = new Set(rollouts.step.filter((_, row) => rollouts.problem[row] === problem));
    const [all, held, stride] = [this.steps.length, this.available.length, this.told.shown?.stride ?? 1];
    return [
      problem >= 0 && `Problem ${problem} at ${count(own.size, "step")}`,
      stride > 1 && `showing one in ${stride} of the steps that have this problem`,
      problem < 0 && all > 0 && `${count(all, "step")}, with 95% intervals`,
      stepsPerPoint(all) > 1 && `each point is the mean of ${stepsPerPoint(all)} steps`,
      held < all &&
        `this file holds the rollouts of ${count(held, "step")}; tokenwin plot --serve opens them all`,
      view.versus >= 0 && `dashed: ${visible(pairName(manifest, view.versus))}`,
      this.pending
        ? `computing ${count(this.pending, "step")}…`
        : problem < 0 && all > 0 && "click a curve to open a step",
    ]
      .filter(Boolean)
      .join(" · ");
  }

  /** Ask for what is new, and go on doing so while the run is followed or its curves are incomplete. */
  async poll() {
    const { app } = this;
    const { shown, following } = this.told;
    if (!shown || this.closed) return;
    let wait = RETRY_MS;
    const silence = setTimeout(() => this.say(app.home.waiting, "lost"), SILENCE_MS);
    try {
      /** @type {News} */
      const news = await app.source.ask?.({ type: "news", since: this.serial, shown });
      clearTimeout(silence);
      if (this.closed) return;
      const began = performance.now();
      const arrived =
        this.version && this.version !== news.version ? describeArrivals(news.steps, this.known) : "";
      if (arrived) this.arrived = `${arrived} at ${new Date().toLocaleTimeString()}.`;
      if (news.changed) this.outdated = shown;
      this.take(news);
      if (news.trouble || arrived) this.trouble = news.trouble ?? "";
      const said = [following && "Following.", this.arrived, this.trouble].filter(Boolean).join(" ");
      this.say(said, this.trouble ? "lost" : "well");
      if (this.holds(app.view)) this.show(app.view);
      else await app.change({});
      this.seekBreakdowns();
      if (!following && !news.pending) return;
      wait = news.pending ? 0 : Math.max(POLL_MS, REST * (performance.now() - began));
    } catch (error) {
      clearTimeout(silence);
      const why = error instanceof Error ? error.message : error;
      this.say(`${following ? "Not following" : "The curves are incomplete"}. ${why}`, "lost");
    }
    this.timer = setTimeout(() => this.poll(), wait);
  }

  /** @param {News} news */
  take(news) {
    [this.serial, this.version, this.pending] = [news.serial, news.version, news.pending];
    this.curves = news.curves;
    for (const step of news.steps)
      if (step.rollouts) this.known.set(step.step, step);
      else this.known.delete(step.step);
    if (news.steps.length)
      this.steps = [...this.known.values()].filter(({ step }) => step >= 0).sort((a, b) => a.step - b.step);
  }

  /** @param {string} words @param {"well" | "lost"} state */
  say(words, state) {
    if (this.status.textContent !== visible(words)) this.status.textContent = visible(words);
    this.status.hidden = !words;
    this.status.dataset.state = state;
  }

  close() {
    this.closed = true;
    clearTimeout(this.timer);
  }
}
