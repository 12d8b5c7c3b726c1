// The list of keys, which `?` shows.

import { element } from "./dom.js";
import { sizeWord } from "./view.js";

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
          ["c", "continue from the pinned token"],
          ["h", "type a hint"],
          ["x", "cancel the work in progress"],
        ]
      : []),
    ["+ -", "zoom in and out on positions"],
    ["> <", "zoom in and out on rollouts"],
    ["Shift+arrows", "move the zoom"],
    ["0", "reset the zoom"],
    ["/", "search"],
    ["Enter Shift+Enter", "next and previous hit"],
    ["Tab", "go to a control, or to the text to scroll it"],
    ["Esc", "leave a field, or close the rollout"],
  ];
  const lines = keys.flatMap(([names, action]) => [
    element("dt", "", ...names.split(" ").map((name) => element("kbd", "", name))),
    element("dd", "", action),
  ]);
  return Object.assign(element("dl", "tw-keys", ...lines), { hidden: true });
}
