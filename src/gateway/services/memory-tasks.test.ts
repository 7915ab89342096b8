import { expect, test } from "vitest";
import { findHolders } from "./memory-tasks.ts";

const MODELS = ["/m/x.gguf", "/m/y-00001-of-00002.gguf"];
const answering = (paths) => (node) =>
  paths[node] ? Promise.resolve(paths[node].map((path) => ({ path }))) : Promise.reject(new Error("Silent."));
const agents = {
  files: answering({ bare: [], b: MODELS, c: MODELS }),
  residency: answering({ bare: [], b: MODELS, c: [...MODELS, "/m/mmproj-x.gguf"] }),
};

test.each([
  ["/m/x.gguf", ["b", "c"]],
  ["/m/y-00002-of-00002.gguf", ["b", "c"]],
  ["/m/mmproj-x.gguf", ["c"]],
  ["/m/mistyped.gguf", ["b"]],
  ["/elsewhere/x.gguf", ["bare"]],
])("%s is warmed on %o", async (path, holders) => {
  expect(await findHolders(agents, ["silent", "bare", "b", "c"], path)).toEqual(holders);
});
