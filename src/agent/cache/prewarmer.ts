import { open } from "node:fs/promises";
import { orderBy } from "../../api/collections.ts";
import { MiB } from "../../api/units.ts";
import type { Logger } from "../../runtime/log.ts";
import { pause } from "../../runtime/time.ts";

export interface Warmable {
  /** Identifies the files' content. */
  stamp: string;
  paths: string[];
  bytes: number;
  always: boolean;
  priority: number;
  lastUsedAt: number;
}

const CHUNK_BYTES = 4 * MiB;

/** Cached pages count towards a container's memory limit, and reading past it would only push out earlier ones. */
export const warmBudget = (askedBytes: number | undefined, hostBytes: number): number =>
  Math.min(askedBytes ?? hostBytes / 2, hostBytes * 0.9);

/** The files to keep in RAM, most wanted first. One that does not fit is passed over for smaller ones. */
export function chooseWarm(candidates: readonly Warmable[], budgetBytes: number): Warmable[] {
  const chosen = new Map<string, Warmable>();
  let leftBytes = budgetBytes;
  for (const candidate of candidates.toSorted(
    orderBy(
      ({ always }) => !always,
      ({ priority }) => -priority,
      ({ lastUsedAt }) => -lastUsedAt,
    ),
  )) {
    if (chosen.has(candidate.stamp) || candidate.bytes > leftBytes) continue;
    chosen.set(candidate.stamp, candidate);
    leftBytes -= candidate.bytes;
  }
  return [...chosen.values()];
}

/** Reads files into the page cache. Advice to the kernel would fetch only a few MiB at a time. */
export class Prewarmer {
  private readonly read = new Set<string>();
  private wanted: readonly Warmable[] = [];
  private isWorking = false;

  constructor(
    /** A real load has the disk first. */
    private readonly mustYield: () => boolean,
    private readonly onWarm: () => void,
    private readonly log: Logger,
  ) {}

  isWarm(stamp: string): boolean {
    return this.read.has(stamp);
  }

  keepWarm(wanted: readonly Warmable[]): void {
    this.wanted = wanted;
    for (const stamp of this.read) if (!this.wants(stamp)) this.read.delete(stamp);
    if (!this.isWorking) void this.work();
  }

  private wants(stamp: string): boolean {
    return this.wanted.some((candidate) => candidate.stamp === stamp);
  }

  private async work(): Promise<void> {
    this.isWorking = true;
    const tried = new Set<string>();
    for (let next; (next = this.wanted.find(({ stamp }) => !this.read.has(stamp) && !tried.has(stamp)));) {
      tried.add(next.stamp);
      await this.warm(next).catch((error: unknown) => this.log.warn({ err: error }, "prewarming failed"));
    }
    this.isWorking = false;
  }

  private async warm({ stamp, paths }: Warmable): Promise<void> {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    for (const path of paths) {
      const file = await open(path);
      try {
        while (this.wants(stamp) && (await file.read(chunk)).bytesRead > 0) {
          while (this.mustYield()) await pause(50);
        }
      } finally {
        await file.close();
      }
    }
    if (!this.wants(stamp)) return;
    this.read.add(stamp);
    this.onWarm();
  }
}
