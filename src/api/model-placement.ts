import { z } from "zod";
import { conditionsSchema } from "./conditions.ts";
import { engineArgsSchema } from "./engine-args.ts";
import { bytes, celRules, duration, objectName, patterned } from "./fields.ts";
import { API_VERSION, type Kind, type ObjectMeta } from "./resource.ts";
import { isLocal, SOURCE, SOURCE_HINT } from "./source.ts";

export const DEFAULT_CONTEXT_LENGTH = 8192;

export const sourceSchema = patterned(SOURCE, SOURCE_HINT, 4096);
export const NO_PROJECTOR = "none";
/** The most that llama.cpp takes. */
export const MAX_SHARDS = 16;
export const contextLengthSchema = z.int().min(16).max(16_777_216);
export const kvCacheSchema = z.enum(["f16", "q8_0", "q4_0"]);

export const splitSchema = z.enum(["Auto", "WithinNode", "Never"]);
export const cpuOffloadSchema = z.enum(["Never", "Experts", "Layers"]);

export const placementSpecSchema = z
  .object({
    source: sourceSchema.describe(
      "The GGUF file: hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH, or file:///PATH inside a model folder.",
    ),
    sha256: patterned(/^[0-9a-fA-F]{64}$/, "64 hexadecimal digits", 64)
      .describe("The hash that a download must have. Hugging Face supplies its own.")
      .optional(),
    tokenSecretRef: z
      .object({
        name: objectName.describe("A Secret in this namespace."),
        key: z.string().min(1).max(253).default("token").describe("The key that holds the token."),
      })
      .describe("A bearer token for the source's host.")
      .optional(),
    engine: z
      .enum(["LlamaCpp"])
      .describe("The program that runs the model. By default it follows from the source.")
      .optional(),
    aliases: z
      .array(z.string().min(1).max(253))
      .max(32)
      .describe("Further names for the model field of a request, exactly as clients write them.")
      .optional(),
    contextLength: contextLengthSchema
      .describe(`Tokens that one request may use. By default ${DEFAULT_CONTEXT_LENGTH}, or the trained length if less.`)
      .optional(),
    parallel: z
      .int()
      .min(1)
      .max(256)
      .default(4)
      .describe("Requests at once, sharing that context. Those that would overfill it wait."),
    kvCache: kvCacheSchema.default("f16").describe("The type of the KV cache."),
    residency: z
      .enum(["OnDemand", "Pinned", "Suspended"])
      .default("OnDemand")
      .describe("OnDemand loads on request, Pinned stays loaded, and Suspended is unloaded and refuses requests."),
    prewarm: z
      .enum(["Auto", "Always", "Never"])
      .default("Auto")
      .describe("Whether to keep its files in RAM. Always is first in line for the node's budget."),
    idleTimeout: duration.default("30m").describe("How long it stays loaded with no request, such as 90s or 30m."),
    priority: z.int().min(-1_000_000).max(1_000_000).default(0).describe("Higher is loaded sooner and evicted later."),
    replicas: z.int().min(1).max(1000).default(1).describe("The number of homes, each on another device."),
    nodeSelector: z
      .record(z.string(), z.string())
      .describe("Labels that a GpuNode, or the Node of its name, must have.")
      .optional(),
    split: splitSchema
      .default("Auto")
      .describe("Auto splits it over devices, then nodes, only when needed. WithinNode and Never allow less."),
    cpuOffload: cpuOffloadSchema
      .default("Never")
      .describe("What may stay in RAM if a node's GPUs are too small: Experts, or those and then whole Layers."),
    projector: patterned(new RegExp(`^${NO_PROJECTOR}$|${SOURCE.source}`), `${NO_PROJECTOR}, ${SOURCE_HINT}`, 4096)
      .describe("The source of its vision or audio projector, or none. By default it is looked for beside the model.")
      .optional(),
    draft: sourceSchema.describe("The source of a small model for speculative decoding.").optional(),
    adapters: z
      .array(sourceSchema)
      .max(8)
      .describe("The sources of LoRA adapters, all of which are applied.")
      .optional(),
    devices: z
      .array(z.string().min(1).max(384))
      .min(1)
      .max(MAX_SHARDS)
      .describe("The devices to use, in layer order: NODE/DEVICE, or DEVICE for those of any one node.")
      .optional(),
    tensorSplit: z
      .array(z.number().positive().max(1e12))
      .min(1)
      .max(MAX_SHARDS)
      .describe("Each device's proportion of the layers. Without `devices`, it applies to a node's first devices.")
      .optional(),
    mlock: z.boolean().describe("Locks the weights that are in RAM, so that the system cannot drop them.").optional(),
    args: engineArgsSchema.describe("Further arguments for the engine, from an allow-list.").optional(),
  })
  .meta(
    celRules(
      {
        rule: "!self.source.startsWith('file://') || !(has(self.sha256) || has(self.tokenSecretRef))",
        message: "sha256 and tokenSecretRef apply to downloads, not to a file:// source",
      },
      {
        rule: "!has(self.devices) || !has(self.tensorSplit) || size(self.devices) == size(self.tensorSplit)",
        message: "tensorSplit must have one value for each of the devices",
      },
      {
        rule: "self.split != 'Never' || !(has(self.devices) && size(self.devices) > 1 || has(self.tensorSplit) && size(self.tensorSplit) > 1)",
        message: "split is Never, so devices and tensorSplit may name only one device",
      },
    ),
  );

