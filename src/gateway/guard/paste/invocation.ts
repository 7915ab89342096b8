import { MAX_SHARDS } from "../../../api/model-placement.ts";
import { MiB } from "../../../api/units.ts";
import { TENSOR_TYPES } from "../../../gguf/types.ts";
import { badPaste, type Call, type Surroundings, type Word } from "./call.ts";
import { flagOf, readFlags, truthOf, type Flags, type Setting } from "./flags.ts";

const CACHE_TYPES = ["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"] as const;
type CacheType = (typeof CACHE_TYPES)[number];

export function elementBytes(cacheType: CacheType): number {
  const type = [...TENSOR_TYPES.values()].find(({ name }) => name.toLowerCase() === cacheType);
  return type ? type.blockBytes / type.blockElements : NaN;
}

/** The files as the paste names them. A path may have an unknown folder. */
export interface PastedFiles {
  model?: string;
  repo?: string;
  repoFile?: string;
  projector?: string;
  findsProjector: boolean;
  draft?: string;
  adapters: string[];
}

/** What a paste comes to, with its program's defaults. */
export interface Invocation extends Surroundings, Pick<Flags, "names" | "joined" | "others"> {
  program: Call["program"];
  files: PastedFiles;
  /** 0 is the trained length, and so is none, unless `fit` shrinks it. */
  context?: number;
  slots: number;
  isKvUnified: boolean;
  microBatch: number;
  keyType: CacheType;
  valueType: CacheType;
  /** Absent for `auto`, which is all of them unless `fit` takes some away. */
  gpuLayers?: number;
  tensorSplit?: number[];
  mainGpu: number;
  splitMode: "none" | "layer" | "row" | "tensor";
  devices?: string[];
  cpuExperts: number;
  fit?: { leastContext: number; marginBytes: number[] };
  flashAttention?: boolean;
  kvOffload: boolean;
  projectorOffload: boolean;
  fullWindows: boolean;
  promptCacheBytes: number;
  /** Null if it cannot be told. */
  mmap: boolean | null;
  mlock: boolean | null;
  /** Why the memory that it takes on each device cannot be worked out. The fields concerned then hold defaults. */
  doubts: string[];
  /** Why `mmap` or `mlock` is null. */
  loadDoubts: string[];
  notes: string[];
}

const PATHS: readonly Setting[] = ["model", "projector", "draft", "adapters"];
const LOADING: readonly Setting[] = ["mmap", "mlock", "loadMode", "directIo"];
const MOST = 2 ** 31 - 1;

export function toInvocation(call: Call): Invocation {
  const flags = readFlags(call);
  const read = new Reader(flags.settings);
  const { program, env, lockableBytes, memoryLimitBytes, container } = call;
  const slots = read.integer("slots", -1, 256) ?? -1;
  const cacheRam = read.integer("cacheRam", -1) ?? (program === "server" ? 8192 : 0);
  const fit = { leastContext: read.integer("fitContext", 0) ?? 4096, marginBytes: read.numbers("fitMargin") ?? [1024] };
  const splitMode = read.choice("splitMode", ["none", "layer", "row", "tensor"]) ?? "layer";
  const wild = flags.wildcards.map(
    (text) => `The paste does not say what ${brief(text)} holds, and it may set anything.`,
  );
  const loadDoubts = [...wild, ...read.doubts((setting) => LOADING.includes(setting))];
  return {
    ...{
      program,
      env,
      lockableBytes,
      memoryLimitBytes,
      container,
      names: flags.names,
      joined: flags.joined,
      others: flags.others,
    },
    files: filesOf(read, flags.settings, container),
    context: read.integer("context", 0),
    slots: slots > 0 ? slots : program === "server" ? 4 : 1,
    isKvUnified: read.truth("kvUnified") ?? slots < 1,
    microBatch: read.integer("microBatch", 1) ?? 512,
    keyType: read.choice("keyType", CACHE_TYPES) ?? "f16",
    valueType: read.choice("valueType", CACHE_TYPES) ?? "f16",
    gpuLayers: gpuLayersOf(read),
    tensorSplit: read.numbers("tensorSplit"),
    mainGpu: read.integer("mainGpu", -1) ?? 0,
    splitMode,
    devices: read.text("devices")?.split(","),
    cpuExperts: read.truth("allExperts") ? MOST : (read.integer("cpuExperts", 0) ?? 0),
    fit:
      (read.truth("fit") ?? program !== "python")
        ? { ...fit, marginBytes: fit.marginBytes.map((size) => size * MiB) }
        : undefined,
    flashAttention: read.text("flashAttention") === "auto" ? undefined : read.truth("flashAttention"),
    kvOffload: read.truth("kvOffload") ?? true,
    projectorOffload: read.truth("projectorOffload") ?? true,
    fullWindows: read.truth("fullWindows") ?? false,
    promptCacheBytes: cacheRam < 0 ? Infinity : cacheRam * MiB,
    ...loadingOf(read, wild.length > 0),
    doubts: [
      ...wild,
      ...read.doubts((setting) => !LOADING.includes(setting) && !PATHS.includes(setting)),
      ...(flags.settings.has("rpc") ? ["--rpc adds workers whose devices Berth cannot see."] : []),
      ...(flags.settings.has("overrides") ? ["--override-tensor moves single tensors, and Berth sizes layers."] : []),
      ...(["row", "tensor"].includes(splitMode) ? [`Berth sizes splits by layer, and this is by ${splitMode}.`] : []),
    ],
    loadDoubts,
    notes: [],
  };
}

