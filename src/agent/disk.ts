import { statfs } from "node:fs/promises";
import { GiB, sum } from "../api/units.ts";
import { latestFirst, latestWithin } from "../planner/recency.ts";

export interface DiskSpace {
  totalBytes: number;
  freeBytes: number;
}

export async function diskSpace(path: string): Promise<DiskSpace> {
  const { blocks, bavail, bsize } = await statfs(path);
  return { totalBytes: blocks * bsize, freeBytes: bavail * bsize };
}

/** What a cache may still take of a disk. It is negative if the disk is fuller than a cache should leave it. */
export const spareDiskBytes = async (path: string): Promise<number> => (await diskSpace(path)).freeBytes - GiB;

/** What to remove to free `shortBytes`, or all if that is not enough: those unused longest, less any that can be spared. */
export function chooseRemovals<T extends { bytes: number; usedAt: number }>(
  unused: readonly T[],
  shortBytes: number,
): T[] {
  const bytesOf = ({ bytes }: T): number => bytes;
  const kept = new Set(latestWithin(unused, bytesOf, sum(unused, bytesOf) - shortBytes));
  return unused
    .filter((entry) => !kept.has(entry))
    .sort(latestFirst)
    .reverse();
}
