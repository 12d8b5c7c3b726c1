// The explorer as a whole page, from a file or a server. The view lives in the URL.

import { App } from "./app.js";
import { press } from "./keys.js";
import { fileSource, readBlock, remoteSource } from "./sources.js";
import { fromHash, toHash } from "./view.js";

/** The running explorer, for the browser's console and for tests. @type {{app?: App, source?: Source}} */
export const running = {};

/** @param {boolean} served */
export async function start(served) {
  /** @type {Opening} */
  const opening = await readBlock("opening");
  const { manifest } = opening;
  const source = served ? remoteSource(manifest, askServer) : fileSource(manifest);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const root = /** @type {HTMLElement} */ (document.getElementById("tokenwin"));
  const app = new App(root, opening, source, fromHash(location.hash, manifest), {
    shown: keepInUrl,
    prefersDark: () => dark.matches,
    waiting: served
      ? "Still waiting for the server, which may be busy or suspended. You can go on reading what has already loaded."
      : "Still reading the file.",
  });
  Object.assign(running, { app, source });
  document.addEventListener("keydown", (event) => {
    // Below a report, the keys are the explorer's only once it is what is being read.
    const share = root.contains(document.activeElement) ? 0.9 : 0.5;
    if (root.getBoundingClientRect().top < share * innerHeight) press(app, event);
  });
  // A link to a view leads past the report. After a reload, the browser knows better where to be.
  const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  if (location.hash && arrival?.type === "navigate" && top === self) root.scrollIntoView();
  addEventListener("hashchange", () => app.change(fromHash(location.hash, manifest)));
  dark.addEventListener("change", () => app.change({}));
  await app.change({});
  // Once the first picture is up, unpack the tokens, so that no later change waits for them.
  await new Promise((resolve) => setTimeout(resolve, 50));
  try {
    if (!served) await source.grid(opening.question).then(() => app.prepare());
    root.dataset.loaded = "true";
  } catch (error) {
    app.fail(error);
  }
}

/** @param {App} app */
function keepInUrl(app) {
  const hash = toHash(app.view, app.manifest);
  if (hash === location.hash.slice(1)) return;
  // Back undoes a zoom, or the opening of the reader. An entry for every token would bury those.
  const stepOf = (/** @type {View} */ view) =>
    [view.to - view.from, view.bottom - view.top, view.rollout < 0, view.problem].join();
  const isStep = stepOf(app.view) !== stepOf(fromHash(location.hash, app.manifest));
  try {
    history[isStep ? "pushState" : "replaceState"](null, "", `#${hash}`);
  } catch {
    // A sandboxed frame, such as Jupyter's HTML viewer, has no URL of its own to write to.
  }
}

/** @param {object} question */
async function askServer(question) {
  const reply = await fetch(`ask${location.search}`, {
    method: "POST",
    body: JSON.stringify(question),
  }).catch(() => null);
  if (reply?.status === 400) throw new Error(await reply.text());
  const answer = reply?.ok && (await reply.arrayBuffer().catch(() => null));
  if (!answer)
    throw new Error(
      "The server no longer answers. Start `tokenwin plot --serve` again, and open its new address.",
    );
  return answer;
}
