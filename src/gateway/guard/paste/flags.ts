import { known, type Call, type Word } from "./call.ts";

/** The flags that decide llama.cpp's memory and where it goes. The first of each is the one that messages use. */
const VALUED = {
  model: "--model -m LLAMA_ARG_MODEL",
  modelUrl: "--model-url -mu LLAMA_ARG_MODEL_URL",
  repo: "--hf-repo -hf -hfr LLAMA_ARG_HF_REPO",
  repoFile: "--hf-file -hff LLAMA_ARG_HF_FILE",
  projector: "--mmproj -mm LLAMA_ARG_MMPROJ",
  draft: "--model-draft -md --spec-draft-model LLAMA_ARG_MODEL_DRAFT LLAMA_ARG_SPEC_DRAFT_MODEL",
  adapters: "--lora",
  context: "--ctx-size -c LLAMA_ARG_CTX_SIZE",
  slots: "--parallel -np LLAMA_ARG_N_PARALLEL",
  microBatch: "--ubatch-size -ub LLAMA_ARG_UBATCH",
  keyType: "--cache-type-k -ctk LLAMA_ARG_CACHE_TYPE_K",
  valueType: "--cache-type-v -ctv LLAMA_ARG_CACHE_TYPE_V",
  gpuLayers: "--n-gpu-layers -ngl --gpu-layers LLAMA_ARG_N_GPU_LAYERS",
  tensorSplit: "--tensor-split -ts LLAMA_ARG_TENSOR_SPLIT",
  mainGpu: "--main-gpu -mg LLAMA_ARG_MAIN_GPU",
  splitMode: "--split-mode -sm LLAMA_ARG_SPLIT_MODE",
  devices: "--device -dev LLAMA_ARG_DEVICE",
  rpc: "--rpc LLAMA_ARG_RPC",
  cpuExperts: "--n-cpu-moe -ncmoe LLAMA_ARG_N_CPU_MOE",
  overrides: "--override-tensor -ot LLAMA_ARG_OVERRIDE_TENSOR",
  loadMode: "--load-mode -lm LLAMA_ARG_LOAD_MODE",
  cacheRam: "--cache-ram -cram LLAMA_ARG_CACHE_RAM",
  fit: "--fit -fit LLAMA_ARG_FIT",
  fitContext: "--fit-ctx -fitc LLAMA_ARG_FIT_CTX",
  fitMargin: "--fit-target -fitt LLAMA_ARG_FIT_TARGET",
  flashAttention: "--flash-attn -fa LLAMA_ARG_FLASH_ATTN",
};

/** Each has its spellings for on, and then those for off. */
const SWITCHES = {
  mmap: ["--mmap LLAMA_ARG_MMAP", "--no-mmap LLAMA_ARG_NO_MMAP"],
  mlock: ["--mlock LLAMA_ARG_MLOCK", ""],
  directIo: ["--direct-io -dio LLAMA_ARG_DIO", "--no-direct-io -ndio"],
  kvUnified: ["--kv-unified -kvu LLAMA_ARG_KV_UNIFIED", "--no-kv-unified -no-kvu"],
  kvOffload: ["--kv-offload -kvo LLAMA_ARG_KV_OFFLOAD", "--no-kv-offload -nkvo LLAMA_ARG_NO_KV_OFFLOAD"],
  allExperts: ["--cpu-moe -cmoe LLAMA_ARG_CPU_MOE", ""],
  fullWindows: ["--swa-full LLAMA_ARG_SWA_FULL", ""],
  findsProjector: ["--mmproj-auto", "--no-mmproj --no-mmproj-auto"],
  projectorOffload: ["--mmproj-offload", "--no-mmproj-offload"],
} as const;

/** Their values may look like flags. */
const TEXT_FLAGS = /^(-p|--prompt|-sys|--system-prompt|-r|--reverse-prompt|-a|--alias|--api-key|--in-(pre|suf)fix)$/;
/** These take no value, so an unknown word after one may be more flags. */
const BARE_FLAGS =
  /^(--no-.*|--jinja|--metrics|--slots|--embeddings?|--rerank(ing)?|--verbose|-v|-cb|--cont-batching)$/;
