// Where the explorer gets its data: from the file itself, or from Python, which a server or a widget reaches.

import { binValues } from "./bins.js";
import { wholeText } from "./values.js";
import { fromBase64, unpack } from "./wire.js";

/** @param {string} name @returns {Promise<any>} */
export function readBlock(name) {
  return unpack(fromBase64(document.getElementById(`tw-${name}`)?.textContent ?? ""));
}

/** @param {Manifest} manifest @returns {Source} */
export function fileSource(manifest) {
  /** Each row's block and its place there, once the browser has read the whole file. */
  const places = parsed().then(() => {
    if (!document.getElementById("tw-end"))
      throw new Error("This file is incomplete. Copy or download it again.");
    const blocks = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("script[data-rollouts]")]);
    return blocks.flatMap((element, block) =>
      Array.from({ length: Number(element.dataset.rollouts) }, (_, index) => ({ block, index })),
    );
  });
  places.catch(() => {}); // whoever needs the tokens reports it
  const tokenBlock = cached(Infinity, async (block) =>
    splitBlock(await readBlock(`tokens-${block}`), manifest.signal),
  );
  const detailBlock = cached(8, (block) => readBlock(`details-${block}`));
  const tokens = async (/** @type {number} */ row) => {
    const { block, index } = (await places)[row];
    return (await tokenBlock(block))[index];
  };
  const everything = cached(1, async () => {
    const all = [];
    for (let row = 0; row < manifest.rollouts.length.length; row++) all.push(await tokens(row));
    return all;
  });
  const lowerTexts = cached(1, async () =>
    (await everything(0)).map((rollout) => wholeText(rollout).toLowerCase()),
  );
  return {
    tokens,
    outline: async (pair) => manifest.pairs[pair],
    branches: (row) => readBlock(`branches-${row}`),
    grid: async (question) => binValues(await everything(0), question, manifest.segments),
    async details(row) {
      const { block, index } = (await places)[row];
      return (await detailBlock(block))[index];
    },
    thumbnail: (_, digest) => places.then(() => readBlock(`image-${digest}`)),
    async alternatives(row) {
      await places;
      if (document.getElementById("tw-no-alternatives")) return "left out";
      return document.getElementById(`tw-alternatives-${row}`) && readBlock(`alternatives-${row}`);
    },
    search: async (text) =>
      (await lowerTexts(0)).flatMap((whole, row) => (whole.includes(text.toLowerCase()) ? [row] : [])),
  };
}

/** @param {Manifest} manifest @param {(question: object) => Promise<BlobPart>} send @returns {Source} */
export function remoteSource(manifest, send) {
  const numbers = manifest.rollouts.rollout;
  /** Of a run with steps the page holds a part, so a question names the rollouts that its rows count. @param {any} question */
  const addressed = (question) => {
    if (!manifest.timeline) return question;
    if ("row" in question)
      return { rollouts: rangesIn([numbers[question.row]]), question: { ...question, row: 0 } };
    return ["grid", "outline", "search"].includes(question.type)
      ? { rollouts: rangesIn(numbers), question }
      : question;
  };
  const ask = async (/** @type {object} */ question) => unpack(await send(addressed(question)));
  return {
    ask,
    renewed: () => remoteSource(manifest, send),
    branches: (row) => ask({ type: "branches", row }),
    grid: ask,
    outline: (pair) => ask({ type: "outline", pair }),
    tokens: cached(
      128,
      async (row) => splitBlock(await ask({ type: "rollout", row, part: "tokens" }), manifest.signal)[0],
    ),
    details: (row) => ask({ type: "rollout", row, part: "details" }),
    thumbnail: (row, digest) => ask({ type: "thumbnail", row, digest }),
    alternatives: (row) => ask({ type: "rollout", row, part: "alternatives" }),
    search: (text) => ask({ type: "search", text }),
  };
}

/** The first and the last of each stretch that counts up by one. @param {number[]} numbers */
function rangesIn(numbers) {
  /** @type {number[][]} */
  const ranges = [];
  for (const number of numbers) {
    const last = ranges.at(-1);
    if (last?.[1] === number - 1) last[1] = number;
    else ranges.push([number, number]);
  }
  return ranges;
}

/**
 * Remembers the `size` results used last, but no failure.
 * @template K, T @param {number} size @param {(key: K) => Promise<T>} make
 */
export function cached(size, make) {
  /** @type {Map<K, Promise<T>>} */
  const results = new Map();
  const get = (/** @type {K} */ key) => {
    const result = results.get(key) ?? make(key);
    if (!results.delete(key)) result.catch(() => results.delete(key));
    results.set(key, result);
    if (results.size > size) results.delete(/** @type {K} */ (results.keys().next().value));
    return result;
  };
  return Object.assign(get, { forget: () => results.clear() });
}

function parsed() {
  return new Promise((resolve) => {
    if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", resolve);
    else resolve(null);
  });
}

/** @param {Block} block @param {Signal} signal @returns {Tokens[]} */
function splitBlock(block, signal) {
  let end = 0;
  return block.lengths.map((length, index) => {
    const start = end;
    end += length;
    return {
      length,
      signal,
      plainText: block.plainTexts[index],
      studentIsFinite: block.studentIsFinite,
      pieceIds: block.pieceIds,
      pieceTexts: block.pieceTexts,
      piece: block.piece.subarray(start, end),
      segment: block.segment.subarray(start, end),
      student: block.student.subarray(start, end),
      over: block.over.map((values) => values.subarray(start, end)),
      inner: block.inner.map((flags) => flags && flags.subarray(start, end)),
      optional: Object.fromEntries(
        Object.entries(block.optional).map(([name, values]) => [name, values.subarray(start, end)]),
      ),
    };
  });
}
