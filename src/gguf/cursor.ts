/** The data ended before `neededBytes`. The caller knows whether the file has more. */
export class OutOfBytes extends Error {
  constructor(readonly neededBytes: number) {
    super(`needs ${neededBytes} bytes`);
  }
}

/** Reads little-endian values from the start of a file. */
export class Cursor {
  position = 0;

  constructor(readonly data: Buffer) {}

  /** Checks that `bytes` more are there, so that a count is believed only when its items can exist. */
  expect(bytes: number): void {
    if (this.position + bytes > this.data.length) throw new OutOfBytes(this.position + bytes);
  }

  /** Moves past `bytes`, and returns where they start. */
  take(bytes: number): number {
    this.expect(bytes);
    this.position += bytes;
    return this.position - bytes;
  }

  u32(): number {
    return this.data.readUInt32LE(this.take(4));
  }

  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  string(): string {
    const start = this.take(this.u64());
    return this.data.toString("utf8", start, this.position);
  }
}
