import { TENSOR_TYPES } from "../../../gguf/types.ts";
import { joinWords, known, unknown, type Word } from "./call.ts";
import { isWord, UNPACKED, type Arguments, type Value } from "./python-values.ts";

/** The keywords of `Llama` that bear on memory, each with the flag that means the same, and its default. */
const KEYWORDS: Record<string, [flag: string, standard?: Value]> = {
  model_path: ["--model"],
  repo_id: ["--hf-repo"],
  filename: ["--hf-file"],
  lora_path: ["--lora"],
  n_ctx: ["--ctx-size", 512],
  n_ubatch: ["--ubatch-size"],
  n_gpu_layers: ["--n-gpu-layers", 0],
  tensor_split: ["--tensor-split"],
  main_gpu: ["--main-gpu"],
  split_mode: ["--split-mode"],
  rpc_servers: ["--rpc"],
  type_k: ["--cache-type-k"],
  type_v: ["--cache-type-v"],
  flash_attn: ["--flash-attn", false],
  offload_kqv: ["--kv-offload"],
  swa_full: ["--swa-full", true],
  use_mmap: ["--mmap"],
  use_mlock: ["--mlock"],
};
const SPLIT_MODES = ["none", "layer", "row"];
const CONSTANT = /^(?:llama_cpp\.)*(?:LLAMA_SPLIT_MODE|GGML_TYPE)_(\w+)$/;

/** The arguments of `Llama(...)`, or of `Llama.from_pretrained(...)`, as `--flag=value`. */
export function toFlags({ positional, named }: Arguments, isPretrained: boolean): Word[] {
  const leading = isPretrained ? ["repo_id", "filename"] : ["model_path"];
  const flags = Object.entries(KEYWORDS).flatMap(([keyword, [flag, standard]]) => {
    const given = named.get(keyword) ?? positional[leading.indexOf(keyword)];
    const value = given ?? (named.has(UNPACKED) ? undefined : standard);
    return value === undefined ? [] : [joinWords([known(flag), toWord(keyword, value)], "=")];
  });
  const unpacked = named.get(UNPACKED);
  return isWord(unpacked) ? [...flags, unpacked] : flags;
}

function toWord(keyword: string, value: Value): Word {
  if (isWord(value)) {
    const constant = value.isKnown ? undefined : CONSTANT.exec(value.text)?.[1];
    return constant ? known(constant.toLowerCase()) : value;
  }
  if (Array.isArray(value)) {
    const items = value.map((item) => (typeof item === "number" ? known(String(item)) : unknown(keyword)));
    return joinWords(items, ",");
  }
  if (value instanceof Map || value === null) return unknown(keyword);
  if (keyword === "n_gpu_layers" && value === -1) return known("all");
  if (keyword.startsWith("type_")) return known(TENSOR_TYPES.get(Number(value))?.name.toLowerCase() ?? String(value));
  return known((keyword === "split_mode" ? SPLIT_MODES[Number(value)] : undefined) ?? String(value));
}
