import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gguf } from "@huggingface/gguf";
import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { u32, u64 } from "./writer.ts";
import { writeModel } from "../../test/support/models.ts";
import { ModelProblem } from "../api/readiness.ts";
import { arrange, onOneDevice } from "../planner/charges.ts";
import { readHeader } from "./header.ts";
import { describeModel } from "./shape.ts";
import { sizeFor } from "./sizing.ts";

const dir = mkdtempSync(join(tmpdir(), "berth-test-"));
afterAll(() => rmSync(dir, { recursive: true }));
const tiny = readFileSync(writeModel(join(dir, "tiny.gguf")));

const read = (data, bytes = data.length) =>
  readHeader({ name: "m.gguf", bytes, read: async (length) => data.subarray(0, length) });
const patched = (at, bytes) => Buffer.concat([tiny.subarray(0, at), bytes, tiny.subarray(at + bytes.length)]);

test.each([
  ["moe", false],
  ["rerank", false],
  ["tiny", true],
])("the %s shape reads as Hugging Face's own parser reads it", async (shape, largeVocabulary) => {
  const path = writeModel(join(dir, `${shape}.gguf`), shape, 1, { largeVocabulary });
  const [ours, theirs] = [await read(readFileSync(path)), await gguf(path, { allowLocalFile: true })];
  expect(ours.tensors.map(({ name, shape }) => [name, shape])).toEqual(
    theirs.tensorInfos.map(({ name, shape }) => [name, shape.map(Number)]),
  );
  for (const [key, value] of ours.metadata) {
    const expected = theirs.metadata[key];
    expect(value).toEqual(
      value.count ? { count: expected.length } : typeof expected === "boolean" ? Number(expected) : expected,
    );
  }
});

test.each([
  ["empty", Buffer.alloc(0), "is empty"],
  ["cut in its header", tiny.subarray(0, 5000), "is truncated: it ends inside its header"],
  ["one tensor byte short", tiny.subarray(0, -1), `is truncated: its tensors need ${tiny.length} bytes`],
  ["a web page", Buffer.from("\n<!doctype html>"), "is not a GGUF file: it is a web page"],
  [
    "a Git LFS pointer",
    Buffer.from("version https://git-lfs.github.com/spec/v1"),
    "is not a GGUF file: it is a Git LFS pointer",
  ],
  ["safetensors", Buffer.concat([u64(99), Buffer.from('{"a":1}')]), "is not a GGUF file: it is a safetensors file"],
  ["big-endian", patched(4, u32(3 << 24)), "has GGUF version 50331648"],
  ["claiming a vast count", patched(8, u64(2 ** 50)), "is damaged: it claims 1125899906842624 tensors"],
  ["claiming a vast string", patched(24, u64(2 ** 40)), "is damaged: its header claims more than the limit of 64 MiB"],
])("a file that is %s is refused by name", async (_what, data, defect) => {
  await expect(read(data)).rejects.toThrow(`m.gguf ${defect}`);
});

test("no damage to a header gives anything but a model or a refusal", async () => {
  const places = fc.oneof(fc.nat(900), fc.integer({ min: 21_000, max: 27_000 }));
  const property = fc.asyncProperty(
    fc.array(fc.tuple(places, fc.nat(255)), { minLength: 1, maxLength: 3 }),
    async (damage) => {
      const start = Buffer.from(tiny.subarray(0, 40_000));
      for (const [at, byte] of damage) start[at] = byte;
      const outcome = await read(start, tiny.length)
        .then((header) => describeModel("m.gguf", [header]))
        .then((model) => sizeFor({ model, adapters: [] }, { parallel: 4, kvCache: "f16" }).footprint)
        .then((footprint) => arrange(footprint, onOneDevice(footprint, "Cpu")).memory)
        .catch((error) => error);
      return outcome instanceof ModelProblem || Number.isFinite(outcome.totalBytes);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
