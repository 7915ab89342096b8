import { expect, test } from "vitest";
import { planFolderChanges } from "./folder-placements.ts";

const placed = (name, path, { found = true, generation = 1 } = {}) => ({
  metadata: { name, generation, labels: found ? { "gpuberth.dev/found-in-folder": "true" } : {} },
  spec: { source: `file://${path}` },
});

test("each file gets a unique name, and one that is valid already keeps its own", () => {
  const { create } = planFolderChanges(
    ["/m/A_B.gguf", "/m/a-b.gguf", "/m/mine.GGUF", "/m/big-00001-of-00002.gguf"],
    [placed("mine", "/other.gguf", { found: false })],
  );
  expect(create.map(({ name, alias }) => [name, alias])).toEqual([
    ["a-b", "a-b"],
    ["mine-2", "mine"],
    ["big", "big"],
    ["a-b-2", "A_B"],
  ]);
});

test("only an unedited placement goes with its file", () => {
  const existing = [
    placed("gone", "/m/gone.gguf"),
    placed("edited", "/m/edited.gguf", { generation: 2 }),
    placed("own", "/m/own.gguf", { found: false }),
    placed("here", "/m/here.gguf"),
  ];
  expect(planFolderChanges(["/m/here.gguf"], existing)).toEqual({ create: [], remove: ["gone"] });
});
