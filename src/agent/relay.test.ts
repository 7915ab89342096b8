import { PassThrough, Writable } from "node:stream";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { relay } from "./relay.ts";

beforeEach(() => vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
afterEach(() => vi.useRealTimers());

/** Sends a numbered token after each gap. Gives how long each took to come out, and the number of writes. */
async function send(gaps, end = (from) => from.end()) {
  const [from, sentAt, delays] = [new PassThrough(), [], []];
  let writes = 0;
  const to = new Writable({
    write(chunk, _, done) {
      writes++;
      for (const token of chunk) delays.push([token, performance.now() - sentAt[token]]);
      done();
    },
  });
  const relayed = relay(from, to, () => undefined).catch(({ message }) => message);
  for (const [token, gap] of gaps.entries()) {
    await vi.advanceTimersByTimeAsync(gap);
    sentAt.push(performance.now());
    from.write(Buffer.of(token));
    await new Promise(setImmediate);
  }
  end(from);
  const failure = await relayed;
  expect(delays.map(([token]) => token)).toEqual([...gaps.keys()]);
  return { delays: delays.map(([, delay]) => delay), writes, failure };
}

test("slow tokens never wait", async () => {
  expect((await send(Array(20).fill(55))).delays).toEqual(Array(20).fill(0));
});

test("fast tokens travel together, but not the first ones or the last, and none waits out a pause", async () => {
  const { delays, writes } = await send([...Array(100).fill(2), 5000, 2, 2]);
  expect([...delays.slice(0, 8), delays.at(-1)]).toEqual(Array(9).fill(0));
  expect(Math.max(...delays)).toBeLessThanOrEqual(50);
  expect(writes).toBeLessThan(20);
});

test("what came before a failure is passed on", async () => {
  expect((await send(Array(12).fill(1), (from) => from.destroy(new Error("it died")))).failure).toBe("it died");
});
