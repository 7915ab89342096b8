import { DIRECT_LOAD_MODE } from "../api/engine-args.ts";
import { CPU } from "../api/gpu-node.ts";
import { sum } from "../api/units.ts";
import type { Shape } from "../gguf/shape.ts";
import { checkpointsPerSlot, DRAFT_TOKENS, type RunSettings } from "../gguf/sizing.ts";
import { anchorOf, type Arrangement } from "../planner/charges.ts";

export interface ModelPaths {
  model: string;
  projector?: string;
  draft?: string;
  adapters: string[];
}

/** One way to run a model. */
export interface Recipe {
  paths: ModelPaths;
  shape: Shape;
  settings: RunSettings;
  home: Arrangement;
  mlock?: boolean;
}

/** How the engine reaches the devices of a home. */
export interface Wiring {
  /** The flags that the build has. */
  flags: Pick<ReadonlySet<string>, "has">;
  /** The engine's name for a device of the head. */
  nameOf(device: string): string;
  /** The `host:port` of the worker that serves a node's shards, in layer order. */
  workerOf(node: string): string;
}

/** The selector of a GPU that CUDA picks by its UUID, which is its id. Any other is the engine's name for the device. */
export const BY_UUID = "CUDA";

/** How a program is made to see the given devices of its node, and what it then calls each. */
export function selectDevices(
  devices: readonly string[],
  selectors: Readonly<Record<string, string>>,
): Pick<Wiring, "nameOf"> & { env: Record<string, string> } {
  const uuids = devices.filter((id) => selectors[id] === BY_UUID);
  return {
    nameOf: (id) => (uuids.includes(id) ? `CUDA${uuids.indexOf(id)}` : (selectors[id] ?? "CPU")),
    env: uuids.length > 0 ? { CUDA_VISIBLE_DEVICES: uuids.join() } : {},
  };
}

/** Builds without --mmproj-device read this. Those with it refuse to start if it names the CPU. */
export function projectorEnvironment(
  { paths, home }: { paths?: Pick<ModelPaths, "projector">; home: Arrangement },
  wiring: Pick<Wiring, "nameOf">,
): Record<string, string> {
  const anchor = anchorOf(home)?.device ?? CPU;
  return paths?.projector && anchor !== CPU ? { MTMD_BACKEND_DEVICE: wiring.nameOf(anchor) } : {};
}

export const devicesOn = ({ shards }: Pick<Arrangement, "shards">, node: string): string[] =>
  shards.filter((shard) => shard.node === node).map(({ device }) => device);

/** For a build that is not at hand. */
export const CURRENT_FLAGS: Wiring["flags"] = { has: () => true };

export const workerNodes = ({ head, shards }: Arrangement): string[] =>
  [...new Set(shards.map(({ node }) => node))].filter((node) => node !== head);

/** The arguments of llama-server that decide its memory and where it goes. */
export function llamaArguments(recipe: Recipe, wiring: Wiring): string[] {
  const { paths, shape, settings } = recipe;
  const ifKnown = (flag: string, ...values: string[]): string[] => (wiring.flags.has(flag) ? [flag, ...values] : []);
  const lock = wiring.flags.has("--load-mode") ? ["--load-mode", "mmap+mlock"] : ["--mlock"];
  return [
    ["--model", paths.model],
    placementArguments(recipe.home, wiring),
    // Without a unified cache, the context would be divided among the slots.
    [...contextArguments(shape, settings), "--kv-unified"],
    purposeArguments(shape),
    extraArguments(recipe, wiring),
    recipe.mlock ? lock : [],
    // Berth has sized the model, and fitting would read the file a second time.
    ifKnown("--fit", "off"),
    // The prompt cache would take up to 8 GiB of RAM that no ledger knows of.
    ifKnown("--cache-ram", "0"),
    ifKnown("--ctx-checkpoints", String(checkpointsPerSlot(shape))),
  ].flat();
}

