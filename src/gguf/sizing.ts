import type { DeviceKind } from "../api/gpu-node.ts";
import { DEFAULT_CONTEXT_LENGTH, type KvCacheType, type PlacementSpec } from "../api/model-placement.ts";
import { MAX_BYTES, MiB, sum } from "../api/units.ts";
import { arrange, onOneDevice } from "../planner/charges.ts";
import type { Corrections, Extra, Footprint, PlanSizing, Unit } from "../planner/footprint.ts";
import type { Anatomy, Projector } from "./extras.ts";
import type { Layer, Shape } from "./shape.ts";

/** What a spec comes to for one model. */
export interface RunSettings {
  /** The tokens that all requests in progress share. */
  context: number;
  slots: number;
  kvCache: KvCacheType;
  /** The tokens that are computed at once. */
  microBatch: number;
}

export type SizingSpec = Pick<PlacementSpec, "contextLength" | "parallel" | "kvCache">;

/**
 * Copies of a slot's sliding or recurrent state, in RAM, which let a conversation resume. The engine's default is 32.
 * Older builds would copy the whole sliding cache for each slot, so there a conversation resumes from its spare cells.
 */
export const checkpointsPerSlot = ({ window, build }: Shape): number => (window && !build?.isLean ? 0 : 2);

/** The most tokens that a draft proposes at once. */
export const DRAFT_TOKENS = 3;

const KV_ELEMENT_BYTES: Record<KvCacheType, number> = { f16: 2, q8_0: 34 / 32, q4_0: 18 / 32 };
const [F16_BYTES, F32_BYTES] = [2, 4];
const DEFAULT_MICRO_BATCH = 512;
const ENGINE_BASE_BYTES = 24 * MiB;
/** Thread stacks, graphs, and the buffers of requests and of the CPU's matrix routines. */
const SERVING_BYTES = 26 * MiB;
/** A build with BLAS uses it from this many rows on, and first expands the whole matrix to single precision. */
const BLAS_ROWS = 32;
/** A slot's sampler lists every token with its logit and probability. */
const CANDIDATE_BYTES = 12;
/** glibc gives larger blocks back to the system as soon as they are freed. */
const LARGEST_HEAP_BLOCK_BYTES = 32 * MiB;
const WORKER_BASE_BYTES = 16 * MiB;
const BYTES_PER_TOKENIZER_ENTRY = 176;
/** The part of that which is freed once the header has been read, and which a second model uses again. */
const HEADER_BYTES_PER_ENTRY = 48;
/** A driver context with its kernels and pools. The observed peak replaces the estimate if it is greater. */
export const GPU_DRIVER_BYTES = 384 * MiB;
const GPU_DRIVER_HOST_BYTES = 384 * MiB;
const NO_CORRECTIONS: Corrections = { excessBytes: {} };

export function runSettings(shape: Shape, spec: SizingSpec): RunSettings {
  const context = spec.contextLength ?? Math.min(DEFAULT_CONTEXT_LENGTH, shape.trainedContext);
  // llama-server refuses an input longer than one micro-batch, unless only its last token is pooled.
  const readsInputWhole =
    shape.kind === "Rerank" || (shape.kind === "Embedding" && !(shape.causal && shape.pooling === "Last"));
  const microBatch = readsInputWhole ? Math.min(context, shape.trainedContext) : DEFAULT_MICRO_BATCH;
  return { context, slots: spec.parallel, kvCache: spec.kvCache, microBatch };
}

/** The RAM of an engine that has read the tokenizer and no weights. */
export const engineProcessBytes = (shape: Shape): number =>
  ENGINE_BASE_BYTES + shape.tokenizerEntries * BYTES_PER_TOKENIZER_ENTRY;

/** The same, with what a GPU's driver takes of RAM as it starts. */
export const primedProcessBytes = (shape: Shape, isOnGpu: boolean): number =>
  engineProcessBytes(shape) + (isOnGpu ? GPU_DRIVER_HOST_BYTES : 0);

