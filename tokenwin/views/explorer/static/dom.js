// Building elements and wording numbers. Text only ever becomes a text node, so a run cannot inject markup.

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {string} className @param {(Node | string | null | false)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

/** An SVG element. @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {string} label @param {string} hint @param {() => void} action */
export function button(label, hint, action) {
  const made = element("button", "", label);
  made.title = hint;
  made.setAttribute("aria-label", hint);
  made.addEventListener("click", action);
  return made;
}

/** Control characters as their pictures, and marks that would reorder a line as escapes. @param {string} text */
export function visible(text) {
  return text.replace(/[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    const code = character.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** A token on one line, with its white space to be seen. @param {string} text */
export function escaped(text) {
  return visible(text).replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll(" ", "·");
}

const NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 8 });

/** @param {number} value */
export function number(value) {
  return NUMBERS.format(value).replace("-", "−");
}

/** @param {number} value @param {boolean} signed */
export function decimals(value, signed = false, places = 3) {
  if (Number.isNaN(value)) return "unscored";
  const size = Number.isFinite(value) ? Math.abs(value).toFixed(places) : "∞";
  return (Number(size) === 0 ? "" : value < 0 ? "−" : signed ? "+" : "") + size;
}

/** For a value of any size. All the digits before the point stay. @param {number} value */
export function significant(value, digits = 3) {
  if (!Number.isFinite(value)) return decimals(value);
  const [size, rounded] = [Math.abs(value), Number(value.toPrecision(digits))];
  if (size && (size < 1e-3 || size >= 1e6))
    return rounded.toExponential().replace("+", "").replaceAll("-", "−");
  return number((size < 10 ** digits ? rounded : Math.round(value)) + 0);
}

/** @param {number} n @param {string} noun */
export function count(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** A box that follows the pointer and stays inside `root`. @param {HTMLElement} root */
export function tooltipIn(root) {
  const box = root.appendChild(element("div", "tw-tooltip"));
  box.hidden = true;
  return {
    /** @param {{clientX: number, clientY: number}} pointer @param {Node[]} content */
    show(pointer, content) {
      box.replaceChildren(...content);
      box.hidden = false;
      const frame = root.getBoundingClientRect();
      const [x, y] = [pointer.clientX - frame.left, pointer.clientY - frame.top];
      box.style.left = `${Math.max(4, Math.min(x + 14, frame.width - box.offsetWidth - 4))}px`;
      box.style.top = `${y + 20 + box.offsetHeight > frame.height ? Math.max(4, y - box.offsetHeight - 14) : y + 20}px`;
    },
    hide() {
      box.hidden = true;
    },
  };
}
