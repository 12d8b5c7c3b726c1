import assert from "node:assert/strict";
import { test } from "node:test";
import { cached, remoteSource } from "../../tokenwin/views/explorer/static/sources.js";
import { manifestOf } from "./examples.js";

test("a cache keeps what was used last, and no failure", async () => {
  const made = [];
  const get = cached(2, async (key) => {
    made.push(key);
    if (key === "!") throw new Error("no");
  });
  for (const key of "abacab!!") await get(key).catch(() => {});
  assert.equal(made.join(""), "abcb!!");
});

test("of a run with steps, a question names the rollouts that the page holds", async () => {
  const manifest = manifestOf([1, 1, 1, 1], { rollouts: { rollout: [4, 5, 6, 9] }, timeline: {} });
  const asked = [];
  const source = remoteSource(manifest, (question) => (asked.push(question), new Promise(() => {})));
  source.search("x");
  source.details(3);
  assert.deepEqual(asked, [
    {
      rollouts: [
        [4, 6],
        [9, 9],
      ],
      question: { type: "search", text: "x" },
    },
    { rollouts: [[9, 9]], question: { type: "rollout", row: 0, part: "details" } },
  ]);
});
