import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateSync } from "node:zlib";
import { fromBase64, unpack } from "../../tokenwin/views/explorer/static/wire.js";
import { assertClose } from "./examples.js";

/** The format that views/explorer/wire.py describes, with the planes written out. */
function packed(header, planes = []) {
  const [json, size] = [Buffer.from(JSON.stringify(header)), Buffer.alloc(4)];
  size.writeUInt32LE(json.length);
  return deflateSync(Buffer.concat([size, json, Buffer.from(planes)]));
}

test("JSON comes through, with arrays at any depth", async () => {
  const header = { text: "猫", none: null, list: [{ ids: { $array: [1, 2, 3, 0] } }] };
  // After one stray byte: the low, middle and high bytes of 0x000001 and 0x011170.
  const value = await unpack(packed(header, [9, 0x01, 0x70, 0x00, 0x11, 0x00, 0x01]));
  assert.deepEqual(value, { text: "猫", none: null, list: [{ ids: Uint32Array.of(1, 70000) }] });
});

test("an array of zeros needs no bytes", async () => {
  assert.deepEqual(await unpack(packed({ $array: [0, 2, 0, 0] })), Uint32Array.of(0, 0));
});

test("floats are steps of 0.0001 of their unit, after the codes for NaN and the infinities", async () => {
  // One step up is 3, which interleaves to 6 and is stored as 9. One step down is -3, then 5, then 8.
  const codes = [0, 1, 2, 3, 9, 8];
  for (const unit of [1, 0.01]) {
    const expected = [NaN, -Infinity, Infinity, 0, 1e-4 * unit, -1e-4 * unit];
    assertClose(await unpack(packed({ $array: [0, 6, 1, unit] }, codes)), expected, 1e-9 * unit);
  }
});

test("a float keeps the side of the step that it lay on", async () => {
  const [below, on, above] = await unpack(packed({ $array: [0, 3, 1, 1] }, [7, 9, 11]));
  assert.ok(0.5e-4 < below && below < on && on < above && above < 1.5e-4);
});

test("an exact float is its own bits", async () => {
  assertClose(await unpack(packed({ $array: [0, 1, 4, -1] }, [0, 0, 0x20, 0xc0])), [-2.5]);
});

test("damaged bytes are an error", async () => {
  await assert.rejects(unpack(packed({ text: "whole" }).subarray(0, 8)));
});

test("base64 gives bytes, not characters", () => {
  assert.deepEqual(fromBase64("AP+A"), Uint8Array.of(0, 255, 128));
});
