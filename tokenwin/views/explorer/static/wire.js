// Reads what views/explorer/wire.py writes.

const STEPS_PER_UNIT = 10000;
const SIDE = 1e-5; // enough to fall on the right side of a tie

/** @param {BlobPart} bytes @returns {Promise<any>} */
export async function unpack(bytes) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const size = new DataView(buffer).getUint32(0, true);
  const planes = new Uint8Array(buffer, 4 + size);
  /** @param {any} value @returns {any} */
  const revive = (value) => {
    if (value === null || typeof value !== "object") return value;
    if (value.$array) return readArray(planes, value.$array);
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value))
      value[key] = revive(value[key]);
    return value;
  };
  return revive(JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, size))));
}

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
export function fromBase64(text) {
  const native = /** @type {any} */ (Uint8Array).fromBase64;
  if (native) return native(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** @param {Uint8Array} planes @param {[number, number, number, number]} place its unit is 0 for whole numbers, and -1 for a float's own bits */
function readArray(planes, [offset, length, count, unit]) {
  const codes = new Uint32Array(length);
  for (let plane = 0; plane < count; plane++) {
    const start = offset + plane * length;
    for (let i = 0; i < length; i++) codes[i] |= planes[start + i] << (8 * plane);
  }
  if (!unit) return codes;
  const values = new Float32Array(codes.buffer);
  if (unit < 0) return values;
  for (let i = 0; i < length; i++) {
    const code = codes[i] - 3;
    if (code < 0) {
      values[i] = code === -3 ? NaN : code === -2 ? -Infinity : Infinity;
    } else {
      const signed = (code >>> 1) ^ -(code & 1);
      const steps = Math.round(signed / 3);
      values[i] = (steps / STEPS_PER_UNIT + (signed - 3 * steps) * SIDE) * unit;
    }
  }
  return values;
}
