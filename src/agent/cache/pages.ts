import { open } from "node:fs/promises";
import { MiB } from "../../api/units.ts";
import { Libc } from "./libc.ts";
import { spansOf, withGauge, type CachedFile } from "./residency.ts";

const CHUNK_BYTES = 4 * MiB;
/** What is read is thrown away, so every reader shares this. */
const sink = Buffer.allocUnsafeSlow(CHUNK_BYTES);

/**
 * Reads what is missing of a file into the page cache, since advice to the kernel would fetch only a few MiB. It asks
 * before each chunk, and resolves with whether it reached the end.
 */
export function readIntoCache(file: CachedFile, mayGoOn: () => boolean | Promise<boolean>): Promise<boolean> {
  return withGauge(file, async (gauge, handle) => {
    // A probe costs more than reading a cached chunk, and turns the kernel's own read-ahead off.
    const exact = gauge?.method === "probe" ? undefined : gauge;
    for (const span of spansOf({ offset: 0, bytes: file.bytes }, CHUNK_BYTES)) {
      if (!(await mayGoOn())) return false;
      if ((await exact?.residentBytes(span)) !== span.bytes) await handle.read(sink, 0, span.bytes, span.offset);
    }
    return true;
  });
}

/** Pages that a program has mapped stay. */
export async function dropFromCache({ path }: Pick<CachedFile, "path">): Promise<void> {
  const [libc, handle] = [await Libc.open(), await open(path)];
  await libc?.advise(handle.fd, "dontNeed");
  await handle.close();
}
