import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { MiB } from "../../src/api/units.ts";
import { SHAPES, writeAdapter, writeModel, writeProjector } from "../support/models.ts";
import { debianLlama, debianLlamaMissing, defaultLlama } from "../support/programs.ts";
import { realModel } from "../support/real-model.ts";
import { estimateAndMeasure } from "../support/sizing.ts";

const dir = mkdtempSync(join(tmpdir(), "berth-test-"));
afterAll(() => rmSync(dir, { recursive: true }));

/** A generated model. `LARGE` gives it a tokenizer of real size. */
function fileOf(shape, options = undefined) {
  const path = join(dir, `${shape}${options ? "-large" : ""}.gguf`);
  return existsSync(path) ? path : writeModel(path, shape, 1, options);
}
const LARGE = { largeVocabulary: true };

const runTool = (name, ...args) => execFileSync(join(debianLlama(), name), args, { stdio: "ignore" });
const inMiB = (bytes) => (bytes / MiB).toFixed(2);

function expectReported({ memory, ...engine }) {
  for (const part of ["weightsBytes", "kvBytes"]) {
    const figures = `${part}: ${inMiB(memory[part])} MiB estimated, ${inMiB(engine[part])} reported`;
    expect(Math.abs(memory[part] - engine[part]), figures).toBeLessThanOrEqual(0.02 * engine[part]);
  }
}

/** Each process is held to the bounds by itself. */
async function expectSized(llama, paths, spec, counts = undefined) {
  const result = await estimateAndMeasure(await llama(), paths, { ...spec, isFilled: true }, counts);
  expectReported(result);
  for (const [index, peak] of result.peaks.entries()) {
    const { bytes } = result.home.shards[index];
    const figures = `${inMiB(bytes)} MiB estimated, ${inMiB(peak)} held`;
    expect(bytes, figures).toBeGreaterThanOrEqual(peak);
    expect(bytes - peak, figures).toBeLessThanOrEqual(Math.max(0.1 * peak, 64 * MiB));
  }
  return result;
}

const SMALL_CONTEXTS = { "1b": 128, small: 256, swa: 512, wide: 512 };
const contextFor = (shape) => ({ contextLength: SMALL_CONTEXTS[shape] ?? 1024 });
// The largest is for GPUs: it takes a CPU minutes to fill its context.
const LOADABLE = Object.keys(SHAPES).filter((shape) => !["unsupported", "8b"].includes(shape));

describe("the default build", () => {
  test.for(LOADABLE)("%s, with a full context", async (shape) => {
    await expectSized(defaultLlama, { model: fileOf(shape) }, contextFor(shape));
  });

  test.for(["q8_0", "q4_0"])("a cache in %s", async (kvCache) => {
    await expectSized(defaultLlama, { model: fileOf("tiny") }, { contextLength: 1024, kvCache });
  });
});

describe.for([
  { name: "default", llama: defaultLlama },
  { name: "Debian", llama: debianLlama, missing: debianLlamaMissing },
])("the $name build", ({ llama, missing }) => {
  const check = test.skipIf(missing);
  const spec = { contextLength: 512 };

  check.for(["tiny", "swa", "hybrid", "uneven", "latent", "unfamiliar"])("E1: %s at 4k and 32k", async (shape) => {
    for (const contextLength of [4096, 32_768]) {
      const result = await estimateAndMeasure(await llama(), { model: fileOf(shape) }, { contextLength });
      expectReported(result);
      expect(result.memory.uncertain).toBeUndefined();
      if (shape !== "unfamiliar") continue;
      expect(result.headerOnly.uncertain).toBe(true);
      expect(result.headerOnly.kvBytes).toBeGreaterThan(1.5 * result.kvBytes);
    }
  });

  check("a sliding window that is shorter than the context", async () => {
    const { server } = await expectSized(llama, { model: fileOf("unfamiliar") }, { contextLength: 4096 });
    expect(server.log.includes("created context checkpoint")).toBe(llama === debianLlama);
  });

  check("a large vocabulary in 32 slots", async () => {
    await expectSized(llama, { model: fileOf("tiny", LARGE) }, { contextLength: 2048, parallel: 32 });
  });

  check("a decoder that embeds", async () => {
    await expectSized(llama, { model: fileOf("pooled", LARGE) }, { contextLength: 1024 });
  });

  check("a projector", async () => {
    await expectSized(llama, { model: fileOf("tiny"), projector: writeProjector(join(dir, "mmproj.gguf")) }, spec);
  });

  check("a draft", async () => {
    await expectSized(llama, { model: fileOf("tied", LARGE), draft: fileOf("tiny", LARGE) }, spec);
  });

  check("an adapter", async () => {
    await expectSized(llama, { model: fileOf("tiny"), adapters: [writeAdapter(join(dir, "lora.gguf"))] }, spec);
  });

  check("a trained model", { timeout: 600_000 }, async ({ skip }) => {
    const model = await realModel().catch((error) => skip(`the model cannot be had: ${error.message}`));
    await expectSized(llama, { model }, spec);
  });
});

describe.skipIf(debianLlamaMissing)("Debian's build", () => {
  test.for(["swa", "moe", "hybrid", "wide", "embedding"])("%s, with a full context", async (shape) => {
    await expectSized(debianLlama, { model: fileOf(shape) }, contextFor(shape));
  });

  test("a model in several files", async () => {
    runTool("llama-gguf-split", "--split-max-tensors", "30", fileOf("tiny"), join(dir, "parts"));
    await expectSized(debianLlama, { model: join(dir, "parts-00001-of-00003.gguf") }, { contextLength: 512 });
  });

  test("Q4_K_M, which the CPU may repack", async () => {
    const model = join(dir, "q4.gguf");
    runTool("llama-quantize", "--allow-requantize", fileOf("qwen3"), model, "Q4_K_M");
    await expectSized(debianLlama, { model }, { contextLength: 512 });
  });

  test("a split in three, with a large output layer", async () => {
    const { peaks } = await expectSized(
      debianLlama,
      { model: fileOf("tiny", LARGE) },
      { contextLength: 1024 },
      [3, 3, 3],
    );
    expect(peaks).toHaveLength(3);
  });

  test("a split whose head sends large tensors", async () => {
    await expectSized(debianLlama, { model: fileOf("1b") }, { contextLength: 512 }, [5, 6, 6]);
  });

  test("a split in three, with a long context", async () => {
    await expectSized(debianLlama, { model: fileOf("uneven") }, { contextLength: 8192 }, [2, 3, 2]);
  });
});
