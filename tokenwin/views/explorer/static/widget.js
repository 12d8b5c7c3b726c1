// The explorer as a notebook widget. The kernel keeps the view, so a reload or a second view starts from it.

import { App } from "./app.js";
import { axisOf } from "./bins.js";
import { element } from "./dom.js";
import { Kernel, STOPPED } from "./kernel.js";
import { press } from "./keys.js";
import { zoomedRows } from "./rows.js";
import { remoteSource } from "./sources.js";
import { defaultView, namesOf, pairsIn, withSamePairs } from "./view.js";
import { unpack } from "./wire.js";

const WAITING =
  "Still waiting for the kernel, which may be busy. The explorer will catch up when it answers.";

/** @param {{model: any, el: HTMLElement, channel: any}} context from loader.js, with the model that gets the answers */
export async function render({ model, el, channel }) {
  const kernel = new Kernel(model, channel);
  const slow = setTimeout(() => (el.textContent = WAITING), 2000);
  try {
    const [first, kept] = [model.get("_opening"), model.get("_selected")];
    const opening = await (first && !kept ? unpack(first) : openingFor(kept?.view ?? {}, kernel));
    const close = show(model, el, kernel, opening);
    // A reload fetches the state of every widget that the kernel ever made, so that state must stay small.
    if (first) save(model, kernel, "_opening", null);
    if (channel.get("code")) save(channel, kernel, "code", null);
    return () => (close(), kernel.close());
  } catch (error) {
    el.textContent = error instanceof Error ? error.message : String(error);
    return () => kernel.close();
  } finally {
    clearTimeout(slow);
  }
}

/** Returns a function that closes it. @param {any} model @param {HTMLElement} el @param {Kernel} kernel @param {Opening} opening */
function show(model, el, kernel, opening) {
  const root = element("div");
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes j and k for itself
  el.replaceChildren(root, element("style", "", `.${model.get("_picture_class")} { display: none; }`));
  const { manifest } = opening;

  // The view that the kernel is known to have. Only a change from it is sent, so drawing again overwrites nothing.
  let known = JSON.stringify(defaultView(manifest));
  const app = new App(root, opening, remoteSource(manifest, kernel.ask), defaultView(manifest), {
    waiting: WAITING,
    prefersDark: () =>
      document.body.dataset.jpThemeLight === "false" || document.body.classList.contains("vscode-dark"),
    shown() {
      if (JSON.stringify(app.view) === known) return;
      known = JSON.stringify(app.view);
      save(model, kernel, "_selected", selectionOf(app));
    },
  });
  const adopt = (/** @type {Selected} */ { view, names }) => {
    app.offer(view.metric);
    app.change(withSamePairs(view, names, manifest));
    known = JSON.stringify(app.view);
  };
  const followOtherView = async () => {
    /** @type {Selected} */
    const selected = model.get("_selected");
    if (JSON.stringify(selected.view) === known) return;
    if (String(selected.names) !== String(namesOf(manifest))) {
      // It has scored a hint.
      const renewed = await openingFor(selected.view, kernel).catch((error) => app.report(error));
      await app.rendering;
      if (!renewed || selected !== model.get("_selected")) return;
      app.reopen(renewed);
    }
    adopt(selected);
  };
  model.on("change:_selected", followOtherView);
  if (model.get("_selected")) adopt(model.get("_selected"));
  else app.change({});
  kernel.onStop = () => app.fail(new Error(STOPPED));
  if (kernel.stopped) kernel.onStop();

  root.addEventListener("keydown", (event) => press(app, event));
  root.addEventListener(
    "click",
    () => root.contains(document.activeElement) || root.focus({ preventScroll: true }),
  );
  const themes = new MutationObserver(() => app.change({}));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  return () => {
    themes.disconnect();
    model.off("change:_selected", followOtherView);
    app.close();
    el.replaceChildren();
  };
}

/** @param {Partial<View>} view @param {Kernel} kernel @returns {Promise<Opening>} */
async function openingFor({ step, problem, rollout }, kernel) {
  return unpack(await kernel.ask({ type: "opening", step, problem, rollout }));
}

/** @param {any} model @param {Kernel} kernel @param {string} name @param {unknown} value */
function save(model, kernel, name, value) {
  if (kernel.stopped) return;
  model.set(name, value);
  model.save_changes();
}

/** @param {App} app @returns {Selected} */
function selectionOf({ view, manifest, ordered }) {
  const open = manifest.rollouts.rollout.indexOf(view.rollout);
  const rows = open >= 0 ? [open] : zoomedRows(ordered, view).rows;
  return {
    rollouts: rows.map((row) => manifest.rollouts.rollout[row]),
    axis: open >= 0 ? null : axisOf(view, manifest),
    pairs: pairsIn(view, manifest).map((i) => [manifest.pairs[i].teacher, manifest.pairs[i].context]),
    segment: view.segment === "all" ? null : view.segment,
    tie: view.tie,
    view,
    names: namesOf(manifest),
  };
}
