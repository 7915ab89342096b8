import { execFileSync } from "node:child_process";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Nvml } from "../../src/agent/devices/nvml.ts";
import { MiB } from "../../src/api/units.ts";
import { Berth } from "../support/berth.ts";

// Nothing here changes a setting of the card. BERTH_LLAMA_CPP names a CUDA or Vulkan build, if PATH has none.

const nvml = await Nvml.open().catch(() => undefined);
const gpu = nvml && (await nvml.count()) > 0 ? await nvml.gpu(0) : undefined;

describe.skipIf(!gpu)(gpu ? `on ${gpu.name}` : "on a real card (skipped: this machine has no NVIDIA GPU)", () => {
  const answers = {};
  let berth, usedAtRest;

  const used = async () => (await nvml.read(gpu.uuid)).usedBytes;

  beforeAll(async () => {
    berth = new Berth();
    const build = process.env.BERTH_LLAMA_CPP ? ["--llama-cpp", process.env.BERTH_LLAMA_CPP] : [];
    await berth.start(build, { CUDA_VISIBLE_DEVICES: gpu.uuid });
    usedAtRest = await used();
    await berth.place("a", { source: berth.generate("a", "small", 1, { largeVocabulary: true }) });
    const { status } = await berth.place("b", { source: berth.generate("b", "small", 2, { largeVocabulary: true }) });
    // A reserve that leaves room for one of them.
    const { totalBytes } = await nvml.read(gpu.uuid);
    const reserve = Math.round(totalBytes - usedAtRest - 1.8 * status.homes[0].shards[0].bytes);
    await berth.setReserve(reserve);
  });
  afterAll(() => berth.dispose());

  test("the card is known by the UUID and the free memory that nvidia-smi gives", async () => {
    const query = ["--id", gpu.uuid, "--query-gpu=memory.free", "--format=csv,noheader,nounits"];
    const freeBytes = Number(execFileSync("nvidia-smi", query, { encoding: "utf8" })) * MiB;
    const { totalBytes, usedBytes } = await nvml.read(gpu.uuid);
    expect(Math.abs(totalBytes - usedBytes - freeBytes)).toBeLessThan(64 * MiB);
    expect((await berth.get("a")).status.homes[0].shards[0].device).toBe(gpu.uuid);
  });

  test("a model loads onto the card, and is charged at least what it holds", async () => {
    answers.a = await berth.ask("a");
    const { weightsBytes, kvBytes, hostBytes } = (await berth.get("a")).status.memory;
    const held = (await used()) - usedAtRest;
    expect(held).toBeGreaterThan(weightsBytes + kvBytes - hostBytes);
    await expect
      .poll(() => berth.metric("node-1", "berth_device_memory_bytes", { device: gpu.uuid, use: "claimed" }))
      .toBeGreaterThan(held - 64 * MiB);
  });

  test("two models take turns, each with its own answer", async () => {
    for (const model of [..."bababa"]) {
      expect(await berth.ask(model)).toBe((answers[model] ??= await berth.ask(model)));
      expect(await berth.resident()).toEqual([model]);
    }
    expect(answers.a).not.toBe(answers.b);
  });

  test("when an unload returns, the driver shows the memory free", async () => {
    await (await berth.mcp()).call("unload_model");
    expect((await used()) - usedAtRest).toBeLessThan(64 * MiB);
  });
});
