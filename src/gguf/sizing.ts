import type { DeviceKind } from "../api/gpu-node.ts";
import { DEFAULT_CONTEXT_LENGTH, type KvCacheType, type Memory, type PlacementSpec } from "../api/model-placement.ts";
import { MAX_BYTES, MiB, sum } from "../api/units.ts";
import type { Shape } from "./shape.ts";

/** What a spec comes to for one model. */
export interface RunSettings {
  /** The tokens that all requests in progress share. */
  context: number;
  slots: number;
  kvCache: KvCacheType;
  /** The tokens that are computed at once. */
  microBatch: number;
}

const KV_ELEMENT_BYTES: Record<KvCacheType, number> = { f16: 2, q8_0: 34 / 32, q4_0: 18 / 32 };
const F32_BYTES = 4;
const DEFAULT_MICRO_BATCH = 512;
const ENGINE_BASE_BYTES = 24 * MiB;
const BYTES_PER_TOKENIZER_ENTRY = 176;
/** A driver context with its kernels and pools. The observed peak replaces the estimate if it is greater. */
const GPU_DRIVER_BYTES = 384 * MiB;

export function runSettings(
  shape: Shape,
  spec: Pick<PlacementSpec, "contextLength" | "parallel" | "kvCache">,
): RunSettings {
  const context = spec.contextLength ?? Math.min(DEFAULT_CONTEXT_LENGTH, shape.trainedContext);
  // llama-server refuses an input longer than one micro-batch, unless only its last token is pooled.
  const readsInputWhole =
    shape.kind === "Rerank" || (shape.kind === "Embedding" && !(shape.causal && shape.pooling === "last"));
  const microBatch = readsInputWhole ? Math.min(context, shape.trainedContext) : DEFAULT_MICRO_BATCH;
  return { context, slots: spec.parallel, kvCache: spec.kvCache, microBatch };
}

/** The RAM of an engine that has read the tokenizer and no weights. */
export const engineProcessBytes = (shape: Shape): number =>
  ENGINE_BASE_BYTES + shape.tokenizerEntries * BYTES_PER_TOKENIZER_ENTRY;

export function estimateMemory(shape: Shape, settings: RunSettings, device: DeviceKind): Memory {
  const weightsBytes = shape.weightsBytes - (device === "Gpu" ? shape.hostOnlyBytes : 0);
  const kvBytes = Math.min(estimateKv(shape, settings), MAX_BYTES);
  const computeBytes = Math.min(estimateCompute(shape, settings, device), MAX_BYTES);
  return { weightsBytes, kvBytes, computeBytes, totalBytes: weightsBytes + kvBytes + computeBytes };
}

const padCells = (tokens: number): number => Math.ceil(tokens / 256) * 256;

function estimateKv(shape: Shape, { context, slots, kvCache, microBatch }: RunSettings): number {
  if (!shape.causal) return 0;
  return sum(shape.layers, ({ kvElements, window, stateElements }) => {
    const cells = padCells(window ? Math.min(context, window * slots + microBatch) : context);
    return Math.ceil(cells * kvElements * KV_ELEMENT_BYTES[kvCache]) + stateElements * slots * F32_BYTES;
  });
}

function estimateCompute(shape: Shape, { context, slots, microBatch }: RunSettings, device: DeviceKind): number {
  const activations = microBatch * (4 * shape.width + 3 * shape.feedForwardWidth) * F32_BYTES;
  // The attention mask is held in both single and half precision.
  const mask = microBatch * (shape.causal ? padCells(context) : microBatch) * (F32_BYTES + 2);
  // Some builds reserve logits for a whole micro-batch. A GPU gives that memory at once; RAM only where it is touched.
  const logitRows = device === "Gpu" || shape.kind !== "Chat" ? microBatch : 2 * slots;
  const logits = shape.causal ? logitRows * shape.vocabulary * F32_BYTES : 0;
  return activations + mask + logits + (device === "Gpu" ? GPU_DRIVER_BYTES : engineProcessBytes(shape));
}
