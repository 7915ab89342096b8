import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CPU } from "../../api/gpu-node.ts";
import type { Home, Memory } from "../../api/model-placement.ts";
import { runSettings, sizeFor } from "../../gguf/sizing.ts";
import { CURRENT_FLAGS, devicesOn, llamaArguments, workerArguments, workerNodes } from "../../llama/arguments.ts";
import { LlamaBuild } from "../../llama/build.ts";
import { arrange } from "../../planner/charges.ts";
import { chooseHome, type Quest } from "../../planner/choice.ts";
import { explainMisfit, type Misfit } from "../../planner/misfit.ts";
import { Tally } from "../../planner/tally.ts";
import { findIn } from "../../runtime/programs.ts";
import { imagineFleet } from "./fleet.ts";
import { readModel } from "./model.ts";
import type { PlanOptions } from "./options.ts";

interface Common extends Pick<Home, "shards"> {
  contextLength: number;
  memory: Memory;
  /** For llama-server, on the head. */
  args: string[];
  notes: string[];
}

export interface Fit extends Common, Home {
  fits: true;
  /** For ggml-rpc-server, on each of the other nodes. */
  workers: { node: string; args: string[] }[];
}

export type Plan = Fit | (Common & Misfit & { fits: false });

const WORKER_PORT = 50052;

/** What the operator would decide for the model on these devices. Fails only on bad input. */
export async function plan(model: string, options: PlanOptions): Promise<Plan> {
  const scratchDir = await mkdtemp(join(tmpdir(), "berth-plan-"));
  try {
    const build = options.llamaCpp === undefined ? undefined : await inspect(options.llamaCpp, scratchDir);
    return await decide(model, options, build, scratchDir);
  } finally {
    await rm(scratchDir, { recursive: true, force: true });
  }
}

function inspect(dir: string, scratchDir: string): Promise<LlamaBuild> {
  const program = findIn([dir], "llama-server");
  if (!program) throw new Error(`${dir} has no llama-server. Give --llama-cpp the folder that holds it.`);
  return LlamaBuild.inspect(program, scratchDir);
}

async function decide(
  model: string,
  options: PlanOptions,
  build: LlamaBuild | undefined,
  scratchDir: string,
): Promise<Plan> {
  const [{ nodes, notes }, { anatomy, paths, isLocal }] = await Promise.all([
    imagineFleet(options, build),
    readModel(model, options, build, scratchDir),
  ]);
  const { kvCache, parallel, split, cpuOffload, context: contextLength } = options;
  const spec = { kvCache, parallel, split, cpuOffload, contextLength, residency: "OnDemand" } as const;
  const [shape, settings] = [anatomy.model, runSettings(anatomy.model, spec)];
  const kvScale = isLocal && !shape.isFamiliar ? await build?.kvScale(paths.model, shape, settings) : undefined;
  const sizing = sizeFor(anatomy, spec, { kvScale, excessBytes: {} });
  if (!sizing.footprint.isCertain)
    notes.push("Its architecture is unfamiliar. With a local file and --llama-cpp, a dry run checks the KV cache.");

  const tally = new Tally(nodes);
  const quest: Quest = { spec, nodes, tally, taken: [], sizingOn: () => sizing, hasFilesOn: () => true };
  const home = chooseHome(quest)?.home;
  if (!home) {
    const misfit = explainMisfit(quest);
    if (!misfit) throw new Error("--devices names no device.");
    return { fits: false, contextLength: settings.context, ...misfit, shards: [], args: [], notes };
  }

  const nameOf = (device: string): string => (device === CPU ? "CPU" : device);
  const wiring = { flags: build?.flags ?? CURRENT_FLAGS, nameOf, workerOf: (node: string) => `${node}:${WORKER_PORT}` };
  const workers = workerNodes(home).map((node) => ({
    node,
    args: workerArguments(devicesOn(home, node).map(nameOf), node, WORKER_PORT),
  }));
  if (!isLocal) notes.push("Nothing was downloaded. Put the files' paths in place of the names in capitals.");
  if (workers.length > 0) notes.push("RPC has no authentication: run the workers on a network that you trust.");
  if (workers.length > 0 && build && !build.workerProgram)
    notes.push("This llama.cpp has no RPC backend or no ggml-rpc-server. The split needs a build with GGML_RPC=ON.");
  return {
    fits: true,
    contextLength: settings.context,
    memory: arrange(sizing.footprint, home).memory,
    ...home,
    args: llamaArguments({ paths, shape, settings, home }, wiring),
    workers,
    notes,
  };
}
