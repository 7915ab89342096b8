import { EngineRefusal } from "../errors.ts";
import type { Answer } from "./inference.ts";

const EVENT_END = "\n\n";

export async function readWhole({ body }: Answer): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of body) chunks.push(chunk);
  return Buffer.concat(chunks);
}

export async function throwIfRefused(answer: Answer): Promise<void> {
  if (answer.status >= 400) throw new EngineRefusal(answer.status, (await readWhole(answer)).toString());
}

/** Regroups a stream of server-sent events so that each piece ends where an event does. Anything may then follow it. */
export async function* wholeEvents(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
  let pending: Buffer = Buffer.alloc(0);
  for await (const chunk of chunks) {
    pending = pending.length > 0 ? Buffer.concat([pending, chunk]) : chunk;
    const end = pending.lastIndexOf(EVENT_END);
    if (end < 0) continue;
    yield pending.subarray(0, end + EVENT_END.length);
    pending = pending.subarray(end + EVENT_END.length);
  }
  if (pending.length > 0) yield pending;
}
