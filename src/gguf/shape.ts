import { groupBy, orderBy } from "../api/collections.ts";
import type { ModelKind } from "../api/model-placement.ts";
import { ModelProblem } from "../api/readiness.ts";
import { sum } from "../api/units.ts";
import type { Header, Tensor, Value } from "./header.ts";
import { MIXED_FILE_TYPES } from "./types.ts";

export interface Layer {
  weightsBytes: number;
  /** The part of the weights that `--n-cpu-moe` moves. */
  expertBytes: number;
  /** Elements that each token adds to the KV cache. */
  kvElements: number;
  /** The tokens that it attends to, if it has a sliding window. */
  window?: number;
  /** Elements of recurrent state for each slot. */
  stateElements: number;
}

/** The ways in which builds of the engine differ in memory. */
export interface BuildTraits {
  hasBlas: boolean;
  /** Its checkpoints hold only a sliding window, its masks are in half precision, and its embeddings need no logits. */
  isLean: boolean;
}

/** All that sizing and starting a model need from its headers. */
export interface Shape {
  kind: ModelKind;
  family: string;
  quantization: string;
  parameters: number;
  fileBytes: number;
  /** The input embeddings, which stay in RAM wherever the rest is. */
  inputBytes: number;
  /** The output layer, with its copy of the input embeddings if it has no matrix of its own. */
  outputBytes: number;
  /** The size of that copy. */
  tiedBytes: number;
  /** Of those in the blocks. */
  largestTensorBytes: number;
  /** The share of a layer's experts that one token uses. */
  expertShare: number;
  /** Whether the way in which its family caches tokens is known for sure. */
  isFamiliar: boolean;
  trainedContext: number;
  layers: Layer[];
  /** The sliding window that the header names, even if it does not say which layers have it. */
  window?: number;
  width: number;
  feedForwardWidth: number;
  vocabulary: number;
  /** Vocabulary entries and merges, which the engine holds in its own tables. */
  tokenizerEntries: number;
  causal: boolean;
  pooling: "None" | "Last" | "Other";
  /** Of the build that is to run it. Without them, the worst is assumed. */
  build?: BuildTraits;
}

export const MAX_LAYERS = 1024;
const [POOL_LAST, POOL_RANK] = [3, 4];
const INPUTS = /^(token_embd|token_types|position_embd|per_layer_token_embd)\.weight$/;
const EXPERTS = /\.ffn_(up|down|gate|gate_up)_(ch)?exps/;
/** The families whose figures the tests compare with the engine's. For any other, its dry run has the last word. */
const FAMILIAR = /^(llama|qwen[23](moe)?|gemma3|deepseek2|mamba|jamba|deci)$/;
const ENCODERS = /bert|^t5encoder$|^gemma-embedding$/;

/** Every nth layer attends to the whole context. llama.cpp has these in its code, not in the files. */
const FULL_ATTENTION_EVERY = new Map([
  ["gemma2", 2],
  ["gpt-oss", 2],
  ["cohere2", 4],
  ["gemma3n", 5],
  ["gemma3", 6],
]);

/** Describes a model from the headers of its parts, the first of which has the metadata. */
export function describeModel(name: string, parts: readonly Header[]): Shape {
  const metadata = parts[0]?.metadata ?? new Map<string, Value>();
  const tensors = parts.flatMap((part) => part.tensors);
  const architecture = metadata.get("general.architecture");
  const family = typeof architecture === "string" ? architecture.slice(0, 64) : "unknown";
  const valueOf = (key: string): Value | undefined => metadata.get(`${family}.${key}`);
  const number = (key: string): number | undefined => numberAt(valueOf(key), 0);
  const tensor = (wanted: string): Tensor | undefined => tensors.find((candidate) => candidate.name === wanted);

  const [blocks = 0, width = 0, embeddings] = [
    number("block_count"),
    number("embedding_length"),
    tensor("token_embd.weight"),
  ];
  if (blocks < 1 || blocks > MAX_LAYERS || !embeddings) {
    const type =
      metadata.get("general.type") === "adapter" ? "a LoRA adapter" : `a GGUF file of the family "${family}"`;
    throw new ModelProblem(
      "InvalidModel",
      `${name} is ${type}, and not a language model that can be loaded by itself.`,
    );
  }
  const partCount = numberAt(metadata.get("split.count"), 0) ?? 1;
  if (partCount > parts.length) {
    throw new ModelProblem(
      "InvalidModel",
      `${name} is one of ${partCount} parts, which must be named NAME-00001-of-0000N.gguf.`,
    );
  }

  const poolingType = number("pooling_type") ?? 0;
  const causal = number("attention.causal") !== 0 && !ENCODERS.test(family);
  const ranks = poolingType === POOL_RANK || Boolean(tensor("cls.output.weight") ?? tensor("cls.weight"));
  const byBlock = groupBy(tensors, blockOf);
  const inputBytes = bytesOf(tensors.filter((candidate) => INPUTS.test(candidate.name)));
  const tiedBytes = causal && !tensor("output.weight") ? embeddings.bytes : 0;
  const layers = Array.from({ length: blocks }, (_, index) => ({
    weightsBytes: bytesOf(byBlock.get(index)),
    expertBytes: bytesOf(byBlock.get(index)?.filter((candidate) => EXPERTS.test(candidate.name))),
    ...describeCache(family, index, valueOf),
  }));
  const hasCache = layers.some(({ kvElements, stateElements }) => kvElements + stateElements > 0);
  return {
    kind: ranks ? "Rerank" : poolingType > 0 || !causal ? "Embedding" : "Chat",
    family,
    quantization: MIXED_FILE_TYPES.get(numberAt(metadata.get("general.file_type"), 0) ?? -1) ?? commonestType(tensors),
    parameters: sum(tensors, ({ elements }) => elements),
    fileBytes: sum(parts, ({ fileBytes }) => fileBytes),
    inputBytes,
    outputBytes: bytesOf(byBlock.get(-1)) - inputBytes + tiedBytes,
    tiedBytes,
    largestTensorBytes: tensors.reduce((most, next) => (blockOf(next) < 0 ? most : Math.max(most, next.bytes)), 0),
    expertShare: (number("expert_used_count") ?? 1) / (number("expert_count") || 1),
    isFamiliar: !causal || FAMILIAR.test(family),
    trainedContext: number("context_length") || 2 ** 31 - 1,
    // A cache that the header does not describe is taken to be that of plain attention, and never to be nothing.
    layers: hasCache ? layers : layers.map((layer) => ({ ...layer, kvElements: 2 * width })),
    window: number("attention.sliding_window") || undefined,
    width,
    feedForwardWidth: Math.max(
      number("feed_forward_length") ?? 4 * width,
      (number("expert_used_count") ?? 0) * ((number("expert_feed_forward_length") ?? 0) + width),
    ),
    vocabulary: embeddings.shape[1] ?? 0,
    tokenizerEntries: countOf(metadata.get("tokenizer.ggml.tokens")) + countOf(metadata.get("tokenizer.ggml.merges")),
    causal,
    pooling: poolingType === 0 ? "None" : poolingType === POOL_LAST ? "Last" : "Other",
  };
}

