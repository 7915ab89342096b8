import { lutimes, mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import type { Logger } from "../../runtime/log.ts";
import { Turns } from "../../runtime/turns.ts";
import { diskSpace } from "../disk.ts";
import { findDownloads, removeDownload, type DownloadFolder } from "./download-folder.ts";
import { NoRoom, planRoom, planTrim, type Newcomer, type RoomSnapshot } from "./download-room.ts";

const ENGINE_RECHECK_MS = 1000;

/** Knows which download folders are in use, and is the only one to remove any. */
export class DownloadSpace {
  /** The files that engines may have open. An engine outlives its placement until its answers have ended. */
  openPaths: () => string[] = () => [];
  private readonly holds = new Set<{ dir: string }>();
  private readonly promised = new Map<string, number>();
  private readonly removals = new Map<string, Promise<void>>();
  private readonly turns = new Turns();
  private knowsEveryUse = false;
  private dueTrim?: Promise<void>;
  private recheck?: NodeJS.Timeout;

  constructor(
    private readonly root: string,
    private readonly budgetBytes = Infinity,
    private readonly log?: Logger,
  ) {}

  /** Keeps the folder until the returned function is called. Wait for `untilStable` before reading it. */
  hold(dir: string): () => void {
    const hold = { dir };
    this.holds.add(hold);
    this.markUsed(dir);
    return () => {
      if (!this.holds.delete(hold)) return;
      this.markUsed(dir);
      void this.trim();
    };
  }

  /** Waits out a removal that began before the folder was held. */
  async untilStable(dir: string): Promise<void> {
    await this.removals.get(dir)?.catch(() => undefined);
  }

  /** Says whether all that is in use is now held. While it is not, nothing is removed. */
  noteUses(areAllKnown: boolean): Promise<void> {
    this.knowsEveryUse = areAllKnown;
    return this.trim();
  }

  /** Makes room for a download and keeps it while `fetch` runs, or throws `NoRoom` with nothing removed. */
  async withRoom(newcomer: Newcomer, signal: AbortSignal, fetch: () => Promise<void>): Promise<void> {
    await this.turns.take(async () => {
      await mkdir(this.root, { recursive: true, mode: 0o700 });
      // In this order, bytes that arrive in between are counted twice rather than never.
      const [promised, stored, disk] = [
        new Map(this.promised),
        await findDownloads(this.root),
        await diskSpace(this.root),
      ];
      signal.throwIfAborted();
      const plan = planRoom(this.snapshot(stored, promised), disk, newcomer);
      if (plan instanceof NoRoom) throw plan;
      await this.remove(plan, `to make room for ${newcomer.name}`);
      this.promised.set(newcomer.dir, newcomer.bytes);
    });
    await fetch().finally(() => this.promised.delete(newcomer.dir));
  }

  private trim(): Promise<void> {
    if (this.budgetBytes === Infinity) return Promise.resolve();
    return (this.dueTrim ??= this.turns
      .take(async () => {
        this.dueTrim = undefined;
        const [promised, stored] = [new Map(this.promised), await findDownloads(this.root)];
        await this.remove(planTrim(this.snapshot(stored, promised)), "to keep within --download-cache");
        // An engine's end is not announced here.
        clearTimeout(this.recheck);
        const held = this.heldDirs();
        const awaitsEngine = this.openDirs().some(
          (dir) => !held.includes(dir) && stored.some((one) => one.dir === dir),
        );
        if (awaitsEngine) this.recheck = setTimeout(() => void this.trim(), ENGINE_RECHECK_MS).unref();
      })
      .catch((error: unknown) => this.log?.error({ err: error }, "unused downloads were not removed")));
  }

  /** Nothing may be awaited between this and `remove`, or a folder could be taken into use unseen. */
  private snapshot(stored: DownloadFolder[], promised: Map<string, number>): RoomSnapshot<DownloadFolder> {
    const named = new Set(this.knowsEveryUse ? [...this.heldDirs(), ...this.openDirs()] : stored.map(({ dir }) => dir));
    // A placement learns of such a projector, and holds it, only once it has read the model's manifest.
    const projectors = stored.flatMap(({ dir, projectorDir }) => (named.has(dir) && projectorDir) || []);
    return { budgetBytes: this.budgetBytes, stored, promised, inUse: new Set([...named, ...projectors]) };
  }

  private async remove(folders: DownloadFolder[], purpose: string): Promise<void> {
    const removals = folders.map((folder) => {
      const { dir, bytes } = folder;
      const removal = removeDownload(folder)
        .then(() => this.log?.info({ dir, bytes }, `removed an unused download ${purpose}`))
        .finally(() => this.removals.delete(dir));
      this.removals.set(dir, removal);
      return removal;
    });
    // The turn lasts until all have ended, even if one fails.
    await Promise.allSettled(removals);
    await Promise.all(removals);
  }

  /** The folder's own time keeps the order of use across restarts. It may not exist yet. */
  private markUsed(dir: string): void {
    const now = new Date();
    this.turns.take(() => lutimes(dir, now, now)).catch(() => undefined);
  }

  private heldDirs(): string[] {
    return [...this.holds].map(({ dir }) => dir);
  }

  private openDirs(): string[] {
    return this.openPaths().map((path) => dirname(path));
  }
}
