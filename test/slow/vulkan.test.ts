import { readFileSync } from "node:fs";
import { afterAll, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { MODEL_PLACEMENTS } from "../../src/api/model-placement.ts";
import { GiB, MiB, sum } from "../../src/api/units.ts";
import { LlamaBuild } from "../../src/llama/build.ts";
import { Berth, placement } from "../support/berth.ts";
import { startServer } from "../support/by-hand.ts";
import { defaultLlama } from "../support/programs.ts";

const berth = new Berth();
const DRIVER_BYTES = 384 * MiB;
let totalBytes;

const leaveOnEach = (bytes) => berth.setReserve(Math.round(totalBytes - bytes));

/** What the engine reports when it is given the very command that Berth gave it. */
async function rerun(model) {
  const { pid } = berth.engines().find((engine) => engine.model === model);
  const [program, ...args] = readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
  const server = await startServer(program, args.slice(0, args.indexOf("--alias")).concat("--no-warmup"), {
    verbosity: 5,
  });
  await server.stop();
  const layersOn = (device) =>
    new Set(server.log.match(new RegExp(`layer +\\d+ assigned to device ${device}\\b`, "g"))).size;
  return { ...server, layersOn };
}

beforeAll(async () => {
  // This makes ggml take Mesa's software driver for two GPUs.
  vi.stubEnv("GGML_VK_VISIBLE_DEVICES", "0,0");
  const listed = await LlamaBuild.inspect(`${await defaultLlama()}/llama-server`, berth.dir)
    .then((build) => build.listDevices())
    .catch(() => []);
  totalBytes = listed[1]?.name === "Vulkan1" ? listed[1].totalBytes : undefined;
  if (totalBytes) await berth.start(["--host-memory", `${GiB}`]);
});
beforeEach(async ({ skip }) => {
  skip(!totalBytes, "it needs a Vulkan build of llama.cpp, and a driver such as Debian's mesa-vulkan-drivers");
  await berth.kubectl(["delete", "modelplacements", "--all"]);
});
afterAll(() => berth.dispose());

test("a GPU that only the engine lists is found, and the real engine loads and swaps on it", async () => {
  const spec = { contextLength: 512, devices: ["Vulkan0"] };
  const { status } = await berth.place("a", { source: berth.generate("a", "tiny", 1), ...spec });
  await berth.place("b", { source: berth.generate("b", "tiny", 2), ...spec });
  await leaveOnEach(1.7 * status.homes[0].shards[0].bytes);

  const answers = [await berth.ask("a"), await berth.ask("b"), await berth.ask("a")];
  expect(answers[0]).toBe(answers[2]);
  expect(answers[0]).not.toBe(answers[1]);
  expect(berth.engines()).toMatchObject([
    { model: "a", command: expect.stringContaining("--device Vulkan0 --n-gpu-layers 9") },
  ]);
}, 180_000);

test("a model that neither GPU holds is split over both, and the engine puts each layer where the plan said", async () => {
  await leaveOnEach(DRIVER_BYTES + 64 * MiB);
  const source = berth.generate("both", "qwen3");
  await berth.kube.create(MODEL_PLACEMENTS, placement("both", { source, contextLength: 1024 }), "default");
  await expect.poll(async () => (await berth.get("both")).status?.homes.length, { timeout: 200_000 }).toBe(1);
  const [{ shards }] = (await berth.settled("both")).status.homes;
  expect(shards.map(({ device }) => device).sort()).toEqual(["Vulkan0", "Vulkan1"]);
  expect(await berth.ask("both")).toMatch(/^( w\d+){4}$/);

  const engine = await rerun("both");
  for (const { device, layers, bytes } of shards) {
    expect(engine.layersOn(device)).toBe(layers);
    expect(engine.bufferBytes("model|KV|compute", device)).toBeLessThanOrEqual(bytes - DRIVER_BYTES);
  }
}, 300_000);

test("experts that stay on the CPU are charged to RAM, and the split follows what is left of each layer", async () => {
  const roomBytes = DRIVER_BYTES + 38 * MiB;
  await leaveOnEach(roomBytes);
  const spec = { source: berth.generate("experts", "moe"), contextLength: 512 };
  const refused = await berth.place("experts", spec);
  expect(findCondition(refused, "Ready").message).toContain("set cpuOffload to Experts");
  await berth.kube.patch(MODEL_PLACEMENTS, refused.metadata, { spec: { cpuOffload: "Experts" } });
  await expect.poll(async () => (await berth.get("experts")).status.homes.length, { timeout: 200_000 }).toBe(1);
  const { homes, memory } = (await berth.settled("experts")).status;
  const [{ shards, cpuExperts }] = homes;
  expect(cpuExperts).toBeGreaterThanOrEqual(4);
  expect(shards[0].layers).toBeGreaterThan(shards[1].layers + 2);
  expect(await berth.ask("experts")).toMatch(/^( w\d+){4}$/);
  expect(await berth.metric("node-1", "berth_device_memory_bytes", { device: "cpu", use: "claimed" })).toBe(
    memory.hostBytes,
  );

  const engine = await rerun("experts");
  const onGpus = sum(shards, ({ device }) => engine.bufferBytes("model", device));
  expect(memory.hostBytes).toBeGreaterThan(memory.weightsBytes - onGpus);
  expect(memory.weightsBytes - onGpus).toBeGreaterThan(cpuExperts * 6 * MiB);
  for (const { device, layers, bytes } of shards) {
    expect(engine.layersOn(device)).toBe(layers);
    expect(engine.bufferBytes("model|KV|compute", device)).toBeLessThanOrEqual(bytes - DRIVER_BYTES);
    expect(bytes).toBeLessThanOrEqual(roomBytes);
  }
}, 300_000);
