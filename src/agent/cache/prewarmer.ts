import { messageOf } from "../../api/errors.ts";
import { afterRead, hasStayed, isExhausted, mayReadAgain, type Retries } from "../../planner/warm-keeping.ts";
import type { Logger } from "../../runtime/log.ts";
import { Changes, pause } from "../../runtime/time.ts";
import { dropFromCache, readIntoCache } from "./pages.ts";
import type { CachedFile } from "./residency.ts";
import type { Warmth } from "./warmth.ts";

const YIELD_MS = 25;

/** Reads the planned files into the page cache, one at a time, and again when the kernel has dropped them. */
export class Prewarmer {
  /** A file was finished, or the plan was replaced. */
  readonly changes = new Changes();
  private planned = new Map<string, CachedFile>();
  private readonly retries = new Map<string, Retries>();
  private readonly failures = new Map<string, string>();
  /** To be measured and read whatever their last reading says. */
  private readonly ordered = new Set<string>();
  /** Those that are in RAM only because it read them. */
  private readonly unused = new Map<string, CachedFile>();
  private isWorking = false;

  constructor(
    private readonly warmth: Warmth,
    private readonly mustYield: () => boolean,
    private readonly log: Logger,
  ) {}

  get isBusy(): boolean {
    return this.isWorking;
  }

  /** `files` are most wanted first. `known` has those that were left out of the plan too. */
  keepWarm(files: readonly CachedFile[], known: readonly CachedFile[]): void {
    this.planned = new Map(files.map((file) => [file.stamp, file]));
    this.forgetPastReads(known);
    for (const stamp of this.ordered) if (!this.planned.has(stamp)) this.ordered.delete(stamp);
    if (!this.isWorking) void this.work();
    this.changes.notify();
  }

  /** Takes effect with the next plan. */
  order({ stamp }: CachedFile): void {
    this.retries.delete(stamp);
    this.ordered.add(stamp);
  }

  isOrdered({ stamp }: CachedFile): boolean {
    return this.ordered.has(stamp);
  }

  noteUse({ stamp }: CachedFile): void {
    this.retries.delete(stamp);
    this.unused.delete(stamp);
  }

  failureOf({ stamp }: CachedFile): string | undefined {
    return this.failures.get(stamp);
  }

  /** The number of reads, if it has given up on the file. */
  givenUpAfter(file: CachedFile): number | undefined {
    const retries = this.retries.get(file.stamp);
    return isExhausted(retries) && !this.warmth.isWarm(file) ? retries?.reads : undefined;
  }

  private forgetPastReads(known: readonly CachedFile[]): void {
    const [files, now] = [new Map(known.map((file) => [file.stamp, file])), performance.now()];
    for (const stamp of this.failures.keys()) if (!files.has(stamp)) this.failures.delete(stamp);
    for (const [stamp, retries] of this.retries) {
      const file = files.get(stamp);
      if (!file || (this.warmth.isWarm(file) && hasStayed(retries, now))) this.retries.delete(stamp);
    }
  }

  private next(): CachedFile | undefined {
    const [files, now] = [[...this.planned.values()], performance.now()];
    if (this.ordered.size > 0) return files.find((file) => this.isOrdered(file));
    return files.find((file) => !this.warmth.isWarm(file) && mayReadAgain(this.retries.get(file.stamp), now));
  }

  private async work(): Promise<void> {
    this.isWorking = true;
    for (let file; (file = this.next());) {
      const { stamp } = file;
      this.failures.delete(stamp);
      const hasTried = await this.warm(file).catch((error: unknown) => {
        this.failures.set(stamp, messageOf(error));
        this.log.warn({ err: error }, "prewarming failed");
        return true;
      });
      if (hasTried) this.retries.set(stamp, afterRead(this.retries.get(stamp), performance.now()));
      this.ordered.delete(stamp);
      this.changes.notify();
    }
    this.isWorking = false;
  }

  /** Resolves with whether it had to read the file, and did so to the end. */
  private async warm(file: CachedFile): Promise<boolean> {
    const { stamp } = file;
    // Someone is waiting for an ordered file, so any other makes way for it.
    const isWanted = (): boolean => this.planned.has(stamp) && (this.ordered.size === 0 || this.ordered.has(stamp));
    const mayGoOn = async (): Promise<boolean> => {
      while (isWanted() && this.mustYield()) await pause(YIELD_MS);
      return isWanted();
    };
    if (!(await mayGoOn())) return false;
    const { residentBytes } = await this.warmth.measure(file);
    if (residentBytes === file.bytes || (this.warmth.isWarm(file) && !this.isOrdered(file))) return false;

    await this.dropUnplanned();
    if (residentBytes !== undefined && residentBytes < file.bytes / 2) this.unused.set(stamp, file);
    const isWhole = await readIntoCache(file, mayGoOn);
    if (isWhole) await this.warmth.noteRead(file);
    return isWhole;
  }

  /** Keeps what it has brought in within the budget. What a load brought in is left to the kernel. */
  private async dropUnplanned(): Promise<void> {
    for (const file of this.unused.values()) {
      if (this.planned.has(file.stamp)) continue;
      this.unused.delete(file.stamp);
      // One that has been deleted has no pages left.
      await dropFromCache(file).catch(() => undefined);
      await this.warmth.measure(file);
    }
  }
}
