import { layOut, value, type LaidOut, type TensorSpec } from "./writer.ts";

const [LAYERS, HEAD_WIDTH, FEED_FORWARD_RATIO] = [4, 64, 4];
const BYTES_PER_SQUARED_WIDTH = (LAYERS * (4 + 3 * FEED_FORWARD_RATIO) * 34) / 32;

/** A GGUF file that names an architecture, and has no other key and no tensor. */
export const emptyModel = (family: string): Buffer =>
  layOut({ "general.architecture": value.string(family) }, []).header;

/** The header of a Llama of at most about this size. With zeros for weights it loads, and is as fast as any other. */
export function speedProbe(mostBytes: number): LaidOut {
  const width = Math.max(1, Math.floor(Math.sqrt(mostBytes / BYTES_PER_SQUARED_WIDTH) / 256)) * 256;
  const wide = FEED_FORWARD_RATIO * width;
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  const tokens = ["<unk>", "<s>", "</s>", ...bytes];
  const layer = (block: string): TensorSpec[] => [
    ...["attn_norm", "ffn_norm"].map((name): TensorSpec => [`${block}.${name}.weight`, width]),
    ...["q", "k", "v", "output"].map((name): TensorSpec => [`${block}.attn_${name}.weight`, width, width]),
    ...["gate", "up"].map((name): TensorSpec => [`${block}.ffn_${name}.weight`, width, wide]),
    [`${block}.ffn_down.weight`, wide, width],
  ];
  const metadata = {
    "general.architecture": value.string("llama"),
    "llama.block_count": value.u32(LAYERS),
    "llama.context_length": value.u32(256),
    "llama.embedding_length": value.u32(width),
    "llama.feed_forward_length": value.u32(wide),
    "llama.attention.head_count": value.u32(width / HEAD_WIDTH),
    "llama.attention.layer_norm_rms_epsilon": value.f32(1e-5),
    "tokenizer.ggml.model": value.string("llama"),
    "tokenizer.ggml.tokens": value.strings(tokens),
  };
  return layOut(metadata, [
    ["token_embd.weight", width, tokens.length],
    ["output_norm.weight", width],
    ...Array.from({ length: LAYERS }, (_, index) => layer(`blk.${index}`)).flat(),
  ]);
}
