// The keyboard: what each key does, and the list of them that `?` shows.

import { element } from "./dom.js";
import { zoomedRows } from "./rows.js";
import { sizeWord } from "./view.js";
import { NO_ZOOM, zoomAcross, zoomDown } from "./zoom.js";

/** @typedef {import("./app.js").App} App */

/** @param {App} app @param {KeyboardEvent} event */
export function press(app, event) {
  const { target, shiftKey } = event;
  // Some layouts type brackets with AltGr, which counts as Ctrl and Alt.
  if ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph")) return;
  if (target instanceof HTMLTextAreaElement || event.isComposing) return;
  const { search } = app.controls;
  const leave = () => app.root.focus({ preventScroll: true });
  const nextMatch = () => app.view.search && stepMatch(app, shiftKey ? -1 : 1);
  const across = (/** @type {number} */ factor, shift = 0) =>
    app.change(zoomAcross(app.view, app.manifest, factor, shift));
  const down = (/** @type {number} */ factor, shift = 0) =>
    app.change(zoomDown(app.view, app.manifest, app.ordered, factor, shift));
  /** @type {Record<string, () => unknown>} */
  let actions = {
    j: () => app.stepRollout(1),
    k: () => app.stepRollout(-1),
    n: () => app.reader.stepDisagreement(1, app.view),
    p: () => app.reader.stepDisagreement(-1, app.view),
    "]": () => app.reader.stepTurn(1, app.view),
    "[": () => app.reader.stepTurn(-1, app.view),
    ...app.branches.keys,
    ...app.timeline?.keys,
    "+": () => across(0.5),
    "=": () => across(0.5),
    "-": () => across(2),
    ">": () => down(0.5),
    "<": () => down(2),
    0: () => app.change(NO_ZOOM),
    "/": () => (search.focus(), /** @type {HTMLInputElement} */ (search).select()),
    "?": () => app.keys.toggleAttribute("hidden"),
    Escape: () => (app.keys.hidden ? app.change({ rollout: -1 }) : (app.keys.hidden = true)),
  };
  const typing = target instanceof HTMLInputElement && target.type !== "checkbox";
  const inMenu = target instanceof HTMLSelectElement;
  if (typing) {
    actions = { Escape: leave, Enter: () => (leave(), target === search && nextMatch()) };
  } else if (shiftKey) {
    Object.assign(actions, {
      ArrowRight: () => across(1, 0.25),
      ArrowLeft: () => across(1, -0.25),
      ArrowDown: () => down(1, 0.25),
      ArrowUp: () => down(1, -0.25),
    });
  } else if (!inMenu || app.view.rollout >= 0) {
    Object.assign(actions, {
      ArrowRight: () => app.reader.stepToken(1, app.view),
      ArrowLeft: () => app.reader.stepToken(-1, app.view),
    });
  }
  if (target instanceof Element && !target.closest("a, button, summary, select")) actions.Enter ??= nextMatch;
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  if (inMenu) leave(); // some browsers change a menu whatever is prevented
  app.tooltip.hide();
  actions[event.key]();
}

/** The next match, in this rollout or the next, and round again. @param {App} app @param {number} by */
async function stepMatch(app, by) {
  await app.rendering;
  if (app.reader.stepMatch(by) || !app.ordered.length) return;
  const { rows } = zoomedRows(app.ordered, app.view);
  await (app.stepRollout(by) ??
    app.change({ rollout: app.manifest.rollouts.rollout[rows.at(by > 0 ? 0 : -1) ?? 0] }));
  app.reader.stepMatch(by);
}

/** @param {Manifest} manifest */
export function keyList(manifest) {
  const keys = [
    ["j k", "next and previous rollout"],
    ["→ ←", "next and previous token"],
    ["n p", `next largest ${sizeWord(manifest)}, and back`],
    ["] [", "next and previous turn"],
    ...(manifest.timeline
      ? [
          [". ,", "next and previous training step"],
          ["l", "the latest step"],
          ["f", "follow the open rollout's problem through the steps, and back"],
        ]
      : []),
    ...(manifest.live || manifest.places.starts.length
      ? [
          ["t T", "next and previous turning point"],
          ["b B", "next and previous token with continuations"],
        ]
      : []),
    ...(manifest.live
      ? [
          ["c", "continue from the selected token"],
          ["h", "type a hint"],
          ["x", "cancel the work in progress"],
        ]
      : []),
    ["+ -", "zoom in and out on positions"],
    ["> <", "zoom in and out on rollouts"],
    ["Shift+arrows", "move the zoomed area"],
    ["0", "reset the zoom"],
    ["/", "search"],
    ["Enter Shift+Enter", "next and previous match of the search"],
    ["Tab", "go to a control, or to the text to scroll it"],
    ["Esc", "leave a field, or close the rollout"],
  ];
  const lines = keys.flatMap(([names, action]) => [
    element("dt", "", ...names.split(" ").map((name) => element("kbd", "", name))),
    element("dd", "", action),
  ]);
  return Object.assign(element("dl", "tw-keys", ...lines), { hidden: true });
}
