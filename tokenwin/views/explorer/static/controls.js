// The bar of controls. Each is named after the field of the view that it sets.

import { element, number } from "./dom.js";
import { isSigned } from "./values.js";
import { RANGES, choicesOf, isValid, pairName } from "./view.js";

/** @typedef {[name: keyof View, label: string, hint: string, shown?: (view: View, manifest: Manifest) => boolean]} Control */

/** @type {Control[][]} */
const GROUPS = [
  [
    ["pair", "Teacher / context", "The teacher and context whose log-probs are compared with the student's"],
    [
      "versus",
      "Compare with",
      "A second teacher or context to show beside the first",
      (_, manifest) => manifest.pairs.length > 1,
    ],
    [
      "compare",
      "Showing",
      "Show both in the text, or colour everything by the first minus the second",
      (view) => view.versus >= 0 && isSigned(view.metric),
    ],
  ],
  [
    ["metric", "Colour by", ""],
    [
      "stat",
      "A bin shows",
      "What a cell of several tokens shows. A mean can hide a spike, and the most extreme token cannot",
    ],
    [
      "tie",
      "Tie",
      "A delta within this many nats of 0 counts as a tie, and gets no colour",
      (view) => ["delta", "push", "winner"].includes(view.metric),
    ],
    ["scale", "Scale", "The value that gets the strongest colour. Leave it empty to have one chosen for you"],
  ],
  [
    [
      "window",
      "Positions",
      "Show all tokens, or only the first or last k of each rollout, with a cell for each token",
    ],
    ["k", "k", "How many tokens of each rollout to show", (view) => view.window !== "all"],
    [
      "align",
      "Aligned",
      "Stretch the rollouts to the same width, or line up their first or their last tokens",
      (view) => view.window === "all",
    ],
    ["bins", "Bins", "The number of columns in the heatmap", (view) => view.window === "all"],
    [
      "segment",
      "Segment",
      "Count only the tokens in this part of each response, such as its thinking or its final answer",
    ],
  ],
  [
    ["sort", "Sort by", "The order of the rollouts"],
    [
      "group",
      "By problem",
      "Put the rollouts of the same problem next to each other",
      (_, manifest) => manifest.rollouts.sample.some(Boolean),
    ],
    ["reward", "Reward", ""],
    ["finish", "Finish", "Keep the rollouts that stopped by themselves, or those cut off at the token limit"],
    [
      "misaligned",
      "Misaligned too",
      "Also colour the rollouts whose teacher log-probs seem to belong to neighbouring tokens",
      (_, manifest) => manifest.rollouts.misaligned.includes(true),
    ],
  ],
];

/** The hints that depend on the loss and the control. @param {Signal} signal @returns {Record<string, string>} */
function hintsFor({ control, loss, scale, word }) {
  const base = control ? `the same teacher's under the context ${control}` : "the student's";
  const push = `Push is the negative gradient of the ${loss?.name} loss on the token's logit${control ? `, minus the push under ${control}` : ""}. `;
  return {
    ...(control && {
      pair: `The teacher and context whose log-probs are compared with the same teacher's under ${control}`,
    }),
    metric: `${loss ? push : ""}Delta is the teacher's log-prob minus ${base}`,
    sort: `The order of the rollouts. "Most lowered" and "most raised" use the mean ${word} of the whole rollout`,
    ...(loss && {
      tie: `A delta within this many nats of 0 counts as a tie, and so does a push within ${number(scale)} times this`,
    }),
  };
}

export class Controls {
  /** @param {Manifest} manifest @param {Change} change */
  constructor(manifest, change) {
    this.manifest = manifest;
    this.change = change;
    /** @type {Map<keyof View, HTMLInputElement | HTMLSelectElement>} */
    this.inputs = new Map();
    /** Each menu's choices, as JSON. @type {Map<string, string>} */
    this.offered = new Map();
    const hints = hintsFor(manifest.signal);
    const labelled = (/** @type {Control} */ [name, label, hint]) =>
      element("label", "", element("span", "", label), this.input(name, hints[name] ?? hint));
    this.bar = element(
      "div",
      "tw-controls",
      ...GROUPS.map((group) => element("div", "tw-group", ...group.map(labelled))),
    );
    this.search = this.input(
      "search",
      "Keep the rollouts that contain this text. Press Enter to go to the next match.",
    );
    this.theme = this.input("theme", "Theme");
    this.refresh();
  }

  /** Offer what the manifest now has. The controls themselves stay, so one that is in use keeps the focus. */
  refresh() {
    const { manifest } = this;
    for (const [name, choices] of Object.entries(choicesOf(manifest))) {
      const menu = /** @type {HTMLSelectElement} */ (this.inputs.get(/** @type {keyof View} */ (name)));
      const offered = JSON.stringify(choices);
      if (this.offered.get(name) === offered) continue;
      this.offered.set(name, offered);
      menu.replaceChildren(...choices.map(([value, label]) => new Option(label, String(value))));
      if (["pair", "versus"].includes(name))
        for (const option of menu.options)
          if (Number(option.value) in manifest.pairs) option.title = pairName(manifest, Number(option.value));
    }
    this.inputs.get("reward")?.setAttribute("title", `Keep only these rollouts. ${manifest.grades.hint}.`);
  }

  /** @param {View} view */
  show(view) {
    for (const [name, input] of this.inputs) {
      if (input instanceof HTMLInputElement && input.type === "checkbox") input.checked = Boolean(view[name]);
      else if (input instanceof HTMLSelectElement || input !== document.activeElement) {
        input.value = name === "scale" && !view.scale ? "" : String(view[name]);
        input.removeAttribute("aria-invalid");
      }
    }
    for (const [name, , , shown] of GROUPS.flat()) {
      const label = this.inputs.get(name)?.parentElement;
      if (label && shown) label.hidden = !shown(view, this.manifest);
    }
  }

  /** @param {keyof View} name @param {string} hint */
  input(name, hint) {
    const input = name in choicesOf(this.manifest) ? element("select") : field(name);
    Object.assign(input, { name, title: hint });
    if (name === "search" || name === "theme") input.setAttribute("aria-label", name);
    input.addEventListener("input", () => {
      const value =
        input instanceof HTMLSelectElement
          ? choicesOf(this.manifest)[name][input.selectedIndex][0]
          : input.type === "checkbox"
            ? input.checked
            : input.type === "number"
              ? Number(input.value)
              : input.value;
      const valid = isValid(name, value, this.manifest);
      input.setAttribute("aria-invalid", String(!valid));
      if (valid) this.change({ [name]: value });
      // Or 5000 would stay at the 500 that was typed on the way.
      else if (Number(value) > RANGES[name]?.[1]) this.change({ [name]: RANGES[name][1] });
    });
    input.addEventListener("blur", () => this.change({})); // shows the value in use, not what was half typed
    this.inputs.set(name, input);
    return input;
  }
}

/** @param {keyof View} name */
function field(name) {
  const input = element("input");
  if (name === "search")
    return Object.assign(input, { type: "search", placeholder: "Search the text  ( / )" });
  if (!RANGES[name]) return Object.assign(input, { type: "checkbox" });
  const [least, most, whole] = RANGES[name];
  return Object.assign(input, {
    type: "number",
    min: least,
    max: most,
    step: whole ? "1" : "any",
    placeholder: name === "scale" ? "auto" : "",
  });
}
