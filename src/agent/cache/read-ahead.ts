import { readdirSync } from "node:fs";
import { sum } from "../../api/units.ts";
import { shareRoom, type CacheRoom } from "../../planner/warm-room.ts";
import type { Logger } from "../../runtime/log.ts";
import { diskReadBytes } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import type { ReadAheadBytes } from "../history/journal.ts";
import { readIntoCache } from "./pages.ts";
import { looksResident, type CachedFile } from "./residency.ts";
import type { Warmth } from "./warmth.ts";

/** Lets the swap itself take its first steps before anything is looked at. */
const HEAD_START_MS = 3;

export interface ReadAheadParts {
  warmth: Warmth;
  /** The files that a model's engine will read through the page cache. */
  filesOf(uid: string): readonly CachedFile[];
  room(): CacheRoom;
  log: Logger;
}

interface Job {
  isDone: boolean;
  /** Whether there was no room for all of it. */
  isCutShort?: boolean;
  diskBytes: number;
  /** What each file lacked when the job first came to it, by stamp. */
  missing: Map<string, number>;
  /** The agent's count of bytes read, when this job last began to read. */
  countedFrom?: number;
}

/** By thread, because the process's own count takes in that of each engine that ends. */
function agentDiskBytes(): number {
  const threads = process.platform === "linux" ? readdirSync("/proc/self/task") : [];
  return sum(threads, (id) => diskReadBytes(`self/task/${id}`) ?? 0);
}

function settle(job: Job): void {
  if (job.countedFrom !== undefined) job.diskBytes += Math.max(0, agentDiskBytes() - job.countedFrom);
  job.countedFrom = undefined;
}

/** Reads the missing pages of the models that are waited for, while their victims drain and their engines start. */
export class ReadAhead {
  private jobs = new Map<string, Job>();
  private loading: readonly string[] = [];
  private order = "";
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
      [...loading, ...queued].map((uid) => [
        uid,
        this.jobs.get(uid) ?? { isDone: false, diskBytes: 0, missing: new Map() },
      ]),
    );
    // When the queue moves, a model or its victim has left room behind.
    const order = [loading.length, ...this.jobs.keys()].join();
    if (order !== this.order) for (const job of this.jobs.values()) if (job.isCutShort) job.isDone = false;
    this.order = order;
    if (!this.isWorking && this.next()) void this.work();
  }

  /** Ends the reading for a model. */
  take(uid: string): ReadAheadBytes {
    const job = this.jobs.get(uid);
    this.jobs.delete(uid);
    if (job) settle(job);
    const missingOf = (file: CachedFile): number =>
      job?.missing.get(file.stamp) ?? this.parts.warmth.missingBytes(file);
    return { diskBytes: job?.diskBytes ?? 0, missingBytes: sum(this.parts.filesOf(uid), missingOf) };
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

  /** Resolves with false if it had to make way, or may have more room by now. */
  private async read(uid: string, job: Job): Promise<boolean> {
    const { parts, order } = this;
    const { warmth } = parts;
    let shares: Map<string, number> | undefined;
    job.isCutShort = false;
    for (const file of parts.filesOf(uid)) {
      if (warmth.isWarm(file) && (await looksResident(file))) continue;
      job.countedFrom ??= agentDiskBytes();
      if (!job.missing.has(file.stamp)) {
        await warmth.refresh(file);
        job.missing.set(file.stamp, warmth.missingBytes(file));
      }
      shares ??= shareRoom(
        [...this.jobs.keys()].flatMap((queued) => parts.filesOf(queued)),
        parts.room(),
      );
      const bytes = shares.get(file.stamp) ?? 0;
      job.isCutShort ||= bytes < file.bytes;
      if (!(await readIntoCache({ ...file, bytes }, () => this.next()?.[1] === job))) return false;
    }
    return !job.isCutShort || this.order === order;
  }
}
