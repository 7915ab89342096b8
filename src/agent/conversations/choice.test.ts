import { expect, test } from "vitest";
import { afterMiss, beyondLimits, UNTRIED } from "./choice.ts";

test("what is too old goes, and then the oldest of what does not fit", () => {
  const all = [
    { usedAt: 10, bytes: 1 },
    { usedAt: 60, bytes: 2 },
    { usedAt: 70, bytes: 6 },
    { usedAt: 80, bytes: 5 },
  ];
  expect(beyondLimits(all, { bytes: 10, lifetimeMs: 50 }, 100)).toEqual([all[0], all[2]]);
});

test("pauses begin with the third miss, and grow up to a limit", () => {
  let merit = UNTRIED;
  expect(Array.from({ length: 7 }, () => (merit = afterMiss(merit)).pausedRuns)).toEqual([0, 0, 4, 8, 16, 32, 32]);
});
