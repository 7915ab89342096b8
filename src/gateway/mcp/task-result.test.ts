import { expect, test } from "vitest";
import { resultOf } from "./task-result.ts";

test("the result of many tasks is short, keeps the failure, and names the others", () => {
  const tasks = Array.from({ length: 200 }, (_, index) => {
    const entry = { node: `n${index}`, error: index === 150 ? "Full." : undefined };
    const status = { phase: entry.error ? "Failed" : "Succeeded", progress: entry.error ?? `Warmed ${index}.` };
    return {
      metadata: { namespace: "a", name: `t${index}` },
      status: { ...status, result: { homes: [entry], warmed: [entry] } },
    };
  });
  const { task, otherTasks, homes, warmed, message, omitted } = resultOf(tasks);
  expect([task, otherTasks[0], homes[0].node, warmed[0].node]).toEqual(["a/t150", "a/t0", "n150", "n150"]);
  expect([otherTasks.length, homes.length, warmed.length, omitted]).toEqual([50, 50, 50, 449]);
  expect(message).toBe("Full. Warmed 0. Warmed 1. Warmed 2. Warmed 3. And 195 more.");
});
