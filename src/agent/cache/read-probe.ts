import { once } from "node:events";
import { MessageChannel, Worker } from "node:worker_threads";
import type { Libc, Span } from "./libc.ts";

const MOST_SAMPLES = 192;
const PAGES_PER_SAMPLE = 64;
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

/**
 * A cached read takes microseconds, which only a thread of its own can time. A read missed if the thread's count of disk
 * reads rose, or, since some file systems keep no count, if it was much slower than the same read again. A slow disk
 * gets fewer samples.
 */
const TIMER_SOURCE = `
const { readFileSync, readSync } = require("node:fs");
const [SLOW_MS, ALLOWED_MS, byte] = [0.1, 500, Buffer.alloc(1)];
function diskBytes() {
  try {
    return /^read_bytes: (\\d+)/m.exec(readFileSync("/proc/thread-self/io", "utf8"))[1];
  } catch {}
}
function timeRead(fd, offset) {
  const startedAt = performance.now();
  readSync(fd, byte, 0, 1, offset);
  return performance.now() - startedAt;
}
require("node:worker_threads").parentPort.on("message", ({ fd, offsets, port }) => {
  const [misses, deadline] = [[], performance.now() + ALLOWED_MS];
  try {
    for (const offset of offsets) {
      const before = diskBytes();
      misses.push(timeRead(fd, offset) - timeRead(fd, offset) > SLOW_MS || diskBytes() !== before);
      if (performance.now() > deadline) break;
    }
    port.postMessage({ misses });
  } catch (error) {
    port.postMessage({ failure: error.message });
  }
});`;

let timer: Worker | undefined;

async function timeReads(fd: number, offsets: number[]): Promise<boolean[]> {
  if (!timer) (timer = new Worker(TIMER_SOURCE, { eval: true, execArgv: [] })).unref();
  const { port1, port2 } = new MessageChannel();
  timer.postMessage({ fd, offsets, port: port2 }, [port2]);
  const [{ misses, failure }] = (await once(port1, "message")) as [{ misses?: boolean[]; failure?: string }];
  port1.close();
  if (!misses) throw new Error(failure);
  return misses;
}

/** Estimates the cached share of a span from single pages, and gives back each that it had to fetch. */
export async function probeShare(libc: Libc, fd: number, span: Span): Promise<number> {
  const { pageBytes } = libc;
  const pages = Math.ceil(span.bytes / pageBytes);
  // Any first few are spread evenly. The start is new each time, so that a page that stayed is not taken for the rest.
  const start = Math.random();
  const offsets = Array.from(
    { length: Math.min(MOST_SAMPLES, Math.ceil(pages / PAGES_PER_SAMPLE)) },
    (_, index) => span.offset + Math.floor(((start + index * GOLDEN_RATIO) % 1) * pages) * pageBytes,
  );
  // Otherwise each miss would fetch its neighbours too.
  await libc.advise(fd, "random");
  const misses = await timeReads(fd, offsets);
  const fetched = offsets.filter((_, index) => misses[index]);
  for (const offset of fetched) await libc.advise(fd, "dontNeed", { offset, bytes: pageBytes });
  return 1 - fetched.length / misses.length;
}
