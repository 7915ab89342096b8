import { open, statfs, type FileHandle } from "node:fs/promises";
import { messageOf } from "../../api/errors.ts";
import { GiB, MiB } from "../../api/units.ts";
import type { Residency } from "../../rpc/generated/memory.ts";
import type { LocalFile } from "../models/folders.ts";
import { Libc, type Span } from "./libc.ts";
import { probeShare } from "./read-probe.ts";

export type CachedFile = Pick<LocalFile, "path" | "bytes" | "stamp">;

/** One way to tell how much of an open file is in RAM. */
export interface Gauge {
  method: NonNullable<Residency["method"]>;
  residentBytes(span: Span): Promise<number>;
}

const OVERLAYFS = 0x794c7630;
/** It caches outside the page cache. */
const ZFS = 0x2fc12fc1;
const MAPPED_AT_ONCE_BYTES = GiB;
const GLANCE_BYTES = MiB;

export const spansOf = ({ offset, bytes }: Span, stepBytes: number): Span[] =>
  Array.from({ length: Math.ceil(bytes / stepBytes) }, (_, index) => ({
    offset: offset + index * stepBytes,
    bytes: Math.min(stepBytes, bytes - index * stepBytes),
  }));

/** Opens a file for the work, with the best gauge that tells the truth about it. There is none outside Linux. */
export async function withGauge<T>(
  file: CachedFile,
  work: (gauge: Gauge | undefined, handle: FileHandle) => Promise<T>,
): Promise<T> {
  const [libc, handle] = [await Libc.open(), await open(file.path)];
  try {
    return await work(libc && (await chooseGauge(libc, handle.fd, file)), handle);
  } finally {
    await handle.close();
  }
}

async function chooseGauge(libc: Libc, fd: number, file: CachedFile): Promise<Gauge> {
  const counting = (method: "cachestat" | "mincore", stepBytes: number): Gauge => ({
    method,
    async residentBytes(span) {
      let pages = 0;
      for (const step of spansOf(span, stepBytes)) {
        const count = await libc[method](fd, step);
        if (count === undefined) throw new Error(`${method} failed`);
        pages += count;
      }
      return Math.min(span.bytes, pages * libc.pageBytes);
    },
  });
  const { type } = await statfs(file.path);
  const pastTheEnd = { offset: (Math.ceil(file.bytes / GiB) + 1) * GiB, bytes: libc.pageBytes };
  // On overlayfs it succeeds, and sees no pages.
  if (type !== OVERLAYFS && type !== ZFS && (await libc.cachestat(fd, pastTheEnd)) !== undefined)
    return counting("cachestat", 16 * GiB);
  // To a caller that may not know, it calls every page resident, even one that does not exist.
  if (type !== ZFS && (await libc.mincore(fd, pastTheEnd)) === 0) return counting("mincore", MAPPED_AT_ONCE_BYTES);
  return {
    method: "probe",
    residentBytes: async (span) => Math.round(span.bytes * (await probeShare(libc, fd, span))),
  };
}

/** It never fails, and leaves the cache as it was. */
export function measureResidency(file: CachedFile): Promise<Residency> {
  return withGauge(file, async (gauge): Promise<Residency> => {
    if (!gauge) return { reason: "The page cache can be measured only on Linux with glibc." };
    const residentBytes = file.bytes > 0 ? await gauge.residentBytes({ offset: 0, bytes: file.bytes }) : 0;
    return { method: gauge.method, residentBytes };
  }).catch((error: unknown) => ({ reason: `It cannot be measured: ${messageOf(error)}.` }));
}

/** Whether two small spans are in RAM. It costs the same for a file of any size. */
export function looksResident(file: CachedFile): Promise<boolean> {
  return withGauge(file, async (gauge) => {
    for (const share of [0.3, 0.8]) {
      const offset = Math.floor((file.bytes * share) / GLANCE_BYTES) * GLANCE_BYTES;
      const bytes = Math.min(GLANCE_BYTES, file.bytes - offset);
      if (gauge && (await gauge.residentBytes({ offset, bytes })) < bytes) return false;
    }
    return true;
  });
}
