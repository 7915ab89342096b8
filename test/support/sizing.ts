import { realpathSync } from "node:fs";
import { localFile } from "../../src/agent/models/folders.ts";
import { readDescription } from "../../src/agent/models/model-files.ts";
import { MiB } from "../../src/api/units.ts";
import { describeAdapter, describeProjector } from "../../src/gguf/extras.ts";
import { partsOf } from "../../src/gguf/parts.ts";
import { describeModel } from "../../src/gguf/shape.ts";
import { footprintOf, runSettings } from "../../src/gguf/sizing.ts";
import { llamaArguments } from "../../src/llama/arguments.ts";
import { LlamaBuild } from "../../src/llama/build.ts";
import { arrange, wholeOn } from "../../src/planner/charges.ts";
import { mappedBytesOf, startServer, startWorker, withImage } from "./by-hand.ts";

const builds = {};

const describe = async (path, as) => path && readDescription(await Promise.all(partsOf(path).map(localFile)), as);

/**
 * Berth's estimate beside what the engine reports and the most that its processes held. `counts` are the layers of the
 * head's CPU and of each RPC worker.
 */
export async function estimateAndMeasure(llamaDir, paths, spec, counts = undefined) {
  const { model, projector, draft, adapters = [] } = paths;
  builds[llamaDir] ??= LlamaBuild.inspect(`${llamaDir}/llama-server`, "/");
  const build = await builds[llamaDir];
  const traits = await build.traits();
  const describeLoadable = (name, headers) => ({ ...describeModel(name, headers), build: traits });
  const shape = await describe(model, describeLoadable);
  const anatomy = {
    model: shape,
    projector: await describe(projector, describeProjector),
    draft: await describe(draft, describeLoadable),
    adapters: await Promise.all(adapters.map((path) => describe(path, describeAdapter))),
  };
  const settings = runSettings(shape, { parallel: 4, kvCache: "f16", ...spec });
  const kvScale = shape.isFamiliar ? undefined : await build.kvScale(model, shape, settings);
  const footprint = footprintOf(anatomy, settings, { kvScale, excessBytes: {} });
  const shards = counts?.map((layers, index) => ({ node: `${index}`, device: "cpu", layers }));
  const { home, memory } = arrange(footprint, shards ? { head: "0", shards } : wholeOn(footprint, "0", "cpu"));

  const workers = await Promise.all(home.shards.slice(1).map(() => startWorker(llamaDir)));
  const wiring = { flags: build.flags, nameOf: () => "CPU", workerOf: (node) => workers[node - 1].address };
  const args = llamaArguments({ paths: { ...paths, adapters }, shape, settings, home }, wiring);
  let server;
  try {
    server = await startServer(build.program, [...args, "--no-warmup"], { env: build.environment });
    if (spec.isFilled) await fill(server, anatomy, settings);
    // While it loads, the head of a split maps the whole file, which is cache that the system can take back.
    const headBytes = server.ramBytes(counts ? "VmRSS" : "VmHWM") - spentBytes(server, model);
    const peaks = [headBytes, ...workers.map((worker) => worker.ramBytes("VmHWM"))];
    return {
      home,
      memory,
      server,
      peaks,
      headerOnly: arrange(footprintOf(anatomy, settings), home).memory,
      weightsBytes:
        server.bufferBytes("model|LoRA") + (/load_hparams: model size: +([\d.]+)/.exec(server.log)?.[1] ?? 0) * MiB,
      kvBytes: server.bufferBytes("KV|RS"),
    };
  } finally {
    await Promise.all([server, ...workers].map((program) => program?.stop()));
  }
}

/** Pages of the file that were repacked or sent to a worker. They stay mapped, but are never read again. */
function spentBytes(server, model) {
  const mappedBytes = mappedBytesOf(server.pid, (mapping) => mapping.includes(` ${realpathSync(model)}\n`));
  return Math.max(0, mappedBytes - server.bufferBytes("model", "CPU_Mapped"));
}

/** Uses every slot at once, and then the whole context in one. */
async function fill(server, { model, projector }, { context, slots }) {
  const tokens = (count, seed) => Array.from({ length: count }, (_, index) => 300 + ((index * 7 + seed * 13) % 600));
  if (model.kind === "Rerank") return server.post("/v1/rerank", { query: "a", documents: ["a ".repeat(context - 8)] });
  if (model.kind === "Embedding")
    return server.post("/v1/embeddings", { input: model.causal ? tokens(context - 8, 0) : "a ".repeat(context - 8) });
  const complete = (count, seed) =>
    server.post("/completion", { prompt: tokens(count, seed), n_predict: 8, ignore_eos: true });
  await Promise.all(Array.from({ length: slots }, (_, slot) => complete(Math.floor(context / slots) - 16, slot)));
  await complete(context - 16, slots);
  if (projector) await server.ask({ messages: withImage([255, 0, 0]) });
}
