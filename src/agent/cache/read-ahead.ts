import { readdirSync } from "node:fs";
import { sum } from "../../api/units.ts";
import type { Logger } from "../../runtime/log.ts";
import { readProc } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import { readIntoCache } from "./pages.ts";
import { looksResident, type CachedFile } from "./residency.ts";
import type { Warmth } from "./warmth.ts";

/** Lets the swap itself take its first steps before anything is looked at. */
const HEAD_START_MS = 3;

export interface ReadAheadParts {
  warmth: Warmth;
  /** The files that a model's engine will read through the page cache. */
  filesOf(uid: string): readonly CachedFile[];
  roomBytes(): number;
  log: Logger;
}

interface Job {
  isDone: boolean;
  diskBytes: number;
  /** The agent's count of bytes read, when this job last began to read. */
  countedFrom?: number;
}

/** By thread, because the process's own count takes in that of each engine that ends. */
function agentDiskBytes(): number {
  const threads = process.platform === "linux" ? readdirSync("/proc/self/task") : [];
  return sum(threads, (id) => Number(/^read_bytes: (\d+)/m.exec(readProc(`self/task/${id}/io`) ?? "")?.[1] ?? 0));
}

function settle(job: Job): void {
  if (job.countedFrom !== undefined) job.diskBytes += Math.max(0, agentDiskBytes() - job.countedFrom);
  job.countedFrom = undefined;
}

/** Reads the missing pages of the models that are waited for, while their victims drain and their engines start. */
export class ReadAhead {
  private jobs = new Map<string, Job>();
  private loading: readonly string[] = [];
  private isWorking = false;

  constructor(private readonly parts: ReadAheadParts) {}

  get isBusy(): boolean {
    return this.isWorking;
  }

  /** Both are uids, in the order in which to read. */
  want(loading: readonly string[], queued: readonly string[]): void {
    if (loading.length + queued.length + this.jobs.size === 0) return;
    this.loading = loading;
    this.jobs = new Map(
      [...loading, ...queued].map((uid) => [uid, this.jobs.get(uid) ?? { isDone: false, diskBytes: 0 }]),
    );
    if (!this.isWorking && this.next()) void this.work();
  }

  /** Ends the reading for a model, and gives what it took from the disk. */
  take(uid: string): number {
    const job = this.jobs.get(uid);
    if (!job) return 0;
    this.jobs.delete(uid);
    settle(job);
    return job.diskBytes;
  }

  /** A model that is loading has the disk to itself. */
  private next(): [string, Job] | undefined {
    return [...this.jobs].find(
      ([uid, { isDone }]) => !isDone && (this.loading.length === 0 || this.loading.includes(uid)),
    );
  }

  private async work(): Promise<void> {
    this.isWorking = true;
    await pause(HEAD_START_MS);
    for (let next; (next = this.next());) {
      const [uid, job] = next;
      job.isDone = await this.read(uid, job).catch((error: unknown) => {
        this.parts.log.warn({ err: error }, "reading ahead failed");
        return true;
      });
      settle(job);
    }
    this.isWorking = false;
  }

  /** Resolves with false if it had to make way. */
  private async read(uid: string, job: Job): Promise<boolean> {
    const { warmth } = this.parts;
    let roomBytes: number | undefined;
    for (const file of this.parts.filesOf(uid)) {
      if (warmth.isWarm(file) && (await looksResident(file))) continue;
      roomBytes ??= this.parts.roomBytes();
      job.countedFrom ??= agentDiskBytes();
      // Past the room that there is, its end would push out its start.
      const bytes = Math.min(file.bytes, roomBytes);
      if (!(await readIntoCache({ ...file, bytes }, () => this.next()?.[1] === job))) return false;
      roomBytes -= bytes;
    }
    return true;
  }
}
