// The pieces of a GGUF file, for generated models and for damaged ones.

function number(bytes, write) {
  const buffer = Buffer.alloc(bytes);
  write(buffer);
  return buffer;
}

export const u32 = (n) => number(4, (buffer) => buffer.writeUInt32LE(n));
export const u64 = (n) => number(8, (buffer) => buffer.writeBigUInt64LE(BigInt(n)));
export const f32 = (n) => number(4, (buffer) => buffer.writeFloatLE(n));
export const str = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

const typed = (type, bytes) => Buffer.concat([u32(type), bytes]);
const list = (type, encode) => (items) => typed(9, Buffer.concat([u32(type), u64(items.length), ...items.map(encode)]));

/** Metadata values. */
export const value = {
  u32: (n) => typed(4, u32(n)),
  f32: (n) => typed(6, f32(n)),
  bool: (flag) => typed(7, Buffer.from([Number(flag)])),
  string: (text) => typed(8, str(text)),
  i32s: list(5, u32),
  f32s: list(6, f32),
  strings: list(8, str),
};

export const padding = (bytes) => (32 - (bytes % 32)) % 32;

/** Lays out tensors, given as `[name, ...dimensions]`. Matrices are Q8_0, and vectors and lookup tables F32. */
export function layOut(metadata, tensors) {
  let offset = 0;
  const table = tensors.map(([name, ...dimensions]) => {
    const count = dimensions.reduce((a, b) => a * b);
    const quantised = dimensions.length > 1 && !/^(token_types|position_embd)/.test(name);
    const bytes = quantised ? (count / 32) * 34 : count * 4;
    const record = Buffer.concat([
      str(name),
      u32(dimensions.length),
      ...dimensions.map(u64),
      u32(quantised ? 8 : 0),
      u64(offset),
    ]);
    offset += bytes + padding(bytes);
    return { name, bytes, quantised, record };
  });
  const entries = Object.entries(metadata).map(([key, encoded]) => Buffer.concat([str(key), encoded]));
  const head = Buffer.concat([
    Buffer.from("GGUF"),
    u32(3),
    u64(table.length),
    u64(entries.length),
    ...entries,
    ...table.map(({ record }) => record),
  ]);
  const header = Buffer.concat([head, Buffer.alloc(padding(head.length))]);
  return { header, table, fileBytes: header.length + offset };
}
