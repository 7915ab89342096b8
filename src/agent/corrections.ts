import { createHash } from "node:crypto";
import { join } from "node:path";
import { z } from "zod";
import type { RunSettings } from "../gguf/sizing.ts";
import type { Corrections } from "../planner/footprint.ts";
import type { Logger } from "../runtime/log.ts";
import { StoredFile } from "../runtime/stored.ts";

const entrySchema = z.object({
  kvScale: z.number().positive().optional(),
  excessBytes: z.record(z.string(), z.int().min(0)),
  /** When a load ran out of memory, after which the excess is a guess. */
  guessedAt: z.int().optional(),
});
const fileSchema = z.object({ entries: z.record(z.string(), entrySchema) });

type Entry = z.infer<typeof entrySchema>;

const MAX_ENTRIES = 1000;
/** A guess may rest on a passing fault, and a model that it leaves without a home is never measured again. */
const GUESS_LIFETIME_MS = 24 * 3_600_000;

export const correctionKey = (stamp: string, settings: RunSettings, build: string): string =>
  createHash("sha256")
    .update(JSON.stringify([stamp, settings, build]))
    .digest("hex")
    .slice(0, 32);

/** What the engine has shown of each model's memory, remembered by files, settings and build. */
export class CorrectionStore {
  private constructor(
    private readonly file: StoredFile<z.infer<typeof fileSchema>>,
    private readonly entries: Map<string, Entry>,
    private readonly log: Logger,
  ) {}

  static async open(stateDir: string, log: Logger): Promise<CorrectionStore> {
    const file = new StoredFile(join(stateDir, "corrections.json"), 1, fileSchema);
    return new CorrectionStore(file, new Map(Object.entries((await file.readIfWhole())?.entries ?? {})), log);
  }

  get(key: string): Corrections & Entry {
    const entry = this.entries.get(key) ?? { excessBytes: {} };
    const hasExpired = entry.guessedAt !== undefined && Date.now() - entry.guessedAt > GUESS_LIFETIME_MS;
    return hasExpired ? { kvScale: entry.kvScale, excessBytes: {} } : entry;
  }

  /** `moreBytes` are by `node/device`, beyond the figures that had the earlier corrections in them. */
  raise(key: string, moreBytes: Record<string, number>, isGuess: boolean): void {
    const { excessBytes, guessedAt } = this.get(key);
    const raised = Object.entries(moreBytes).map(([spot, bytes]) => [spot, (excessBytes[spot] ?? 0) + bytes] as const);
    this.update(key, {
      excessBytes: { ...excessBytes, ...Object.fromEntries(raised) },
      guessedAt: isGuess ? Date.now() : guessedAt,
    });
  }

  update(key: string, change: Partial<Entry>): void {
    const entry = { ...this.get(key), ...change };
    this.entries.delete(key);
    this.entries.set(key, entry);
    for (const oldest of [...this.entries.keys()].slice(0, -MAX_ENTRIES)) this.entries.delete(oldest);
    this.file
      .write({ entries: Object.fromEntries(this.entries) })
      .catch((error: unknown) => this.log.error({ err: error }, "a correction was not saved"));
  }
}
