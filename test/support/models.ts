import { closeSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { f32, layOut, padding, value } from "../../src/gguf/writer.ts";
import { byteTokenizer, largeTokenizer, wordPieceTokenizer } from "./tokenizers.ts";

const SSM = { inner: 1024, kernel: 4, state: 16, rank: 32 };

export const SHAPES = {
  tiny: { arch: "llama", layers: 8, embd: 256, ff: 768, heads: 4, kv: 2 },
  small: { arch: "llama", layers: 30, embd: 576, ff: 1536, heads: 9, kv: 3 },
  "1b": { arch: "llama", layers: 16, embd: 2048, ff: 8192, heads: 32, kv: 8 },
  // Its layers all have the same weights, so that it is written as fast as the disk allows.
  "8b": { arch: "llama", layers: 32, embd: 4096, ff: 14336, heads: 32, kv: 8, repeatsLayers: true },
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
  tied: { arch: "llama", layers: 8, embd: 256, ff: 768, heads: 4, kv: 2, tied: true },
  uneven: { arch: "deci", layers: 6, embd: 256, ff: 768, heads: 4, kv: [0, 4, 1, 0, 2, 1] },
  recurrent: { arch: "mamba", layers: 8, embd: 512, heads: 0, kv: 0, headDim: 0, ssm: SSM },
  hybrid: { arch: "jamba", layers: 8, embd: 512, ff: 1024, heads: 8, kv: [0, 0, 0, 2, 0, 0, 0, 2], ssm: SSM },
  latent: { arch: "deepseek2", layers: 6, embd: 256, ff: 768, heads: 4, kv: 1, latent: { rank: 128, rope: 32 } },
  // Three layers in four slide, which is in the engine's code and which Berth does not know.
  unfamiliar: {
    arch: "olmo2",
    layers: 8,
    embd: 256,
    ff: 768,
    heads: 4,
    kv: 2,
    wideNorms: true,
    postNorms: true,
    postNormsOnly: true,
    window: 256,
  },
  // Its matrices are above the 10 MiB from which RPC workers cache them.
  wide: { arch: "llama", layers: 4, embd: 1024, ff: 10240, heads: 8, kv: 2 },
  embedding: { arch: "bert", layers: 2, embd: 128, ff: 256, heads: 4, kv: 4, context: 1024, pooling: 1 },
  // It embeds with a decoder, as Qwen3-Embedding does.
  pooled: { arch: "qwen3", layers: 2, embd: 256, ff: 768, heads: 4, kv: 2, qkNorm: true, pooling: 3 },
  rerank: { arch: "bert", layers: 2, embd: 128, ff: 256, heads: 4, kv: 4, context: 1024, ranks: true },
  unsupported: { arch: "no-such-family", layers: 8, embd: 256, ff: 768, heads: 4, kv: 2 },
};

const at = (perLayer, layer) => (Array.isArray(perLayer) ? perLayer[layer] : perLayer);

// prettier-ignore
function mixerTensors(shape, headDim, layer) {
  const { embd, heads, ssm, latent } = shape;
  const [q, k] = [heads * headDim, at(shape.kv, layer) * headDim];
  if (ssm && k === 0) return [
    ["ssm_in", embd, 2 * ssm.inner], ["ssm_conv1d", ssm.kernel, ssm.inner], ["ssm_conv1d.bias", ssm.inner],
    ["ssm_x", ssm.inner, ssm.rank + 2 * ssm.state], ["ssm_dt", ssm.rank, ssm.inner], ["ssm_dt.bias", ssm.inner],
    ["ssm_a", ssm.state, ssm.inner], ["ssm_d", ssm.inner], ["ssm_out", ssm.inner, embd],
    ...(shape.arch === "jamba" ? [["ssm_dt_norm", ssm.rank], ["ssm_b_norm", ssm.state], ["ssm_c_norm", ssm.state]] : []),
  ];
  if (latent) return [
    ["attn_q_a", embd, latent.rank], ["attn_q_a_norm", latent.rank], ["attn_q_b", latent.rank, heads * (headDim + latent.rope)],
    ["attn_kv_a_mqa", embd, latent.rank + latent.rope], ["attn_kv_a_norm", latent.rank],
    ["attn_k_b", headDim, latent.rank, heads], ["attn_v_b", latent.rank, headDim, heads], ["attn_output", q, embd],
  ];
  return [
    ...(k > 0 ? [["attn_q", embd, q], ["attn_k", embd, k], ["attn_v", embd, k]] : []), ["attn_output", q, embd],
    ...(shape.qkNorm ? [["attn_q_norm", headDim], ["attn_k_norm", headDim]] : []),
    ...(shape.wideNorms ? [["attn_q_norm", q], ["attn_k_norm", k]] : []),
  ];
}

// prettier-ignore
function feedForwardTensors({ embd, ff, experts, postNorms, postNormsOnly }) {
  if (!ff) return [];
  return [
    ...(postNormsOnly ? [] : [["ffn_norm", embd]]),
    ...(postNorms ? [["post_attention_norm", embd], ["post_ffw_norm", embd]] : []),
    ...(experts
      ? [["ffn_gate_inp", embd, experts], ["ffn_gate_exps", embd, ff, experts], ["ffn_up_exps", embd, ff, experts], ["ffn_down_exps", ff, embd, experts]]
      : [["ffn_gate", embd, ff], ["ffn_up", embd, ff], ["ffn_down", ff, embd]]),
  ];
}

function decoderTensors(shape, headDim, vocabulary) {
  const { embd } = shape;
  const layer = (index) => [
    ...(shape.postNormsOnly ? [] : [["attn_norm", embd]]),
    ...mixerTensors(shape, headDim, index),
    ...feedForwardTensors(shape),
  ];
  const ends = [
    ["token_embd", embd, vocabulary],
    ["output_norm", embd],
    ...(shape.tied ? [] : [["output", embd, vocabulary]]),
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
  const biased = [["token_embd_norm", embd], ...inEveryLayer(shape, () => layer), ...head];
  return [
    ...[...tables, ...biased].map(weight),
    ...biased.map(([name, ...dimensions]) => [`${name}.bias`, dimensions.at(-1)]),
  ];
}

const weight = ([name, ...dimensions]) => [/\.bias$|ssm_[ad]$/.test(name) ? name : `${name}.weight`, ...dimensions];

const inEveryLayer = (shape, tensorsOf, prefix = "blk") =>
  Array.from({ length: shape.layers }, (_, layer) =>
    tensorsOf(layer).map(([name, ...dimensions]) => [`${prefix}.${layer}.${name}`, ...dimensions]),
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
    "ssm.conv_kernel": shape.ssm?.kernel,
    "ssm.inner_size": shape.ssm?.inner,
    "ssm.state_size": shape.ssm?.state,
    "ssm.time_step_rank": shape.ssm?.rank,
    ...(shape.latent && {
      leading_dense_block_count: shape.layers,
      expert_feed_forward_length: shape.ff,
      expert_shared_count: 1,
      "attention.q_lora_rank": shape.latent.rank,
      "attention.kv_lora_rank": shape.latent.rank,
      "attention.key_length": shape.latent.rank + shape.latent.rope,
      "attention.value_length": shape.latent.rank,
      "attention.key_length_mla": headDim + shape.latent.rope,
      "attention.value_length_mla": headDim,
      "rope.dimension_count": shape.latent.rope,
    }),
  };
  const own = {
    ...Object.fromEntries(
      Object.entries(numbers).flatMap(([key, n]) =>
        n ? [[key, Array.isArray(n) ? value.i32s(n) : value.u32(n)]] : [],
      ),
    ),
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
  const metadata = { ...metadataOf(shape, headDim, `${shapeName}-${seed}`), ...tokenizer.metadata };
  const touchUp = (name, data, bytes) => {
    if (name !== (shape.tied ? "token_embd.weight" : "output.weight")) return;
    // Zero logits for control and byte tokens keep greedy output valid UTF-8, and keep it from ending early.
    const row = (shape.embd / 32) * 34;
    data.fill(0, 0, 259 * row);
    if (largeVocabulary) data.fill(0, bytes - 2 * row);
  };
  return writeFile(path, metadata, tensors, seed, { touchUp, repeatsLayers: shape.repeatsLayers });
}

/** Writes a vision encoder of Gemma 3's kind for a model of that shape. An image becomes 64 tokens. */
export function writeProjector(path, shapeName = "tiny", { layers = 4, embd = 512, image = 448 } = {}) {
  const [ff, patch, modelWidth] = [4 * embd, 14, SHAPES[shapeName].embd];
  const numbers = {
    image_size: image,
    patch_size: patch,
    embedding_length: embd,
    feed_forward_length: ff,
    projection_dim: modelWidth,
    block_count: layers,
    "attention.head_count": embd / 64,
  };
  const metadata = {
    "general.architecture": value.string("clip"),
    "clip.projector_type": value.string("gemma3"),
    "clip.has_vision_encoder": value.bool(true),
    "clip.use_gelu": value.bool(true),
    "clip.vision.attention.layer_norm_epsilon": value.f32(1e-6),
    "clip.vision.image_mean": value.f32s([0.5, 0.5, 0.5]),
    "clip.vision.image_std": value.f32s([0.5, 0.5, 0.5]),
    ...Object.fromEntries(Object.entries(numbers).map(([key, n]) => [`clip.vision.${key}`, value.u32(n)])),
  };
  // prettier-ignore
  const layer = [
    ...["q", "k", "v", "out"].map((name) => [`attn_${name}`, embd, embd]), ["ln1", embd], ["ln2", embd], ["ffn_up", embd, ff], ["ffn_down", ff, embd],
  ];
  // prettier-ignore
  const ends = [
    ["v.patch_embd", patch, patch, 3, embd], ["v.position_embd", embd, (image / patch) ** 2], ["v.post_ln", embd],
    ["mm.input_projection", modelWidth, embd], ["mm.soft_emb_norm", embd],
  ];
  return writeFile(path, metadata, [...ends, ...inEveryLayer({ layers }, () => layer, "v.blk")].map(weight), 1);
}

/** Writes a LoRA adapter that is strong enough to change a model's greedy text. */
export function writeAdapter(path, shapeName = "tiny", rank = 64) {
  const shape = SHAPES[shapeName];
  const metadata = {
    "general.architecture": value.string(shape.arch),
    "general.type": value.string("adapter"),
    "adapter.type": value.string("lora"),
    "adapter.lora.alpha": value.f32(16 * rank),
  };
  const layer = [
    ["ffn_up.weight.lora_a", shape.embd, rank],
    ["ffn_up.weight.lora_b", rank, shape.ff],
  ];
  return writeFile(
    path,
    metadata,
    inEveryLayer(shape, () => layer),
    1,
  );
}

/** Xorshift. Returns the state to go on from. */
function fillRandomly(words, state) {
  for (let at = 0; at < words.length; at++) {
    state ^= state << 13;
    state ^= state >>> 17;
    words[at] = state ^= state << 5;
  }
  return state;
}

function writeFile(path, metadata, tensors, seed, { touchUp = () => undefined, repeatsLayers = false } = {}) {
  const { header, table } = layOut(metadata, tensors, /token_types|position_embd|patch_embd|ssm_(a|conv1d)|^mm\./);
  mkdirSync(dirname(path), { recursive: true });
  const file = openSync(path, "w");
  writeSync(file, header);
  let state = (seed * 2654435761) | 1;
  const generate = ({ name, bytes, quantised }) => {
    const data = Buffer.alloc(bytes + padding(bytes));
    if (quantised) {
      const words = new Int32Array(data.buffer, data.byteOffset, data.length >> 2);
      state = fillRandomly(words, state);
      for (let at = 0; at < bytes; at += 34) data.writeUInt16LE(0x0e00, at);
    } else if (/(norm|ln\d?)\.weight$/.test(name)) {
      data.fill(f32(1), 0, bytes);
    } else if (/patch_embd|input_projection/.test(name)) {
      for (let at = 0; at < bytes; at += 4) data.writeFloatLE(Math.sin(at * at) / 16, at);
    }
    touchUp(name, data, bytes);
    return data;
  };
  const repeated = new Map();
  for (const tensor of table) {
    const role = tensor.name.replace(/^blk\.\d+\./, "");
    const data = repeated.get(role) ?? generate(tensor);
    if (repeatsLayers && role !== tensor.name) repeated.set(role, data);
    writeSync(file, data);
  }
  closeSync(file);
  return path;
}
