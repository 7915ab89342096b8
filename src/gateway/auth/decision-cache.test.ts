import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { DecisionCache } from "./decision-cache.ts";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const [yes, no, away] = [async () => true, async () => false, () => Promise.reject(new Error("away"))];

async function cacheThatSaid(ask, agoMs) {
  const cache = new DecisionCache();
  await cache.get("key", ask);
  await vi.advanceTimersByTimeAsync(agoMs);
  return cache;
}

test("a right is renewed in the background after 30 s", async () => {
  const cache = await cacheThatSaid(yes, 29_000);
  expect(await cache.get("key", no)).toBe(true);
  await vi.advanceTimersByTimeAsync(2000);
  expect(await cache.get("key", no)).toBe(true);
  await vi.advanceTimersByTimeAsync(1);
  expect(await cache.get("key", no)).toBe(false);
});

test("a right that was revoked during a pause does not serve once more", async () => {
  expect(await (await cacheThatSaid(yes, 600_000)).get("key", no)).toBe(false);
});

test("a new right takes effect within seconds", async () => {
  expect(await (await cacheThatSaid(no, 2100)).get("key", yes)).toBe(true);
});

test("in an outage a known right serves for an hour, and changes and strangers get 503", async () => {
  const cache = await cacheThatSaid(yes, 3_500_000);
  expect(await cache.get("key", away)).toBe(true);
  await expect(cache.get("key", away, "neither")).rejects.toMatchObject({ status: 503 });
  await expect(cache.get("stranger", away)).rejects.toMatchObject({ status: 503 });
  await vi.advanceTimersByTimeAsync(200_000);
  await expect(cache.get("key", away)).rejects.toMatchObject({ status: 503 });
});

test("a flood of strangers is turned away past the limit, and costs a known caller nothing", async () => {
  const cache = new DecisionCache(2);
  await cache.get("key", yes);
  for (let count = 0; count < 25_000; count++) await cache.get(`stranger-${count}`, no);
  for (const key of ["slow", "slower"]) void cache.get(key, () => new Promise(() => undefined));
  await expect(cache.get("third", no)).rejects.toMatchObject({ status: 429 });
  expect(await cache.get("key", away)).toBe(true);
});