export const memorySchema = z.object({
  weightsBytes: bytes.describe("The tensors."),
  kvBytes: bytes.describe("The KV cache."),
  computeBytes: bytes.describe("Working buffers, and the overhead of the engine and driver."),
  totalBytes: bytes.describe("Their sum."),
  hostBytes: bytes.describe("The part of the sum that is RAM beside GPUs.").optional(),
  extras: z
    .array(
      z.object({
        name: z.string().describe("projector or draft."),
        weightsBytes: bytes.describe("Its tensors."),
        workingBytes: bytes.describe("Its cache and buffers."),
      }),
    )
    .describe("The parts of the sum that further files take.")
    .optional(),
  uncertain: z
    .boolean()
    .describe("Its architecture is unfamiliar, and the engine has not confirmed the figures.")
    .optional(),
});

export const shardSchema = z.object({
  node: z.string().describe("The GpuNode."),
  device: z.string().describe("The id of a device of that node."),
  layers: z.int().describe("How many layers, the output layer included."),
  bytes: bytes.describe("The estimated memory that they take."),
  hostBytes: bytes.describe("The node's RAM that goes with them, if the device is a GPU.").optional(),
});

export const homeSchema = z.object({
  head: z.string().describe("The node that takes the requests."),
  shards: z.array(shardSchema).describe("The parts of the model, in layer order."),
  cpuExperts: z.int().describe("How many of the first layers keep their experts in the head's RAM.").optional(),
});

export const moveSchema = z.object({
  phase: z
    .enum(["Preparing", "Done", "Abandoned"])
    .describe("While it is Preparing, the new home fetches and loads the model, and the old one serves."),
  from: z.string().describe("The device that it leaves, as NODE/DEVICE."),
  to: homeSchema.describe("The new home."),
  reason: z.string().describe("The swaps that led to it."),
  since: z.string().meta({ format: "date-time" }).describe("When it reached this phase."),
  problem: z.string().describe("Why it was abandoned.").optional(),
  failures: z.int().describe("Moves that have failed in a row. Each doubles the wait for the next.").optional(),
  failedOn: z.array(z.string()).describe("Their latest destinations, as NODE/DEVICE. These are tried last.").optional(),
});

export const modelFactsSchema = z.object({
  kind: z.enum(["Chat", "Embedding", "Rerank"]).describe("What it answers."),
  family: z.string().describe("Its architecture."),
  quantization: z.string().describe("How most of its weights are stored."),
  parameters: z.int().describe("The number of weights."),
  fileBytes: bytes.describe("The size of its files."),
  contextLength: z.int().describe("Tokens that one request may use."),
});

