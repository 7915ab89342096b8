import { expect, test } from "vitest";
import { GiB, MiB } from "../api/units.ts";
import { arrange, onOneDevice } from "../planner/charges.ts";
import { describeModel } from "./shape.ts";
import { dryRunSettings, footprintOf, kvScaleFrom, runSettings } from "./sizing.ts";

const SPEC = { parallel: 4, kvCache: "f16" };
const tensor = (name) => ({ name, shape: [512, 1000], type: { name: "F16" }, elements: 512_000, bytes: 1_024_000 });

function shapeOf(keys, family = "llama", tensors = ["token_embd.weight", "output.weight"]) {
  const own = { block_count: 4, embedding_length: 512, context_length: 131072, "attention.head_count": 8, ...keys };
  const metadata = new Map([
    ["general.architecture", family],
    ...Object.entries(own).map(([key, value]) => [`${family}.${key}`, value]),
  ]);
  return describeModel("m.gguf", [{ metadata, tensors: tensors.map(tensor), fileBytes: 1 }]);
}

function arranged(model, spec = {}, device = "Cpu", kvScale = undefined) {
  const settings = runSettings(model, { ...SPEC, ...spec });
  const footprint = footprintOf({ model, adapters: [] }, settings, { kvScale, excessBytes: {} });
  return arrange(footprint, onOneDevice(footprint, device));
}

const estimate = (...given) => arranged(...given).charge.device;

test("the context is 8192, or the trained length if less", () => {
  expect(runSettings(shapeOf({}), SPEC).context).toBe(8192);
  expect(runSettings(shapeOf({ context_length: 2048 }), SPEC).context).toBe(2048);
});

test("the KV cache follows heads, type, padding and latent attention", () => {
  expect(estimate(shapeOf({})).kvBytes).toBe(4 * 8192 * 8 * 128 * 2);
  expect(estimate(shapeOf({ "attention.head_count_kv": [0, 2, 0, 4] })).kvBytes).toBe(8192 * 6 * 128 * 2);
  expect(estimate(shapeOf({}), { contextLength: 1000, kvCache: "q8_0" }).kvBytes).toBe((4 * 1024 * 8 * 128 * 34) / 32);
  const latent = {
    "attention.head_count_kv": 1,
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
  };
  expect(estimate(shapeOf(latent)).kvBytes).toBe(4 * 8192 * 576 * 2);
});

test("a recurrent layer holds state for each slot, whatever the context", () => {
  const mamba = shapeOf(
    { "attention.head_count": 0, "ssm.conv_kernel": 4, "ssm.inner_size": 1024, "ssm.state_size": 16 },
    "mamba",
  );
  expect(estimate(mamba, { contextLength: 100_000 }).kvBytes).toBe(4 * (3 * 1024 + 16 * 1024) * 4 * 4);
});

test("a GPU is not charged the input embeddings, unless the output layer shares them", () => {
  expect(estimate(shapeOf({}), {}, "Gpu").weightsBytes).toBe(1_024_000);
  expect(estimate(shapeOf({}, "llama", ["token_embd.weight"]), {}, "Gpu").weightsBytes).toBe(1_024_000);
  expect(arranged(shapeOf({}), {}, "Gpu").charge.host.weightsBytes).toBe(1_024_000);
  expect(estimate(shapeOf({})).weightsBytes).toBe(2_048_000);
  expect(estimate(shapeOf({}, "llama", ["token_embd.weight"])).weightsBytes).toBe(1_024_000);
});

test("the kind of model follows from its header", () => {
  expect(shapeOf({}).kind).toBe("Chat");
  expect(shapeOf({ pooling_type: 3 }, "qwen3").kind).toBe("Embedding");
  expect(shapeOf({ pooling_type: 4 }, "qwen3").kind).toBe("Rerank");
  expect(shapeOf({}, "nomic-bert").kind).toBe("Embedding");
  expect(() => shapeOf({}, "clip", ["v.patch_embd.weight"])).toThrow('m.gguf is a GGUF file of the family "clip"');
});

test("sliding layers have their own window and head size, and shared layers no cache", () => {
  const attention = {
    head_count_kv: 1,
    key_length: 512,
    value_length: 512,
    key_length_swa: 256,
    value_length_swa: 256,
    sliding_window: 512,
    sliding_window_pattern: [1, 0, 1, 0],
    shared_kv_layers: 2,
  };
  const shape = shapeOf(
    Object.fromEntries(Object.entries(attention).map(([key, value]) => [`attention.${key}`, value])),
    "gemma4",
  );
  expect(estimate(shape).kvBytes).toBe(((4 * 512 + 512) * 512 + 8192 * 1024) * 2);
});

test("an unknown family is uncertain until a dry run, and a cache that its header hides is not taken for none", () => {
  const shape = shapeOf({ "attention.head_count": 0 }, "novel");
  expect(arranged(shape).memory).toMatchObject({ uncertain: true, kvBytes: 4 * 8192 * 2 * 512 * 2 });
  const { uncertain, kvBytes } = arranged(shape, {}, "Cpu", 0.5).memory;
  expect([uncertain, kvBytes]).toEqual([undefined, 4 * 8192 * 512 * 2]);
});

test("a dry run that agrees to the MiB changes nothing", () => {
  const shape = shapeOf({}, "novel");
  const settings = runSettings(shape, { ...SPEC, kvCache: "q4_0", contextLength: 1024 });
  expect(kvScaleFrom(2 * MiB, shape, settings)).toBe(1);
  expect(kvScaleFrom(4 * MiB, shape, settings)).toBe(2);
});

test("the dry run of a sliding window has the cells of a shared cache", () => {
  const shape = shapeOf({ "attention.sliding_window": 1024 }, "novel");
  expect(dryRunSettings(shape, runSettings(shape, SPEC))).toMatchObject({ slots: 1, microBatch: 3 * 1024 + 512 });
  expect(dryRunSettings(shape, runSettings(shape, { ...SPEC, contextLength: 4096 }))).toMatchObject({ slots: 4 });
});

test("checkpoints are charged to RAM, also where only the dry run shows that layers slide", () => {
  const ramOf = (family, kvScale, build = undefined) => {
    const shape = { ...shapeOf({ "attention.sliding_window": 512 }, family), build };
    return arranged(shape, {}, "Gpu", kvScale).memory.hostBytes;
  };
  const [plain, cellBytes] = [ramOf("novel", 1), 2 * 512 * 2];
  expect(ramOf("gemma2", 1, { isLean: true }) - plain).toBe(2 * 4 * 512 * 2 * cellBytes);
  expect(ramOf("gemma2", 1) - plain).toBe(0);
  expect(ramOf("novel", 0.5, { isLean: true }) - plain).toBe(2 * 4 * 512 * 4 * cellBytes);
});

test("only a build with BLAS is charged an expanded matrix, and only on the CPU", () => {
  const shape = shapeOf({ feed_forward_length: GiB / 2048 });
  const saving = (device) =>
    arranged(shape, {}, device).memory.totalBytes -
    arranged({ ...shape, build: { hasBlas: false } }, {}, device).memory.totalBytes;
  expect([saving("Cpu"), saving("Gpu")]).toEqual([GiB, 0]);
});
