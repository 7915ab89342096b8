// The pieces of a GGUF file, for the small models with which Berth probes an engine.

export type TensorSpec = readonly [name: string, ...dimensions: number[]];

export interface LaidOut {
  header: Buffer;
  table: { name: string; bytes: number; quantised: boolean }[];
  fileBytes: number;
}

function number(bytes: number, write: (buffer: Buffer) => void): Buffer {
  const buffer = Buffer.alloc(bytes);
  write(buffer);
  return buffer;
}

export const u32 = (n: number): Buffer => number(4, (buffer) => buffer.writeUInt32LE(n));
export const u64 = (n: number): Buffer => number(8, (buffer) => buffer.writeBigUInt64LE(BigInt(n)));
export const f32 = (n: number): Buffer => number(4, (buffer) => buffer.writeFloatLE(n));
export const str = (text: string): Buffer => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

const typed = (type: number, bytes: Buffer): Buffer => Buffer.concat([u32(type), bytes]);
const list =
  <T>(type: number, encode: (item: T) => Buffer) =>
  (items: readonly T[]): Buffer =>
    typed(9, Buffer.concat([u32(type), u64(items.length), ...items.map(encode)]));

/** Metadata values. */
export const value = {
  u32: (n: number): Buffer => typed(4, u32(n)),
  f32: (n: number): Buffer => typed(6, f32(n)),
  bool: (flag: boolean): Buffer => typed(7, Buffer.from([Number(flag)])),
  string: (text: string): Buffer => typed(8, str(text)),
  i32s: list(5, u32),
  f32s: list(6, f32),
  strings: list(8, str),
};

export const padding = (bytes: number): number => (32 - (bytes % 32)) % 32;

/** Matrices are Q8_0, unless their names match `unquantised`. The rest is F32. */
export function layOut(
  metadata: Record<string, Buffer>,
  tensors: readonly TensorSpec[],
  unquantised?: RegExp,
): LaidOut {
  let offset = 0;
  const table = tensors.map(([name, ...dimensions]) => {
    const count = dimensions.reduce((a, b) => a * b);
    const quantised = dimensions.length > 1 && !unquantised?.test(name);
    const bytes = quantised ? (count / 32) * 34 : count * 4;
    const fields = [str(name), u32(dimensions.length), ...dimensions.map(u64), u32(quantised ? 8 : 0), u64(offset)];
    offset += bytes + padding(bytes);
    return { name, bytes, quantised, record: Buffer.concat(fields) };
  });
  const entries = Object.entries(metadata).map(([key, encoded]) => Buffer.concat([str(key), encoded]));
  const counts = [u32(3), u64(table.length), u64(entries.length)];
  const head = Buffer.concat([Buffer.from("GGUF"), ...counts, ...entries, ...table.map(({ record }) => record)]);
  const header = Buffer.concat([head, Buffer.alloc(padding(head.length))]);
  return { header, table, fileBytes: header.length + offset };
}