export const phaseSchema = z.enum([
  "Pending",
  "Downloading",
  "Cold",
  "Warm",
  "Loading",
  "Resident",
  "Suspended",
  "Failed",
]);

export const placementStatusSchema = z.object({
  observedGeneration: z.int().describe("The generation that this status describes."),
  phase: phaseSchema.describe("A summary for people, which may lag a swap by a second."),
  model: modelFactsSchema.describe("What its header says.").optional(),
  memory: memorySchema.describe("The estimated memory of one home.").optional(),
  size: z.string().describe("memory.totalBytes, for people.").optional(),
  download: z
    .object({ receivedBytes: bytes.describe("Bytes so far."), totalBytes: bytes.describe("Bytes in all.") })
    .describe("The progress of a download.")
    .optional(),
  homes: z.array(homeSchema).describe("Where it runs when loaded."),
  move: moveSchema.describe("The latest move of a home away from a device that thrashed.").optional(),
  conditions: conditionsSchema.describe("Ready is true when a request would be served, loaded or not."),
});

export type PlacementSpec = z.infer<typeof placementSpecSchema>;
export type PlacementStatus = z.infer<typeof placementStatusSchema>;
export type KvCacheType = z.infer<typeof kvCacheSchema>;
export type Memory = z.infer<typeof memorySchema>;
export type Home = z.infer<typeof homeSchema>;
export type Move = z.infer<typeof moveSchema>;
export type Shard = z.infer<typeof shardSchema>;
export type ModelFacts = z.infer<typeof modelFactsSchema>;
export type ModelKind = ModelFacts["kind"];
export type Phase = z.infer<typeof phaseSchema>;

export interface ModelPlacement {
  metadata: ObjectMeta;
  spec: PlacementSpec;
  status?: PlacementStatus;
}

export const MODEL_PLACEMENTS: Kind<ModelPlacement> = {
  apiVersion: API_VERSION,
  kind: "ModelPlacement",
  plural: "modelplacements",
};

export const homesOf = (placement: ModelPlacement): Home[] => placement.status?.homes ?? [];

export const isMoving = (move: Move | undefined): boolean => move?.phase === "Preparing";

/** The homes that agents hold, among them one that is being prepared and takes no requests yet. */
export const heldHomes = ({ homes, move }: Pick<PlacementStatus, "homes" | "move">): Home[] =>
  move && isMoving(move) ? [...homes, move.to] : homes;

export function describeMove({ phase, from, to, reason, problem }: Move): string {
  const way = `from ${from} to ${homeKey(to)}`;
  if (phase === "Abandoned") return `The move ${way} was abandoned. ${problem ?? ""}`;
  return `${phase === "Done" ? "Moved" : "Moving"} ${way}. ${reason}`;
}

/** Names a home among those of its model: no two share their last device. */
export const homeKey = ({ shards }: Home): string => shards.slice(-1).map(spotOf).join();

export const spotOf = ({ node, device }: Pick<Shard, "node" | "device">): string => `${node}/${device}`;

export interface Scope {
  node?: string;
  device?: string;
}

export const isWithin = ({ shards }: Home, { node, device }: Scope): boolean =>
  shards.some((shard) => (node ?? shard.node) === shard.node && (device ?? shard.device) === shard.device);

export const nodesOf = ({ shards }: { shards: readonly Pick<Shard, "node">[] }): string[] => [
  ...new Set(shards.map(({ node }) => node)),
];

/** Such a file may be missing on one node, and different on another. */
export const needsLocalFiles = ({ source, projector = "", draft = "", adapters = [] }: PlacementSpec): boolean =>
  [source, projector, draft, ...adapters].some(isLocal);

/** The phase of a model with several homes: that of the one which would answer soonest. */
export function bestPhase(phases: readonly Phase[]): Phase | undefined {
  const soonestFirst: Phase[] = ["Resident", "Loading", "Warm", "Cold", "Downloading", "Pending", "Failed"];
  return soonestFirst.find((phase) => phases.includes(phase));
}
