import { value } from "../../src/gguf/writer.ts";

const vocabulary = (model, tokens, types, more) => ({
  size: tokens.length,
  metadata: {
    "tokenizer.ggml.model": value.string(model),
    "tokenizer.ggml.tokens": value.strings(tokens),
    "tokenizer.ggml.token_type": value.i32s(types),
    ...Object.fromEntries(Object.entries(more).map(([key, encoded]) => [`tokenizer.ggml.${key}`, encoded])),
  },
});

export const COMMON_WORDS = "river stone paper cloud engine market window garden silver number letter winter".split(
  " ",
);

/** A made-up BPE table of Llama 3's size. Parsing the tokenizer is a large share of a real load, so timings need it. */
export function largeTokenizer() {
  const printable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let shifted = 256;
  const tokens = new Set(
    Array.from({ length: 256 }, (_, byte) => String.fromCharCode(printable(byte) ? byte : shifted++)),
  );
  const letters = [..."Ġabcdefghijklmnopqrstuvwxyz"];
  for (const a of letters) for (const b of letters) for (const c of ["", ...letters]) tokens.add(a + b + c);
  for (const word of COMMON_WORDS) tokens.add(`Ġ${word}`);
  let state = 1;
  const below = (n) => (state = (state * 48271) % 2147483647) % n;
  while (tokens.size < 128254)
    tokens.add(Array.from({ length: [4, 4, 4, 5, 5, 6, 6][below(7)] }, () => letters[below(27)]).join(""));
  const merges = [];
  for (const token of tokens) {
    for (let at = 1; at < token.length; at++) {
      const [left, right] = [token.slice(0, at), token.slice(at)];
      if (tokens.has(left) && tokens.has(right)) merges.push(`${left} ${right}`);
    }
  }
  const all = [...tokens, "<|begin_of_text|>", "<|eot_id|>"];
  return vocabulary(
    "gpt2",
    all,
    all.map((_, id) => (id < tokens.size ? 1 : 3)),
    {
      pre: value.string("llama-bpe"),
      merges: value.strings(merges),
      bos_token_id: value.u32(tokens.size),
      eos_token_id: value.u32(tokens.size + 1),
    },
  );
}

/** 1,024 tokens. Text goes in a byte at a time, and each token that comes out is one word such as " w12". */
export function byteTokenizer() {
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  const tokens = ["<unk>", "<s>", "</s>", ...bytes, ...Array.from({ length: 765 }, (_, index) => `▁w${index}`)];
  return vocabulary(
    "llama",
    tokens,
    tokens.map((_, id) => (id === 0 ? 2 : id < 3 ? 3 : id < 259 ? 6 : 1)),
    {
      scores: value.f32s(tokens.map(() => 0)),
      bos_token_id: value.u32(1),
      eos_token_id: value.u32(2),
    },
  );
}

export function wordPieceTokenizer() {
  const letters = [..."abcdefghijklmnopqrstuvwxyz"];
  const tokens = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    ...letters,
    ...[...letters, ...COMMON_WORDS].map((word) => `▁${word}`),
  ];
  return vocabulary(
    "bert",
    tokens,
    tokens.map((_, id) => (id < 5 ? 3 : 1)),
    {
      token_type_count: value.u32(2),
      padding_token_id: value.u32(0),
      unknown_token_id: value.u32(1),
      bos_token_id: value.u32(2),
      eos_token_id: value.u32(3),
      // The format's own spelling.
      seperator_token_id: value.u32(3),
      mask_token_id: value.u32(4),
    },
  );
}
