import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { readIntoCache } from "./pages.ts";
import { Prewarmer } from "./prewarmer.ts";
import { ReadAhead } from "./read-ahead.ts";
import { measureResidency } from "./residency.ts";
import { Warmth } from "./warmth.ts";

vi.mock("./pages.ts");
vi.mock("./residency.ts");
vi.mock("../../runtime/time.ts", async (original) => ({ ...(await original()), pause: async () => undefined }));

const file = (name) => ({ path: name, stamp: name, bytes: 100 });
const log = { warn: () => undefined };
const settled = () => new Promise(setImmediate);
/** A page cache, as the bytes that it holds of each file. */
let cached, warmth;

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["performance"] });
  [cached, warmth] = [{}, new Warmth(() => undefined)];
  measureResidency.mockImplementation(async ({ stamp }) => ({ method: "mincore", residentBytes: cached[stamp] ?? 0 }));
  readIntoCache.mockImplementation(async ({ stamp, bytes }) => Boolean((cached[stamp] = bytes) + 1));
});
afterEach(() => vi.useRealTimers());

test("queued models share the room, get more as the queue moves, and are remembered to have been cold", async () => {
  const room = () => ({ freeBytes: 130, mapped: new Map() });
  const ahead = new ReadAhead({ warmth, filesOf: (uid) => [file(uid)], room, log });
  ahead.want([], ["a", "b", "c"]);
  await settled();
  expect(cached).toEqual({ a: 100, b: 30, c: 0 });
  await warmth.measure(file("a"));
  expect(ahead.take("a").missingBytes).toBe(100);
  ahead.want([], ["b", "c"]);
  await settled();
  expect(cached).toMatchObject({ b: 100, c: 30 });
  expect(ahead.take("b").missingBytes).toBe(100);
});

/** Has the kernel drop the file after each stay, and gives the number of reads after which it was given up. */
async function keepThrough(prewarmer, staysInMinutes) {
  const files = [file("a")];
  const review = async () => (prewarmer.keepWarm(files, files), settled());
  for (const minutes of staysInMinutes) {
    await review();
    vi.advanceTimersByTime(minutes * 60_000);
    await review();
    cached.a = 0;
    await warmth.measure(files[0]);
  }
  return prewarmer.givenUpAfter(files[0]);
}

test.each([
  [[3, 3, 3, 3, 3], 5],
  [[3, 3, 3, 3, 31], undefined],
  [[3, 3, 31, 3, 3, 3], undefined],
])("a file that stays for %j minutes is given up after %s reads", async (stays, reads) => {
  expect(await keepThrough(new Prewarmer(warmth, () => false, log), stays)).toBe(reads);
});

test("a file's failures are kept while it is out of the plan, and forgotten with its model", async () => {
  readIntoCache.mockRejectedValue(new Error("EIO"));
  const prewarmer = new Prewarmer(warmth, () => false, log);
  await keepThrough(prewarmer, [3, 3, 3, 3, 3]);
  const after = (known) => {
    prewarmer.keepWarm([], known);
    return [prewarmer.givenUpAfter(file("a")), prewarmer.failureOf(file("a"))];
  };
  expect([after([file("a")]), after([])]).toEqual([
    [5, "EIO"],
    [undefined, undefined],
  ]);
});
