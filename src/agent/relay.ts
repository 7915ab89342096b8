import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";

/** Enough for the events that come before the first token on any route. */
const UNGATHERED_CHUNKS = 8;
/** Twenty updates a second still read as a steady flow. */
const GATHER_MS = 50;

/**
 * Copies an answer, and leaves `to` open. Each write wakes the gateway and the client, on cores that an engine may need,
 * so tokens that come faster than anyone can read them travel together. The first ones and the last never wait.
 */
export async function relay(from: Readable, to: Writable, onProgress: () => void): Promise<void> {
  let [gathered, gatheredBytes, count, sentAt] = [[] as Buffer[], 0, 0, -Infinity];
  let timer: NodeJS.Timeout | undefined;
  const send = (): void => {
    clearTimeout(timer);
    timer = undefined;
    if (gatheredBytes === 0) return;
    const hasRoom = to.write(Buffer.concat(gathered, gatheredBytes));
    [gathered, gatheredBytes, sentAt] = [[], 0, performance.now()];
    onProgress();
    if (!hasRoom) from.pause();
  };
  to.on("drain", () => from.resume());
  from.on("data", (chunk: Buffer) => {
    gathered.push(chunk);
    gatheredBytes += chunk.length;
    const isDue = performance.now() - sentAt >= GATHER_MS || gatheredBytes >= to.writableHighWaterMark;
    if (++count <= UNGATHERED_CHUNKS || isDue) send();
    else timer ??= setTimeout(send, GATHER_MS);
  });
  await finished(from).finally(send);
}
