import assert from "node:assert/strict";
import { test } from "node:test";
import { binScale, blend, paletteOf, tokenScale } from "../../tokenwin/views/explorer/static/palette.js";
import { SIGNAL, THEME, manifestOf, viewOf } from "./examples.js";

const manifest = manifestOf([1]);
const palette = (view, signal = SIGNAL) => paletteOf(viewOf(manifest, view), 4, THEME, signal);

test("a blend runs evenly through its ramp", () => {
  const colours = [0, 0.5, 1].map((t) => blend(THEME.raises, t));
  assert.deepEqual(colours, ["rgb(48,0,0)", "rgb(120,0,0)", "rgb(192,0,0)"]);
});

test("red raises and blue lowers, by the square root of the size", () => {
  const { colour, min, max } = palette({ tie: 0 });
  assert.deepEqual([1, -1, 4, -Infinity].map(colour), [
    "rgb(120,0,0)",
    "rgb(0,0,120)",
    "rgb(192,0,0)",
    "rgb(0,0,192)",
  ]);
  assert.deepEqual([min, max], [-4, 4]);
});

test("a tie has no colour, in the text or in the heatmap's stops", () => {
  const { colour, stops } = palette({ tie: 1 });
  assert.deepEqual([1, -1, 1.75].map(colour), [null, null, "rgb(120,0,0)"]); // a quarter of the way from 1 to 4
  assert.deepEqual(
    stops.filter(([, shade]) => shade === "tie").map(([at]) => at),
    [3 / 8, 5 / 8],
  );
});

test("the stops rise from 0 to 1, as Plotly needs", () => {
  for (const view of [{ tie: 0 }, { tie: 100 }, { metric: "jsd" }, { metric: "student_logprob" }]) {
    const places = palette(view).stops.map(([at]) => at);
    assert.deepEqual(
      places,
      places.toSorted((a, b) => a - b),
    );
    assert.deepEqual([places[0], places.at(-1)], [0, 1]);
  }
});

test("a signed loss is neither red nor blue", () => {
  const { colour } = palette({ metric: "loss" }, { ...SIGNAL, loss: { signed: true } });
  assert.deepEqual([-4, 4].map(colour), ["rgb(0,192,0)", "rgb(192,192,192)"]);
});

test("text on a strong colour takes the paper's", () => {
  assert.deepEqual([1, -4].map(palette({}).ink), ["ink", "paper"]);
});

test("a heatmap's scale is round, ignores outliers, and leaves room beyond the tie", () => {
  const scale = (values, view) => binScale([Float32Array.from(values)], viewOf(manifest, view), SIGNAL);
  assert.equal(scale([...Array(99).fill(-3), 1000, Infinity, NaN]), 5);
  assert.equal(scale([0.001], { tie: 0.4 }), 2);
  assert.equal(scale([3], { scale: 7 }), 7);
});

test("a token's scale is fixed, and a push's follows its loss", () => {
  const scaled = { ...manifest, signal: { ...SIGNAL, scale: 0.25 } };
  const scales = ["delta", "push", "winner"].map((metric) =>
    tokenScale(viewOf(manifest, { metric }), scaled),
  );
  assert.deepEqual(scales, [2, 0.5, 1]);
});