function gpuLayersOf(read: Reader): number | undefined {
  const text = read.text("gpuLayers");
  const count = text === "all" ? MOST : text === "auto" ? -1 : (read.integer("gpuLayers", -MOST) ?? -1);
  return count === -1 ? undefined : count < 0 ? MOST : count;
}

function loadingOf(read: Reader, isOpen: boolean): Pick<Invocation, "mmap" | "mlock"> {
  const mode = read.choice("loadMode", ["auto", "none", "mmap", "mlock", "mmap+mlock", "dio"]);
  if (mode) return { mmap: mode === "auto" || mode.includes("mmap"), mlock: mode.includes("mlock") };
  const orElse = (standard: boolean, ...settings: Setting[]): boolean | null =>
    isOpen || read.doubts((setting) => setting === "loadMode" || settings.includes(setting)).length > 0
      ? null
      : standard;
  return {
    mmap: read.truth("directIo") ? false : (read.truth("mmap") ?? orElse(true, "mmap", "directIo")),
    mlock: read.truth("mlock") ?? orElse(false, "mlock"),
  };
}

function filesOf(read: Reader, settings: Flags["settings"], container: Call["container"]): PastedFiles {
  const onHost = (path: string): string => {
    const mount = container?.mounts.find(
      ({ inside }) => path === inside || path.startsWith(inside.replace(/\/?$/, "/")),
    );
    return mount ? `${mount.host}/${path.slice(mount.inside.length)}`.replace(/\/$/, "") : path;
  };
  const pathOf = (setting: Setting): string | undefined => {
    const path = settings.get(setting)?.text;
    return path ? onHost(path) : undefined;
  };
  return {
    model: pathOf("model"),
    repo: read.text("repo"),
    repoFile: read.text("repoFile"),
    projector: pathOf("projector"),
    findsProjector: read.truth("findsProjector") ?? true,
    draft: pathOf("draft"),
    adapters: settings.get("adapters")?.text.split(",").map(onHost) ?? [],
  };
}

export const brief = (text: string): string => (text.length > 200 ? `${text.slice(0, 200)}…` : text);

/** Gives undefined for a setting that is absent or unknown, and refuses a value that llama.cpp would refuse. */
class Reader {
  constructor(private readonly settings: ReadonlyMap<Setting, Word>) {}

  doubts(matters: (setting: Setting) => boolean): string[] {
    return [...this.settings]
      .filter(([setting, { isKnown }]) => !isKnown && matters(setting))
      .map(([setting, { text }]) => `The paste does not give the value of ${brief(text)}, for ${flagOf(setting)}.`);
  }

  text(setting: Setting): string | undefined {
    const word = this.settings.get(setting);
    return word?.isKnown ? word.text : undefined;
  }

  truth(setting: Setting): boolean | undefined {
    return this.parse(setting, "on or off", truthOf);
  }

  choice<T extends string>(setting: Setting, choices: readonly T[]): T | undefined {
    return this.parse(setting, `one of ${choices.join(", ")}`, (text) => choices.find((choice) => choice === text));
  }

  integer(setting: Setting, least: number, most = MOST): number | undefined {
    return this.parse(setting, `a whole number from ${least} to ${most}`, (text) =>
      /^-?\d+$/.test(text) && Number(text) >= least && Number(text) <= most ? Number(text) : undefined,
    );
  }

  numbers(setting: Setting): number[] | undefined {
    return this.parse(setting, `up to ${MAX_SHARDS} numbers with commas between`, (text) => {
      const values = text.replace(/,$/, "").split(/[,/]+/);
      const isValid = values.every((value) => value.trim() !== "" && Number(value) >= 0 && Number(value) <= 1e12);
      return isValid && values.length <= MAX_SHARDS ? values.map(Number) : undefined;
    });
  }

  private parse<T>(setting: Setting, expected: string, parse: (text: string) => T | undefined): T | undefined {
    const text = this.text(setting);
    if (text === undefined) return undefined;
    const value = parse(text);
    if (value === undefined) throw badPaste(`gives "${brief(text)}" for ${flagOf(setting)}, which takes ${expected}.`);
    return value;
  }
}