export function sizeFor(anatomy: Anatomy, spec: SizingSpec, corrections?: Corrections): PlanSizing {
  const settings = runSettings(anatomy.model, spec);
  return {
    context: settings.context,
    footprint: footprintOf(anatomy, settings, corrections),
    resize: (change) => footprintOf(anatomy, runSettings(anatomy.model, { ...spec, ...change }), corrections),
  };
}

export function footprintOf(anatomy: Anatomy, settings: RunSettings, corrections = NO_CORRECTIONS): Footprint {
  const { model, projector, draft } = anatomy;
  const { slots } = settings;
  const microBatch = Math.min(settings.microBatch, padCells(settings.context));
  const [kvScale, { hasBlas = true, isLean = false } = {}] = [corrections.kvScale ?? 1, model.build];
  const isChat = model.kind === "Chat";
  const activations = microBatch * (4 * model.width + 3 * model.feedForwardWidth) * F32_BYTES;
  const maskCells = microBatch * (model.causal ? padCells(settings.context) : microBatch);
  // The attention mask may be held in both single and half precision. Sending it to a worker takes copies.
  const [mask, twoHalfMasks] = [maskCells * (F32_BYTES + F16_BYTES), 2 * maskCells * F16_BYTES];
  const cpuMask = isLean && model.causal ? twoHalfMasks : mask;
  const logitRowBytes = isChat || (model.causal && !isLean) ? model.vocabulary * F32_BYTES : 0;
  // Some builds reserve logits for a whole micro-batch. A GPU gives that memory at once; RAM only where it is touched.
  const touchedRows = isChat ? slots * (draft ? 1 + DRAFT_TOKENS : 1) : microBatch;
  const samplerBytes = isChat ? slots * model.vocabulary * CANDIDATE_BYTES : 0;
  const servingBytes =
    SERVING_BYTES + samplerBytes + touchedRows * logitRowBytes + checkpointBytes(model, settings, kvScale);
  const widestRowBytes = Math.max(model.feedForwardWidth * F32_BYTES, touchedRows < BLAS_ROWS ? 0 : logitRowBytes);
  const inboxBytes = Math.max(model.largestTensorBytes, bounded(twoHalfMasks));
  return {
    units: unitsOf(anatomy, settings, kvScale),
    inputBytes: model.inputBytes,
    tiedBytes: model.tiedBytes,
    engineBytes: bounded(engineProcessBytes(model) + servingBytes),
    stagingBytes: bounded(mask + microBatch * model.width * F32_BYTES),
    scratchBytes: hasBlas ? bounded(model.width * widestRowBytes) : 0,
    sendingBytes: 2 * Math.min(model.largestTensorBytes, LARGEST_HEAP_BLOCK_BYTES),
    workerBytes: WORKER_BASE_BYTES + inboxBytes,
    lastWorkerBytes: Math.max(0, model.outputBytes - inboxBytes),
    computeBytes: { Cpu: bounded(activations + cpuMask), Gpu: bounded(activations + mask + GPU_DRIVER_BYTES) },
    logitsBytes: { Cpu: bounded(touchedRows * logitRowBytes), Gpu: bounded(microBatch * logitRowBytes) },
    streamingBytes: Math.max(...model.layers.map(({ weightsBytes }) => weightsBytes)),
    extras: [projector ? sizeProjector(projector) : [], draft ? sizeDraft(draft, settings) : []].flat(),
    activationBytes: model.width * F32_BYTES,
    logitRowBytes,
    excessBytes: corrections.excessBytes,
    isCertain: model.isFamiliar || corrections.kvScale !== undefined,
  };
}

const bounded = (bytes: number): number => Math.min(Math.ceil(bytes), MAX_BYTES / 2048);
const padCells = (tokens: number): number => Math.ceil(tokens / 256) * 256;

function unitsOf({ model, adapters }: Anatomy, settings: RunSettings, kvScale: number): Unit[] {
  const blocks = model.layers.map((layer, index) => ({
    weightsBytes: layer.weightsBytes + sum(adapters, ({ layerBytes }) => layerBytes[index] ?? 0),
    expertBytes: layer.expertBytes,
    idleBytes: layer.expertBytes * (1 - model.expertShare),
    kvBytes: model.causal ? bounded(kvBytesOf(layer, settings) * kvScale) : 0,
  }));
  const weightsBytes = model.outputBytes + sum(adapters, ({ otherBytes }) => otherBytes);
  return [...blocks, { weightsBytes, expertBytes: 0, idleBytes: 0, kvBytes: 0 }];
}

