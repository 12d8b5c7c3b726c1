// The explorer as a notebook widget. Questions go to the kernel, and what is in view goes back to it.

import { App } from "./app.js";
import { axisOf } from "./bins.js";
import { element } from "./dom.js";
import { zoomedRows } from "./rows.js";
import { remoteSource } from "./sources.js";
import { defaultView } from "./view.js";
import { unpack } from "./wire.js";

/** @param {{model: any, el: HTMLElement}} context as anywidget gives it */
export async function render({ model, el }) {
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
  model.on("msg:custom", receive);
  const source = remoteSource(
    opening.manifest,
    (question) =>
      new Promise((resolve, reject) => {
        const id = String(Math.random()); // every view of the widget hears every answer
        waiting.set(id, { resolve, reject });
        model.send({ id, question });
      }),
  );

  const root = el.appendChild(element("div"));
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes j and k for itself
  const app = new App(root, opening, source, defaultView(opening.manifest), {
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
    model.off("msg:custom", receive);
    app.close();
  };
}

/** @param {App} app */
function selectionOf({ view, manifest, ordered }) {
  const open = manifest.rollouts.rollout.indexOf(view.rollout);
  return {
    rows: open >= 0 ? [open] : zoomedRows(ordered, view).rows,
    axis: open >= 0 ? null : axisOf(view, manifest),
    pairs: [view.pair, view.versus],
    segment: view.segment,
    tie: view.tie,
  };
}
