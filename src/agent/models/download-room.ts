import { ModelProblem } from "../../api/readiness.ts";
import { formatBytes, GiB, MiB, sum } from "../../api/units.ts";
import { chooseRemovals, type DiskSpace } from "../disk.ts";

interface Stored {
  dir: string;
  bytes: number;
  usedAt: number;
}

export interface RoomSnapshot<T extends Stored> {
  budgetBytes: number;
  stored: readonly T[];
  inUse: ReadonlySet<string>;
  /** The size that each download in progress will come to, by its folder. */
  promised: ReadonlyMap<string, number>;
}

export interface Newcomer {
  name: string;
  dir: string;
  bytes: number;
}

/** A download that does not fit, even without all that is unused. */
export class NoRoom extends ModelProblem {
  constructor(
    readonly limit: "budget" | "disk",
    readonly shortBytes: number,
    message: string,
  ) {
    super("DownloadFailed", `${message} The download starts by itself once there is room.`);
  }

  /** Free space drifts all the time, and each new message is a write to the cluster. */
  isMuchLike(earlier: NoRoom): boolean {
    return this.limit === earlier.limit && Math.abs(this.shortBytes - earlier.shortBytes) < earlier.shortBytes / 10;
  }
}

/** What downloads leave free, for the system and for Berth's other files. */
const spareBytesOf = ({ totalBytes }: DiskSpace): number => Math.min(Math.round(totalBytes / 10), 5 * GiB);

/** Unused downloads make way for this much, since a kubelet by default evicts pods once under 15% is free. */
const wantedFreeBytesOf = ({ totalBytes }: DiskSpace): number => Math.round(totalBytes / 6);

interface Tally<T> {
  unused: T[];
  unusedBytes: number;
  /** What the downloads in progress have yet to write. */
  comingBytes: number;
  /** What all downloads will take then, if none is removed. */
  finalBytes: number;
}

function tally<T extends Stored>({ stored, inUse, promised }: RoomSnapshot<T>): Tally<T> {
  const storedBytes = sum(stored, ({ bytes }) => bytes);
  const unused = stored.filter(({ dir }) => !inUse.has(dir) && !promised.has(dir));
  const comingBytes = sum([...promised], ([dir, bytes]) => bytes - (stored.find((one) => one.dir === dir)?.bytes ?? 0));
  return { unused, unusedBytes: sum(unused, ({ bytes }) => bytes), comingBytes, finalBytes: storedBytes + comingBytes };
}

/** What to remove to get back within the budget. A disk that others have filled costs no download. */
export function planTrim<T extends Stored>(snapshot: RoomSnapshot<T>): T[] {
  const { unused, finalBytes } = tally(snapshot);
  return chooseRemovals(unused, finalBytes - snapshot.budgetBytes);
}

/** What to remove so that the newcomer, and every download in progress, can finish. */
export function planRoom<T extends Stored>(
  snapshot: RoomSnapshot<T>,
  disk: DiskSpace,
  { name, dir, bytes }: Newcomer,
): T[] | NoRoom {
  const { budgetBytes } = snapshot;
  const promised = new Map(snapshot.promised).set(dir, bytes);
  const { unused, unusedBytes, comingBytes, finalBytes } = tally({ ...snapshot, promised });
  const needs = `${name} needs ${formatBytes(bytes)}`;

  const overBudgetBytes = finalBytes - budgetBytes;
  if (overBudgetBytes > unusedBytes) {
    const keptBytes = finalBytes - unusedBytes;
    const others = bytes > budgetBytes ? "" : ", or delete a placement that has a download on this node";
    return new NoRoom(
      "budget",
      overBudgetBytes - unusedBytes,
      `${needs}, and downloads in use take ${formatBytes(keptBytes - bytes)} of the node's ${formatBytes(budgetBytes)}. ` +
        `Raise --download-cache to ${quantityAbove(keptBytes)}${others}.`,
    );
  }

  const overDiskBytes = comingBytes + spareBytesOf(disk) - disk.freeBytes;
  if (overDiskBytes > unusedBytes) {
    const shortBytes = overDiskBytes - unusedBytes;
    return new NoRoom(
      "disk",
      shortBytes,
      `${needs}, and the node's disk is ${formatBytes(shortBytes)} short: ${formatBytes(disk.freeBytes)} is free, ` +
        `unused downloads take ${formatBytes(unusedBytes)}, ${formatBytes(comingBytes)} is still to be fetched in all, ` +
        `and ${formatBytes(spareBytesOf(disk))} is kept free. ` +
        `Free that much on the disk of ${dir}, or delete a placement that has a download on this node.`,
    );
  }
  return chooseRemovals(unused, Math.max(overBudgetBytes, comingBytes + wantedFreeBytesOf(disk) - disk.freeBytes));
}

/** Rounded up, so that the advice is enough when it is followed. */
const quantityAbove = (bytes: number): string =>
  bytes > GiB ? `${Math.ceil(bytes / GiB)}Gi` : `${Math.ceil(bytes / MiB)}Mi`;
