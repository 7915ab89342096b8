import { randomUUID } from "node:crypto";
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { z } from "zod";
import { codeOf, messageOf } from "../api/errors.ts";
import { Turns } from "./turns.ts";

/** Replaces a private file so that a reader, or a restart, sees either all of the old one or all of the new. */
export async function writeAtomically(path: string, text: string): Promise<void> {
  const draft = `${path}.${randomUUID()}.tmp`;
  try {
    await writeFile(draft, text, { mode: 0o600, flush: true });
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}

/** For `catch`: a missing file becomes undefined, and any other failure stays one. */
export function ignoreMissing(error: unknown): undefined {
  if (codeOf(error) !== "ENOENT") throw error;
}

export class DamagedFile extends Error {}

/** A JSON file that carries the version of its format. */
export class StoredFile<T extends object> {
  private readonly writes = new Turns();

  constructor(
    readonly path: string,
    private readonly version: number,
    private readonly schema: z.ZodType<T>,
  ) {}

  async read(): Promise<T | undefined> {
    const text = await readFile(this.path, "utf8").catch(ignoreMissing);
    if (text === undefined) return undefined;
    const { version } = this.parse(z.object({ version: z.int() }), text);
    if (version > this.version) {
      throw new Error(
        `${this.path} has format version ${version}, and this Berth reads up to ${this.version}. Upgrade Berth.`,
      );
    }
    return this.parse(this.schema, text);
  }

  /** For a file that can be made again: a damaged one counts as missing. A newer one is still refused. */
  readIfWhole(): Promise<T | undefined> {
    return this.read().catch((error: unknown) => {
      if (!(error instanceof DamagedFile)) throw error;
      return undefined;
    });
  }

  /** Writes land in the order in which they were asked for. */
  write(content: T): Promise<void> {
    const text = `${JSON.stringify({ version: this.version, ...content }, null, 2)}\n`;
    return this.writes.take(() => writeAtomically(this.path, text));
  }

  private parse<U>(schema: z.ZodType<U>, text: string): U {
    try {
      return schema.parse(JSON.parse(text));
    } catch (error) {
      throw new DamagedFile(
        `${this.path} is damaged: ${error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error)}`,
      );
    }
  }
}
