import { createHash } from "node:crypto";
import { mkdir, open, readdir, rm, stat, utimes } from "node:fs/promises";
import { join } from "node:path";
import { MiB, sum } from "../../api/units.ts";
import { ignoreMissing } from "../../runtime/stored.ts";
import { Turns } from "../../runtime/turns.ts";
import { chooseRemovals, diskSpace, spareDiskBytes } from "../disk.ts";

export interface CacheUse {
  /** For `LLAMA_CACHE`. */
  dir: string;
  /** The load is complete, so what it wrote can be trusted from now on. */
  seal(): Promise<void>;
  /** For when the worker is gone. */
  close(): Promise<void>;
}

const NEARLY_FULL_BYTES = 512 * MiB;
const SEALED = 0o400;

/**
 * The tensors that workers have been sent, with a folder for each model's shards. A worker neither bounds this cache
 * nor checks it, and would load a file that was cut short as if it were whole. So only sealed files are kept.
 */
export class TensorCache {
  /** The most that each folder in use may come to. */
  private readonly inUse = new Map<string, number>();
  private readonly turns = new Turns();

  constructor(
    private readonly root: string,
    private readonly limitBytes: number,
  ) {}

  /** Undefined if there is no room for `mostBytes`. The worker then runs without a cache. */
  open(key: string, mostBytes: number): Promise<CacheUse | undefined> {
    const dir = join(this.root, createHash("sha256").update(key).digest("hex").slice(0, 32));
    return this.turns.take(async () => {
      if (this.inUse.has(dir) || !(await this.makeRoom(dir, mostBytes))) return undefined;
      await mkdir(dir, { recursive: true, mode: 0o700 });
      await utimes(dir, new Date(), new Date());
      await removeUnsealed(dir);
      this.inUse.set(dir, mostBytes);
      return {
        dir,
        seal: () => this.turns.take(() => this.seal(dir)),
        close: () => this.turns.take(() => removeUnsealed(dir).finally(() => this.inUse.delete(dir))),
      };
    });
  }

  /** Removes the folders that were used longest ago. */
  private async makeRoom(wanted: string, mostBytes: number): Promise<boolean> {
    await mkdir(this.root, { recursive: true, mode: 0o700 });
    const folders = await Promise.all((await readdir(this.root)).map((name) => describeFolder(join(this.root, name))));
    const idle = folders.filter(({ dir }) => !this.inUse.has(dir) && dir !== wanted);
    const diskBytes = (await spareDiskBytes(this.root)) + sum(folders, ({ bytes }) => bytes);
    const roomBytes = Math.min(this.limitBytes, diskBytes) - sum([...this.inUse.values()], (bytes) => bytes);
    const fits = mostBytes <= roomBytes;
    const shortBytes = sum(idle, ({ bytes }) => bytes) + (fits ? mostBytes : 0) - roomBytes;
    const empty = idle.filter(({ bytes }) => bytes === 0);
    for (const { dir } of [...chooseRemovals(idle, shortBytes), ...empty])
      await rm(dir, { recursive: true, force: true });
    if (!fits) await rm(wanted, { recursive: true, force: true });
    return fits;
  }

  private async seal(dir: string): Promise<void> {
    // A worker does not notice a write that failed.
    if (!this.inUse.has(dir) || (await diskSpace(this.root)).freeBytes < NEARLY_FULL_BYTES) return;
    const files = await tensorsIn(dir);
    this.inUse.set(
      dir,
      sum(files, ({ bytes }) => bytes),
    );
    for (const { path } of files.filter(({ isSealed }) => !isSealed)) {
      const file = await open(path);
      await file
        .sync()
        .then(() => file.chmod(SEALED))
        .finally(() => file.close());
    }
  }
}

async function tensorsIn(dir: string): Promise<{ path: string; bytes: number; isSealed: boolean }[]> {
  const names = (await readdir(join(dir, "rpc")).catch(ignoreMissing)) ?? [];
  return Promise.all(
    names.map(async (name) => {
      const path = join(dir, "rpc", name);
      const { size, mode } = await stat(path);
      return { path, bytes: size, isSealed: (mode & 0o777) === SEALED };
    }),
  );
}

async function describeFolder(dir: string): Promise<{ dir: string; bytes: number; usedAt: number }> {
  return { dir, bytes: sum(await tensorsIn(dir), ({ bytes }) => bytes), usedAt: (await stat(dir)).mtimeMs };
}

async function removeUnsealed(dir: string): Promise<void> {
  await Promise.all((await tensorsIn(dir)).filter(({ isSealed }) => !isSealed).map(({ path }) => rm(path)));
}
