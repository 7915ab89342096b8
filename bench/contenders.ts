// Each contender has room for one model, a context of 8,192 tokens, and otherwise its defaults.
// `start` gives `{ url, token, pid, fileOf, stop }`: `pid` is the root of the processes that may hold a model, and
// `fileOf` the file from which it loads one. On a GPU, `usedAtRestBytes` is the card's use while it has no engine.
// `prepare` throws if the contender cannot take part.
import { Berth } from "../test/support/berth.ts";
import { startEngine, startServer } from "../test/support/processes.ts";
import { inRepo } from "../test/support/programs.ts";
import { CONTEXT, folderOf } from "./model-files.ts";
import { OLLAMA } from "./ollama.ts";

/** What an agent has logged of its loads, oldest first. */
const loadsOn = (berth, node) =>
  berth
    .log(node)
    .split("\n")
    .filter((line) => line.endsWith('"msg":"loaded"}'))
    .map((line) => JSON.parse(line))
    .map((load) => ({ ...load, at: Date.parse(load.time), model: load.model.replace("default/", "") }));

const berth = ({ id, name, flags }) => ({
  id,
  name,
  isBerth: true,
  async start(models, setup) {
    const { llama, hardware, nodes = 1 } = setup;
    const { folder, fileOf } = folderOf(models, setup);
    const [instance, usedAtRestBytes] = [new Berth(), await hardware.card?.usedBytes()];
    const common = ["--llama-cpp", llama, "--models-dir", folder, "--nodes", String(nodes)];
    try {
      await instance.start([...common, ...hardware.berthFlags(models), ...flags]);
      for (const model of models) await instance.settled(model.name);
      await hardware.card?.shareOf(instance, models[0].name);
      if (models.length > 1) await hardware.card?.leaveRoomForOne(instance, models[0].name, usedAtRestBytes);
    } catch (error) {
      await instance.dispose();
      throw error;
    }
    return {
      url: instance.url,
      token: instance.token,
      pid: instance.part("node-1").pid,
      fileOf,
      usedAtRestBytes,
      loads: () => Array.from({ length: nodes }, (_, index) => loadsOn(instance, `node-${index + 1}`)).flat(),
      nodesOf: async (model) => (await instance.get(model.name)).status.homes.map(({ head }) => head),
      stop: () => instance.dispose(),
    };
  },
});

const startLlama = ({ llama, hardware }, flags) =>
  startEngine(llama, [...flags, "--ctx-size", CONTEXT, ...hardware.engineFlags]);

const router = (id, name, flags) => ({
  id,
  name,
  async start(models, setup) {
    const { folder, fileOf } = folderOf(models, setup);
    const server = await startLlama(setup, ["--models-dir", folder, "--models-max", "1", ...flags]);
    return Object.assign(server, { fileOf, usedAtRestBytes: await setup.hardware.card?.usedBytes() });
  },
});

export const contendersOn = (hardware) => [
  berth({ id: "berth", name: "Berth", flags: [] }),
  berth(hardware.otherBerth),
  router("router", "router", []),
  router("tuned", "router, tuned", ["--fit", "off", "--no-warmup"]),
  OLLAMA,
];

/** llama-server with one model and nothing in front of it. */
export const startBareEngine = ({ path }, setup) => startLlama(setup, ["--model", path]);

/** A proxy that only passes bytes on to `next`. */
export const startPlainHop = (next) =>
  startServer(process.execPath, (port) => ({
    args: [inRepo("bench/plain-hop.mjs"), String(port), new URL(next.url).port],
  }));

/** Runs `use` with a server that is starting, and stops it whatever happens. */
export async function using(starting, use) {
  const server = await starting;
  try {
    return await use(server);
  } finally {
    await server.stop();
  }
}
