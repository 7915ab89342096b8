import type { IncomingMessage } from "node:http";
import type { BuildTraits, Shape } from "../../gguf/shape.ts";
import type { RunSettings } from "../../gguf/sizing.ts";
import type { Recipe } from "../../llama/arguments.ts";
import type { EngineMemory } from "../../rpc/generated/berth.ts";
import type { Slots } from "./slots.ts";

export interface Launch extends Recipe {
  /** The name that answers carry. */
  name: string;
  /** From the allow-list. */
  args: readonly string[];
  /** Where it saves slots and restores them from. */
  slotsDir?: string;
  /** Whether it is started to be held. */
  isPrimed?: boolean;
}

export interface Process {
  readonly group: number | undefined;
  /** Resolves, with how it ended and its last output, once its process group is gone. */
  readonly ended: Promise<string>;
  kill(): void;
}

/** One process of an engine. */
export interface EngineProcess extends Process {
  /** Holds it once it has read the tokenizer. False if it could not be held within `mostBytes` of RAM. */
  hold(mostBytes: number): Promise<boolean>;
  /** Stops it on its way to being held, or lets it go on. */
  pause(isPaused: boolean): void;
  /** Lets it run. Resolves when it can answer, and never if it ends first. */
  ready(): Promise<void>;
  /** For one that ended while loading: the indices of the shards whose memory ran out. */
  exhaustedShards(): number[];
  post(path: string, body: Buffer | string, signal: AbortSignal): Promise<IncomingMessage>;
  countTokens(text: string, signal: AbortSignal): Promise<number>;
  /** Tokens per second over a short answer. */
  measureSpeed(signal: AbortSignal): Promise<number>;
  readonly slots: Slots;
  /** Resolves with the number of tokens in the file. */
  saveSlot(slot: number, file: string, signal: AbortSignal): Promise<number>;
  restoreSlot(slot: number, file: string, signal: AbortSignal): Promise<void>;
  /** Null where the system does not tell. */
  bytesReadFromDisk(): number | null;
  examine(): Promise<EngineMemory>;
}

/** A process that computes some layers for the engine of another node. */
export interface WorkerProcess extends Process {
  /** Resolves with its loopback port once it listens, and never if it ends first. */
  readonly listening: Promise<number>;
}

/** The adapter of one engine. */
export interface Engine {
  readonly name: string;
  readonly version: string;
  readonly program: string;
  readonly flags: ReadonlySet<string>;
  /** Absent if it cannot split a model over nodes. */
  readonly workerProgram?: string;
  /** Whether this build can load models of an architecture. */
  knowsFamily(family: string): Promise<boolean>;
  traits(): Promise<BuildTraits>;
  /** The KV cache that its dry run finds, over the estimate. Undefined if it has none. */
  kvScale(path: string, shape: Shape, settings: RunSettings): Promise<number | undefined>;
  /** `workerOf` gives the address at which it reaches a node's shards. */
  start(launch: Launch, workerOf: (node: string) => string): EngineProcess;
  startWorker(devices: readonly string[], cacheDir: string | undefined): Promise<WorkerProcess>;
}
