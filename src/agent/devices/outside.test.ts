import { expect, test } from "vitest";
import { outsideUse } from "./outside.ts";

test("with exact figures, outside use is what remains", () => {
  expect(outsideUse(900, [{ atLeastBytes: 500, atMostBytes: 500 }], 0)).toBe(400);
  expect(outsideUse(300, [], 700)).toBe(300);
});

test("without them, the last figure stands until the reading rules it out", () => {
  const engine = [{ atLeastBytes: 400, atMostBytes: 600 }];
  expect(outsideUse(700, engine, 200)).toBe(200);
  expect(outsideUse(950, engine, 200)).toBe(350);
  expect(outsideUse(450, engine, 200)).toBe(50);
});
