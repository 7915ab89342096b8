import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { WorkQueue } from "./work-queue.ts";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

function queueOf(work) {
  const [starts, createdAt] = [[], performance.now()];
  const reconcile = (key) => (starts.push([key, performance.now() - createdAt]), work(starts.length));
  return { queue: new WorkQueue({ workers: 2, reconcile, onError() {} }), starts };
}

test("duplicates merge, and a key that changes while it is worked on runs once more, afterwards", async () => {
  const { queue, starts } = queueOf(() => new Promise((resolve) => setTimeout(resolve, 10)));
  for (const key of "aab") queue.add(key);
  await vi.advanceTimersByTimeAsync(5);
  for (const key of "aa") queue.add(key);
  await vi.advanceTimersByTimeAsync(100);
  expect(starts).toEqual([
    ["a", 0],
    ["b", 0],
    ["a", 10],
  ]);
});

test("a failing key backs off, and a success may ask for a later look", async () => {
  const { queue, starts } = queueOf((attempt) =>
    attempt <= 3 ? Promise.reject(new Error()) : attempt === 4 ? 1000 : undefined,
  );
  queue.add("a");
  await vi.advanceTimersByTimeAsync(60_000);
  expect(starts.map(([, at]) => Math.floor(at / 10) * 10)).toEqual([0, 50, 150, 350, 1350]);
});