const TRUE = /^(1|on|true|enabled)$/;
const FALSE = /^(0|off|false|disabled)$/;

export type Setting = keyof typeof VALUED | keyof typeof SWITCHES;

interface Meaning {
  setting: Setting;
  /** Absent for a flag that takes a value. */
  turnsOn?: boolean;
}

const spelled = (setting: string, spellings: string, turnsOn?: boolean): [string, Meaning][] =>
  (spellings.match(/\S+/g) ?? []).map((spelling) => [spelling, { setting: setting as Setting, turnsOn }]);

const MEANINGS = new Map([
  ...Object.entries(VALUED).flatMap(([setting, spellings]) => spelled(setting, spellings)),
  ...Object.entries(SWITCHES).flatMap(([setting, [on, off]]) => [
    ...spelled(setting, on, true),
    ...spelled(setting, off, false),
  ]),
]);

export const flagOf = (setting: Setting): string =>
  [...MEANINGS].find(([, meaning]) => meaning.setting === setting)?.[0] ?? setting;

export const truthOf = (text: string): boolean | undefined =>
  TRUE.test(text) ? true : FALSE.test(text) ? false : undefined;

export interface Flags {
  /** A switch's value is `true` or `false`. */
  settings: Map<Setting, Word>;
  /** Every flag on the command line. */
  names: string[];
  /** Those written as `--flag=value`. */
  joined: string[];
  /** Those that are no setting, each with its values. */
  others: Word[][];
  /** Words that might be any flags, such as `"$@"`. */
  wildcards: string[];
}

const isFlag = ({ text }: Word): boolean => /^--?[a-zA-Z][\w-]*(=|$)/.test(text);

/** A flag overrides its variable, and a later flag an earlier one. */
export function readFlags({ args, env, program }: Call): Flags {
  const flags: Flags = { settings: new Map(), names: [], joined: [], others: [], wildcards: [] };
  const set = ({ setting, turnsOn }: Meaning, value: Word): void => {
    const truth = turnsOn === undefined ? undefined : truthOf(value.text);
    const before = setting === "adapters" ? flags.settings.get(setting) : undefined;
    if (before) flags.settings.set(setting, { ...value, text: `${before.text},${value.text}` });
    else flags.settings.set(setting, truth === undefined ? value : known(String(truth === turnsOn)));
  };
  for (const [name, value] of program === "python" ? [] : env) {
    const meaning = MEANINGS.get(name);
    if (meaning) set(meaning, value);
  }

  const rest = [...args];
  const takeValue = (): Word[] => (rest[0] && !isFlag(rest[0]) ? rest.splice(0, 1) : []);
  for (let word = rest.shift(); word; word = rest.shift()) {
    if (!isFlag(word)) {
      if (word.isKnown) flags.others.at(-1)?.push(word);
      else flags.wildcards.push(word.text);
      continue;
    }
    const [written = "", text] = word.text.split(/=(.*)/s);
    const name = written.startsWith("--") ? written.replaceAll("_", "-") : written;
    const [meaning, inline] = [MEANINGS.get(name), text === undefined ? undefined : { ...word, text }];
    flags.names.push(name);
    if (inline && program !== "python") flags.joined.push(name);
    if (meaning) {
      // Older builds took --flash-attn without a value.
      const standard = known(meaning.turnsOn === undefined && meaning.setting !== "flashAttention" ? "" : "true");
      set(meaning, inline ?? (meaning.turnsOn === undefined ? takeValue()[0] : undefined) ?? standard);
    } else if (inline) flags.others.push([known(name), inline]);
    else if (TEXT_FLAGS.test(name)) flags.others.push([known(name), ...rest.splice(0, 1)]);
    else flags.others.push([known(name), ...(BARE_FLAGS.test(name) ? [] : takeValue())]);
  }
  return flags;
}
