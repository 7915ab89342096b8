const [VERSION, STRING] = [3, 8];

/** A GGUF file that names an architecture, and has no other key and no tensor. */
export function emptyModel(family: string): Buffer {
  const integer = (value: number, bytes: 4 | 8): Buffer => {
    const buffer = Buffer.alloc(bytes);
    buffer.writeUInt32LE(value);
    return buffer;
  };
  const text = (value: string): Buffer[] => [integer(Buffer.byteLength(value), 8), Buffer.from(value)];
  const counts = [integer(VERSION, 4), integer(0, 8), integer(1, 8)];
  const header = Buffer.concat([
    Buffer.from("GGUF"),
    ...counts,
    ...text("general.architecture"),
    integer(STRING, 4),
    ...text(family),
  ]);
  return Buffer.concat([header], Math.ceil(header.length / 32) * 32);
}
