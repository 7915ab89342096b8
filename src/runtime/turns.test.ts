import { expect, test } from "vitest";
import { pause } from "./time.ts";
import { Turns } from "./turns.ts";

test("work waits for earlier work, and goes on after its failure", async () => {
  const turns = new Turns();
  const order = [];
  const failing = turns.take(async () => {
    await pause(20);
    order.push("first");
    throw new Error("broken");
  });
  const second = turns.take(() => order.push("second"));
  await expect(failing).rejects.toThrow("broken");
  expect(await second).toBe(2);
  expect(order).toEqual(["first", "second"]);
});
