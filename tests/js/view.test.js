import assert from "node:assert/strict";
import { test } from "node:test";
import {
  carriedOver,
  changed,
  fromHash,
  scorersIn,
  shortName,
  toHash,
} from "../../tokenwin/views/explorer/static/view.js";
import { SIGNAL, manifestOf, viewOf } from "./examples.js";

const manifest = manifestOf([5, 9]);
const named = (...teachers) =>
  manifestOf([5], { pairs: teachers.map((teacher) => ({ teacher, context: "c" })) });

test("the address holds only what differs from the defaults, and gives it back", () => {
  const view = viewOf(manifest, { pair: 1, group: true, search: "a&b=猫" });
  assert.equal(toHash(viewOf(manifest), manifest), "");
  assert.equal(toHash(view, manifest), "pair=1&group=true&search=a%26b%3D%E7%8C%AB");
  assert.deepEqual(fromHash("#pair=1&group=true&search=a%26b%3D%E7%8C%AB", manifest), view);
});

test("nonsense in the address is passed over", () => {
  const hash = "pair=2&metric=push&bins=2049&k=1.5&tie=-1&token=x&constructor=1&rollout=11";
  assert.deepEqual(fromHash(hash, manifest), viewOf(manifest, { rollout: 11 }));
});

test("a change drops only the zoom, scale or token that it makes meaningless", () => {
  const view = viewOf(manifest, { from: 1, to: 4, top: 1, bottom: 2, scale: 3, token: 2, versus: 1 });
  for (const [changes, follows] of [
    [{ align: "end" }, { from: 0, to: 0 }],
    [{ sort: "reward" }, { top: 0, bottom: 0 }],
    [{ metric: "winner" }, { scale: 0 }],
    [{ rollout: 11 }, { token: -1 }],
    [{ rollout: 11, token: 4 }, {}],
    [{ pair: 1 }, { versus: 0 }],
    [{ theme: "dark" }, {}],
  ])
    assert.deepEqual(changed(view, changes), { ...view, ...changes, ...follows });
});

test("pairs are carried over by name, not by number", () => {
  const old = named("a", "b");
  const pairsIn = (next) => {
    const { pair, versus } = carriedOver(viewOf(old, { pair: 1, versus: 0 }), old, next);
    return [pair, versus];
  };
  assert.deepEqual(pairsIn(named("new", "a", "b")), [2, 1]);
  assert.deepEqual(pairsIn(named("other")), [0, -1]);
});

test("a run's first teacher changes what it is coloured by", () => {
  const old = { ...named(), metrics: ["student_logprob"] };
  assert.equal(carriedOver(viewOf(old), old, named("a")).metric, "delta");
});

test("a long name keeps its context and its end, and stays unlike the others", () => {
  assert.equal(shortName(named("organisation/model-step-100"), 0, 16), "org…step-100 / c");
  const alike = named("org-one/model-step-100", "org-two/model-step-100");
  assert.deepEqual(
    [0, 1].map((i) => shortName(alike, i, 16)),
    ["1. org…step-100 / c", "2. org…step-100 / c"],
  );
});

test("the scorers in view are the student, the pairs, and each control once", () => {
  const controlled = { ...manifest, signal: { ...SIGNAL, baselines: [2, 2] } };
  assert.deepEqual(scorersIn(viewOf(manifest, { pair: 1, versus: 0 }), controlled), [-1, 1, 0, 2]);
});