/** -1 for a tensor outside the blocks. */
export const blockOf = ({ name }: Tensor): number => Number(/^blk\.(\d+)\./.exec(name)?.[1] ?? -1);

export const bytesOf = (tensors: readonly Tensor[] = []): number => sum(tensors, ({ bytes }) => bytes);

function describeCache(
  family: string,
  index: number,
  valueOf: (key: string) => Value | undefined,
): Pick<Layer, "kvElements" | "window" | "stateElements"> {
  const number = (key: string): number | undefined => numberAt(valueOf(key), index);
  const pattern = valueOf("attention.sliding_window_pattern");
  const fullEvery = number("attention.sliding_window_pattern") ?? FULL_ATTENTION_EVERY.get(family) ?? 1;
  const slides = Array.isArray(pattern) ? Boolean(pattern[index]) : (index + 1) % fullEvery !== 0;

  const heads = number("attention.head_count") ?? 0;
  const interval = number("full_attention_interval") ?? (family === "qwen3next" ? 4 : 1);
  const sharesCache = index >= (number("block_count") ?? 0) - (number("attention.shared_kv_layers") ?? 0);
  const kvHeads = (index + 1) % interval === 0 && !sharesCache ? (number("attention.head_count_kv") ?? heads) : 0;
  const headLength = (key: string): number =>
    (slides ? number(`${key}_swa`) : undefined) ??
    number(key) ??
    (heads > 0 ? Math.ceil((number("embedding_length") ?? 0) / heads) : 0);
  const valueLength = number("attention.key_length_mla") ? 0 : headLength("attention.value_length");

  const [kernel = 1, inner = 0, state = 0, groups = 0] = ["conv_kernel", "inner_size", "state_size", "group_count"].map(
    (key) => number(`ssm.${key}`),
  );
  const mamba = Math.max(0, kernel - 1) * (inner + 2 * groups * state) + state * inner;
  // RWKV and LFM2 keep these for each channel.
  const [wkv, convolution] = [number("wkv.head_size"), number("shortconv.l_cache") ?? 1];
  const perChannel = wkv ? wkv + (number("token_shift_count") ?? 2) : Math.max(0, convolution - 1);
  return {
    kvElements: kvHeads * (headLength("attention.key_length") + valueLength),
    window: slides ? number("attention.sliding_window") : undefined,
    stateElements: kvHeads === 0 ? mamba + perChannel * (number("embedding_length") ?? 0) : 0,
  };
}

/** A key's value for one layer. Anything that no real model has counts as absent. */
export function numberAt(value: Value | undefined, layer: number): number | undefined {
  const item = Array.isArray(value) ? value[layer] : value;
  return typeof item === "number" && Number.isInteger(item) && item >= 0 && item < 2 ** 31 ? item : undefined;
}

const countOf = (value: Value | undefined): number => (typeof value === "object" && "count" in value ? value.count : 0);

function commonestType(tensors: readonly Tensor[]): string {
  const groups = [...groupBy(tensors, ({ type }) => type.name)];
  return groups.sort(orderBy(([, members]) => -sum(members, ({ bytes }) => bytes)))[0]?.[0] ?? "unknown";
}
