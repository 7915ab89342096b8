import { closeSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { f32, layOut, padding, value } from "./gguf-writer.ts";
import { byteTokenizer, largeTokenizer, wordPieceTokenizer } from "./tokenizers.ts";

export const SHAPES = {
  tiny: { arch: "llama", layers: 8, embd: 256, ff: 768, heads: 4, kv: 2 },
  small: { arch: "llama", layers: 30, embd: 576, ff: 1536, heads: 9, kv: 3 },
  "1b": { arch: "llama", layers: 16, embd: 2048, ff: 8192, heads: 32, kv: 8 },
  qwen3: { arch: "qwen3", layers: 12, embd: 512, ff: 1536, heads: 8, kv: 4, headDim: 128, qkNorm: true },
  swa: {
    arch: "gemma3",
    layers: 18,
    embd: 640,
    ff: 2048,
    heads: 4,
    kv: 1,
    headDim: 256,
    qkNorm: true,
    postNorms: true,
    window: 512,
  },
  moe: { arch: "qwen3moe", layers: 10, embd: 512, ff: 256, heads: 8, kv: 2, headDim: 64, qkNorm: true, experts: 16 },
  embedding: { arch: "bert", layers: 2, embd: 128, ff: 256, heads: 4, kv: 4, context: 1024, pooling: 1 },
  rerank: { arch: "bert", layers: 2, embd: 128, ff: 256, heads: 4, kv: 4, context: 1024, ranks: true },
  unsupported: { arch: "no-such-family", layers: 8, embd: 256, ff: 768, heads: 4, kv: 2 },
};

function decoderTensors(shape, headDim, vocabulary) {
  const { embd, ff, experts } = shape;
  const [q, k] = [shape.heads * headDim, shape.kv * headDim];
  // prettier-ignore
  const layer = [
    ["attn_norm", embd], ["attn_q", embd, q], ["attn_k", embd, k], ["attn_v", embd, k], ["attn_output", q, embd], ["ffn_norm", embd],
    ...(shape.qkNorm ? [["attn_q_norm", headDim], ["attn_k_norm", headDim]] : []),
    ...(shape.postNorms ? [["post_attention_norm", embd], ["post_ffw_norm", embd]] : []),
    ...(experts
      ? [["ffn_gate_inp", embd, experts], ["ffn_gate_exps", embd, ff, experts], ["ffn_up_exps", embd, ff, experts], ["ffn_down_exps", ff, embd, experts]]
      : [["ffn_gate", embd, ff], ["ffn_up", embd, ff], ["ffn_down", ff, embd]]),
  ];
  const ends = [
    ["token_embd", embd, vocabulary],
    ["output_norm", embd],
    ["output", embd, vocabulary],
  ];
  return [...ends, ...inEveryLayer(shape, layer)].map(weight);
}

function encoderTensors(shape, vocabulary) {
  const { embd, ff } = shape;
  const tables = [
    ["token_embd", embd, vocabulary],
    ["token_types", embd, 2],
    ["position_embd", embd, shape.context],
  ];
  // prettier-ignore
  const layer = [
    ["attn_q", embd, embd], ["attn_k", embd, embd], ["attn_v", embd, embd], ["attn_output", embd, embd],
    ["attn_output_norm", embd], ["ffn_up", embd, ff], ["ffn_down", ff, embd], ["layer_output_norm", embd],
  ];
  const head = shape.ranks
    ? [
        ["cls", embd, embd],
        ["cls.output", embd, 1],
      ]
    : [];
  const biased = [["token_embd_norm", embd], ...inEveryLayer(shape, layer), ...head];
  return [
    ...[...tables, ...biased].map(weight),
    ...biased.map(([name, ...dimensions]) => [`${name}.bias`, dimensions.at(-1)]),
  ];
}

const weight = ([name, ...dimensions]) => [`${name}.weight`, ...dimensions];

const inEveryLayer = (shape, tensors) =>
  Array.from({ length: shape.layers }, (_, layer) =>
    tensors.map(([name, ...dimensions]) => [`blk.${layer}.${name}`, ...dimensions]),
  ).flat();

function metadataOf(shape, headDim, name) {
  const numbers = {
    block_count: shape.layers,
    context_length: shape.context ?? 32768,
    embedding_length: shape.embd,
    feed_forward_length: shape.ff,
    "attention.head_count": shape.heads,
    "attention.head_count_kv": shape.kv,
    "attention.key_length": headDim,
    "attention.value_length": headDim,
    "attention.sliding_window": shape.window,
    "rope.dimension_count": headDim,
    expert_count: shape.experts,
    expert_used_count: shape.experts && 2,
    expert_feed_forward_length: shape.experts && shape.ff,
    pooling_type: shape.pooling,
  };
  const own = {
    ...Object.fromEntries(Object.entries(numbers).flatMap(([key, n]) => (n ? [[key, value.u32(n)]] : []))),
    ...(shape.arch === "bert"
      ? { "attention.layer_norm_epsilon": value.f32(1e-12), "attention.causal": value.bool(false) }
      : { "attention.layer_norm_rms_epsilon": value.f32(1e-5) }),
  };
  return {
    "general.architecture": value.string(shape.arch),
    "general.name": value.string(name),
    "general.file_type": value.u32(7),
    ...Object.fromEntries(Object.entries(own).map(([key, encoded]) => [`${shape.arch}.${key}`, encoded])),
    "tokenizer.chat_template": value.string(
      "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:",
    ),
  };
}

/** Writes a loadable model with seeded random weights. Each seed gives other greedy text, which shows who answered. */
export function writeModel(path, shapeName = "tiny", seed = 1, { largeVocabulary = false } = {}) {
  const shape = SHAPES[shapeName];
  const headDim = shape.headDim ?? shape.embd / shape.heads;
  const isEncoder = shape.arch === "bert";
  const tokenizer = isEncoder ? wordPieceTokenizer() : largeVocabulary ? largeTokenizer() : byteTokenizer();
  const tensors = isEncoder ? encoderTensors(shape, tokenizer.size) : decoderTensors(shape, headDim, tokenizer.size);
  const { header, table } = layOut(
    { ...metadataOf(shape, headDim, `${shapeName}-${seed}`), ...tokenizer.metadata },
    tensors,
  );

  mkdirSync(dirname(path), { recursive: true });
  const file = openSync(path, "w");
  writeSync(file, header);
  let state = (seed * 2654435761) | 1;
  for (const { name, bytes, quantised } of table) {
    const data = Buffer.alloc(bytes + padding(bytes));
    if (quantised) {
      const words = new Int32Array(data.buffer, data.byteOffset, data.length >> 2);
      for (let at = 0; at < words.length; at++) {
        state ^= state << 13;
        state ^= state >>> 17;
        words[at] = state ^= state << 5;
      }
      for (let at = 0; at < bytes; at += 34) data.writeUInt16LE(0x0e00, at);
    } else if (/norm\.weight$/.test(name)) {
      data.fill(f32(1), 0, bytes);
    }
    if (name === "output.weight") {
      // Zero logits for control and byte tokens keep greedy output valid UTF-8, and keep it from ending early.
      const row = (shape.embd / 32) * 34;
      data.fill(0, 0, 259 * row);
      if (largeVocabulary) data.fill(0, bytes - 2 * row);
    }
    writeSync(file, data);
  }
  closeSync(file);
  return path;
}
