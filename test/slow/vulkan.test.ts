import { expect, onTestFinished, test, vi } from "vitest";
import { LlamaBuild } from "../../src/llama/build.ts";
import { Berth } from "../support/berth.ts";
import { defaultLlama } from "../support/programs.ts";

test("a GPU that only the engine lists is found, and the real engine loads and swaps on it", async ({ skip }) => {
  // This makes ggml take Mesa's software driver for a GPU.
  vi.stubEnv("GGML_VK_VISIBLE_DEVICES", "0");
  const berth = new Berth();
  onTestFinished(() => berth.dispose());
  const listed = await LlamaBuild.inspect(`${await defaultLlama()}/llama-server`, berth.dir)
    .then((build) => build.listDevices())
    .catch(() => []);
  skip(
    listed[0]?.name !== "Vulkan0",
    "it needs a Vulkan build of llama.cpp, and a driver such as Debian's mesa-vulkan-drivers",
  );

  await berth.start();
  const { status } = await berth.place("a", { source: berth.generate("a", "tiny", 1), contextLength: 512 });
  await berth.place("b", { source: berth.generate("b", "tiny", 2), contextLength: 512 });
  expect(status.homes[0].shards[0].device).toBe("Vulkan0");
  const outsideBytes = await berth.metric("node-1", "berth_device_memory_bytes", { use: "outside" });
  const reserve = Math.round(listed[0].totalBytes - outsideBytes - 1.7 * status.memory.totalBytes);
  await berth.setReserve(reserve);

  const answers = [await berth.ask("a"), await berth.ask("b"), await berth.ask("a")];
  expect(answers[0]).toBe(answers[2]);
  expect(answers[0]).not.toBe(answers[1]);
  expect(berth.engines()).toMatchObject([
    { model: "a", command: expect.stringContaining("--device Vulkan0 --n-gpu-layers 9") },
  ]);
}, 180_000);
