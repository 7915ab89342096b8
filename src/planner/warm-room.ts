import { sum } from "../api/units.ts";

export interface RamState {
  /** The container's limit, or else the machine's RAM. */
  totalBytes: number;
  /** What is free or holds cached files, mapped ones included. Absent where the system does not tell. */
  reclaimableBytes?: number;
  /** The share of the last ten seconds in which some task waited for memory. */
  pressurePercent?: number;
}

export interface WarmFile {
  /** The same for every path that leads to the file. */
  stamp: string;
  bytes: number;
}

/** The weights that one loaded engine computes with straight from the page cache. */
export interface Mapping {
  files: readonly WarmFile[];
  bytes: number;
  isLocked: boolean;
}

export interface CacheRoom {
  /** Reading more than this would push out mapped weights, or what was read before. */
  freeBytes: number;
  /** How much of each file is mapped, and so needs no further room. By stamp. */
  mapped: ReadonlyMap<string, number>;
}

/** Left for programs to grow into, and for their own cached files. */
const HEADROOM_SHARE = 0.1;

/** Engines that map the same file share its pages. */
function mappedByStamp(mappings: readonly Mapping[]): Map<string, number> {
  const mapped = new Map<string, number>();
  for (const { files, bytes } of mappings) {
    let leftBytes = bytes;
    for (const file of files) {
      const ownBytes = Math.min(file.bytes, leftBytes);
      mapped.set(file.stamp, Math.max(ownBytes, mapped.get(file.stamp) ?? 0));
      leftBytes -= ownBytes;
    }
  }
  return mapped;
}

export const totalMapped = (mapped: CacheRoom["mapped"]): number => sum([...mapped.values()], (bytes) => bytes);

export function cacheRoom(ram: RamState, mappings: readonly Mapping[]): CacheRoom {
  const { totalBytes, reclaimableBytes = totalBytes } = ram;
  const mapped = mappedByStamp(mappings);
  // The system has left locked pages out of what is reclaimable already.
  const unlockedBytes = totalMapped(mapped) - totalMapped(mappedByStamp(mappings.filter(({ isLocked }) => isLocked)));
  return { freeBytes: Math.max(0, Math.floor(reclaimableBytes - unlockedBytes - HEADROOM_SHARE * totalBytes)), mapped };
}

export const unmappedBytes = ({ stamp, bytes }: WarmFile, { mapped }: CacheRoom): number =>
  bytes - (mapped.get(stamp) ?? 0);

/** How much of each file may be read, by stamp, so that none pushes out its own start or a file before it. */
export function shareRoom(files: readonly WarmFile[], room: CacheRoom): Map<string, number> {
  const shares = new Map<string, number>();
  let leftBytes = room.freeBytes;
  for (const file of files) {
    if (shares.has(file.stamp)) continue;
    const needBytes = unmappedBytes(file, room);
    shares.set(file.stamp, needBytes <= leftBytes ? file.bytes : leftBytes);
    leftBytes = Math.max(0, leftBytes - needBytes);
  }
  return shares;
}
