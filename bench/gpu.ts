import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { formatBytes } from "../src/api/units.ts";
import { GPU_DRIVER_BYTES } from "../src/gguf/sizing.ts";
import { parseDeviceList } from "../src/llama/build.ts";
import { timeBareCopy } from "../test/support/bare-copy.ts";
import { descendantsOf } from "../test/support/processes.ts";
import { chat, GREETING } from "./client.ts";
import { startBareEngine, using } from "./contenders.ts";
import { CPU } from "./cpu.ts";

/** One model, as a share of what the bare engine holds with it. Less is not offloaded, and more is two. */
const [LEAST_SHARE, MOST_SHARE] = [0.6, 1.5];

/** What the benchmark does differently on an NVIDIA card. Its counterpart is cpu.ts. */
export function gpuHardware(card, llama) {
  // Every contender inherits it.
  Object.assign(process.env, card.env);
  const listed = execFileSync(join(llama, "llama-server"), ["--list-devices"], { encoding: "utf8", stdio: "pipe" });
  if (!parseDeviceList(listed).some(({ description }) => description === card.name))
    throw new Error(`${llama} cannot use ${card.name}. Give --llama-cpp a CUDA or Vulkan build, or pass --cpu.`);

  const weighed = new Map();
  async function weigh(model, setup) {
    const beforeBytes = await card.usedBytes();
    return using(startBareEngine(model, setup), async (engine) => {
      await chat(engine, model.name, GREETING, 4);
      return (await card.usedBytes()) - beforeBytes;
    });
  }

  return {
    card,
    description: `${card.name}, ${formatBytes(card.totalBytes)}, on ${CPU.description}`,
    otherBerth: { id: "primed", name: "Berth, --prime all", flags: ["--prime", "all"] },
    // The engine offloads every layer by default.
    engineFlags: [],
    berthFlags: () => [],
    floorOf: ({ path }) => timeBareCopy(card, path),

    /** The check goes by the card's total, since in a container the driver may name no process. */
    async watch(sample, setup) {
      if (!weighed.has(sample.path)) weighed.set(sample.path, await weigh(sample, setup));
      const oneBytes = weighed.get(sample.path);
      return async (server, model) => {
        const heldBytes = (await card.usedBytes()) - server.usedAtRestBytes;
        const family = descendantsOf(server.pid);
        const running = family.filter(({ state }) => !state.startsWith("T"));
        const primedBytes = (family.length - running.length) * GPU_DRIVER_BYTES;
        if (heldBytes < LEAST_SHARE * oneBytes || heldBytes - primedBytes > MOST_SHARE * oneBytes)
          throw new Error(`The card held ${formatBytes(heldBytes)}, and one model takes ${formatBytes(oneBytes)}.`);
        if (!running.some(({ command }) => command.includes(server.fileOf(model))))
          throw new Error(`No engine had the file of ${model.name}.`);
      };
    },
  };
}