/**
 * The engine's dry run gives each slot a cache of its own, and so more cells for a sliding window than a shared cache
 * has. One slot with a larger micro-batch has just as many.
 */
export function dryRunSettings({ window }: Shape, settings: RunSettings): RunSettings {
  const { context, slots, microBatch } = settings;
  return window && slidingCells(window, settings) < context
    ? { ...settings, slots: 1, microBatch: window * (slots - 1) + microBatch }
    : settings;
}

/** How far the estimate is from the cache of a dry run with these settings. */
export function kvScaleFrom(dryRunBytes: number, { layers }: Shape, settings: RunSettings): number {
  const ofSlot = { ...settings, context: Math.ceil(settings.context / settings.slots), slots: 1 };
  const estimateBytes = settings.slots * sum(layers, (layer) => kvBytesOf(layer, ofSlot));
  // It prints whole MiB, rounded down.
  const agrees = estimateBytes === 0 || Math.floor(estimateBytes / MiB) === dryRunBytes / MiB;
  return agrees ? 1 : (dryRunBytes + MiB / 2) / estimateBytes;
}

const slidingCells = (window: number, { context, slots, microBatch }: RunSettings): number =>
  padCells(Math.min(context, window * slots + microBatch));

function kvBytesOf({ kvElements, window, stateElements }: Layer, settings: RunSettings): number {
  const cells = window ? slidingCells(window, settings) : padCells(settings.context);
  return cells * kvElements * KV_ELEMENT_BYTES[settings.kvCache] + stateElements * settings.slots * F32_BYTES;
}

/** The cache and state of one slot that holds this many tokens. */
export const slotBytes = ({ layers }: Shape, settings: RunSettings, tokens: number): number =>
  sum(layers, (layer) => kvBytesOf(layer, { ...settings, context: tokens, slots: 1 }));

function checkpointBytes(shape: Shape, settings: RunSettings, kvScale: number): number {
  const { layers, kind, window = 0 } = shape;
  if (kind !== "Chat") return 0;
  const { context, slots, kvCache } = settings;
  const known = layers.filter((layer) => layer.window);
  // A dry run that found a smaller cache shows that layers slide, but not which.
  const sliding = known.length === 0 && window > 0 && kvScale < 1 ? layers : known;
  const cellBytes = sum(sliding, ({ kvElements }) => kvElements) * KV_ELEMENT_BYTES[kvCache];
  const stateBytes = sum(layers, ({ stateElements }) => stateElements) * F32_BYTES;
  return checkpointsPerSlot(shape) * (Math.min(slots * window, context) * cellBytes + slots * stateBytes);
}

function sizeProjector({ weightsBytes, patches, width, feedForwardWidth }: Projector): Extra {
  const computeBytes = bounded(patches * (6 * width + 2 * feedForwardWidth) * F32_BYTES);
  const charge = {
    device: { weightsBytes, kvBytes: 0, computeBytes },
    host: { weightsBytes: 0, kvBytes: 0, computeBytes: 0 },
  };
  return { name: "projector", charge: { Cpu: charge, Gpu: charge } };
}

/** A draft is a whole model, in the process and the driver context of the other. */
function sizeDraft(model: Shape, settings: RunSettings): Extra {
  const alone = footprintOf({ model, adapters: [] }, settings);
  const shared = {
    ...alone,
    engineBytes:
      alone.engineBytes - ENGINE_BASE_BYTES - SERVING_BYTES - model.tokenizerEntries * HEADER_BYTES_PER_ENTRY,
    computeBytes: { ...alone.computeBytes, Gpu: alone.computeBytes.Gpu - GPU_DRIVER_BYTES },
  };
  const on = (kind: DeviceKind): Extra["charge"][DeviceKind] => arrange(shared, onOneDevice(shared, kind)).charge;
  return { name: "draft", charge: { Cpu: on("Cpu"), Gpu: on("Gpu") } };
}
