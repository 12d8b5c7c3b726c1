// The explorer as a notebook widget. Questions go to the kernel, and what is in view goes back to it.

import { App } from "./app.js";
import { axisOf } from "./bins.js";
import { element } from "./dom.js";
import { zoomedRows } from "./rows.js";
import { remoteSource } from "./sources.js";
import { defaultView } from "./view.js";
import { unpack } from "./wire.js";

/** @param {{model: any, el: HTMLElement, channel: any}} context from loader.js, with the model that gets the answers */
export async function render({ model, el, channel }) {
  /** @type {Opening} */
  const opening = await unpack(model.get("_opening"));
  /** @type {Map<string, {resolve: (bytes: BlobPart) => void, reject: (error: Error) => void}>} */
  const waiting = new Map();
  const receive = (
    /** @type {{id: string, error?: string}} */ { id, error },
    /** @type {BlobPart[]} */ buffers,
  ) => {
    if (error) waiting.get(id)?.reject(new Error(error));
    else waiting.get(id)?.resolve(buffers[0]);
    waiting.delete(id);
  };
  channel.on("msg:custom", receive);
  const source = remoteSource(
    opening.manifest,
    (question) =>
      new Promise((resolve, reject) => {
        const id = String(Math.random()); // every view of the widget hears every answer
        waiting.set(id, { resolve, reject });
        model.send({ id, question, shared: channel !== model });
      }),
  );

  const root = el.appendChild(element("div"));
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes j and k for itself
  // The kernel keeps the view, so that a reload of the tab changes neither it nor the selection.
  const view = { ...defaultView(opening.manifest), ...model.get("_selected").view };
  const app = new App(root, opening, source, view, {
    waiting: "Still waiting for the kernel, which may be busy. If it was restarted, run this cell again.",
    prefersDark: () =>
      document.body.dataset.jpThemeLight === "false" || document.body.classList.contains("vscode-dark"),
    shown(shown) {
      model.set("_selected", selectionOf(shown));
      model.save_changes();
    },
  });
  root.addEventListener("keydown", (event) => app.press(event));
  root.addEventListener(
    "click",
    () => root.contains(document.activeElement) || root.focus({ preventScroll: true }),
  );
  const themes = new MutationObserver(() => app.change({}));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  app.change({});
  return () => {
    themes.disconnect();
    channel.off("msg:custom", receive);
    app.close();
  };
}

/** @param {App} app */
function selectionOf({ view, manifest, ordered }) {
  const open = manifest.rollouts.rollout.indexOf(view.rollout);
  return {
    rollouts: (open >= 0 ? [open] : zoomedRows(ordered, view).rows).map(
      (row) => manifest.rollouts.rollout[row],
    ),
    axis: open >= 0 ? null : axisOf(view, manifest),
    pairs: [view.pair, view.versus],
    segment: view.segment,
    tie: view.tie,
    view,
  };
}