/** A placement's own arguments, already split, with direct I/O spelled as this build takes it. */
export function ownArguments(args: readonly string[], flags: Wiring["flags"]): string[] {
  const [modeFlag] = DIRECT_LOAD_MODE;
  const direct = flags.has(modeFlag) ? DIRECT_LOAD_MODE : ["--direct-io"];
  return args.flatMap((arg, index) =>
    arg === "--direct-io" || arg === modeFlag ? direct : args[index - 1] === modeFlag ? [] : [arg],
  );
}

export const contextArguments = ({ kind }: Shape, { context, slots, kvCache, microBatch }: RunSettings): string[] => [
  ...["--ctx-size", String(context), "--parallel", String(slots)],
  ...["--cache-type-k", kvCache, "--cache-type-v", kvCache, "--ubatch-size", String(microBatch)],
  ...["--batch-size", String((kind === "Chat" ? 4 : 1) * microBatch)],
];

/** What the engine calls the device of each shard. */
export function engineNames(home: Arrangement, wiring: Pick<Wiring, "nameOf">): string[] {
  const remote = workerNodes(home).flatMap((worker) => home.shards.filter(({ node }) => node === worker));
  return home.shards.map((shard) =>
    shard.node === home.head ? wiring.nameOf(shard.device) : `RPC${remote.indexOf(shard)}`,
  );
}

/** The engine keeps the first layers on its CPU, and divides the rest exactly if the split's values are their counts. */
export function placementArguments(home: Arrangement, wiring: Wiring): string[] {
  const workers = workerNodes(home);
  const skipped = Number(home.shards[0]?.node === home.head && home.shards[0].device === CPU);
  const [offloaded, names] = [home.shards.slice(skipped), engineNames(home, wiring).slice(skipped)];
  return [
    // RPC devices exist only once --rpc has been read.
    workers.length > 0 ? ["--rpc", workers.map((node) => wiring.workerOf(node)).join()] : [],
    ["--device", names.join() || "none", "--n-gpu-layers", String(sum(offloaded, ({ layers }) => layers))],
    offloaded.length > 1 ? ["--tensor-split", offloaded.map(({ layers }) => layers).join()] : [],
    home.cpuExperts ? ["--n-cpu-moe", String(home.cpuExperts)] : [],
  ].flat();
}

function extraArguments({ paths, settings, home }: Recipe, wiring: Wiring): string[] {
  const anchor = anchorOf(home)?.device ?? CPU;
  const gpu = anchor === CPU ? undefined : wiring.nameOf(anchor);
  const onGpu = gpu && wiring.flags.has("--mmproj-device") ? ["--mmproj-device", gpu] : [];
  const drafting = [
    ["--device-draft", gpu ?? "none", "--n-gpu-layers-draft", gpu ? "all" : "0"],
    ["--cache-type-k-draft", settings.kvCache, "--cache-type-v-draft", settings.kvCache],
    wiring.flags.has("--spec-type") ? ["--spec-type", "draft-simple"] : [],
    // Each drafted token needs a row of logits. These are the defaults of newer builds.
    wiring.flags.has("--spec-draft-n-max")
      ? ["--spec-draft-n-max", String(DRAFT_TOKENS), "--spec-draft-p-min", "0"]
      : [],
  ].flat();
  // The list is read as a row of CSV.
  const adapters = paths.adapters.map((path) => (/[",]/.test(path) ? `"${path.replaceAll('"', '""')}"` : path));
  return [
    paths.projector ? ["--mmproj", paths.projector, ...(gpu ? onGpu : ["--no-mmproj-offload"])] : [],
    paths.draft ? ["--model-draft", paths.draft, ...drafting] : [],
    adapters.length > 0 ? ["--lora", adapters.join()] : [],
  ].flat();
}

function purposeArguments({ kind, pooling }: Shape): string[] {
  switch (kind) {
    case "Chat":
      return [];
    case "Rerank":
      return ["--reranking"];
    case "Embedding":
      // The OpenAI route needs one vector for each input.
      return ["--embeddings", ...(pooling === "None" ? ["--pooling", "mean"] : [])];
  }
}

/** The arguments of the RPC worker for these devices, by the engine's names for them. */
export const workerArguments = (names: readonly string[], host: string, port: number): string[] => [
  ...["--host", host, "--port", String(port), "--device", names.join()],
];
