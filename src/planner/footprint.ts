import type { DeviceKind } from "../api/gpu-node.ts";
import type { PlacementSpec } from "../api/model-placement.ts";

/** What the engine places whole: a block with its cache, or the output layer. */
export interface Unit {
  weightsBytes: number;
  /** The part of the weights that can be kept in RAM by itself. */
  expertBytes: number;
  /** The part of those experts that a token does not read. */
  idleBytes: number;
  kvBytes: number;
}

export interface Parts {
  weightsBytes: number;
  kvBytes: number;
  computeBytes: number;
}

/** Memory of a device, and the RAM of its node that goes with it. */
export interface Charge {
  device: Parts;
  host: Parts;
}

/** A further model in the same engine. */
export interface Extra {
  name: "projector" | "draft";
  charge: Record<DeviceKind, Charge>;
}

/** What the engine has shown, beyond the header. */
export interface Corrections {
  /** The KV cache of its dry run over the estimate. Absent if there was none. */
  kvScale?: number;
  /** What it was seen to need beyond the estimate, by `node/device`. */
  excessBytes: Record<string, number>;
}

/** A model's memory under given settings, in the pieces from which any arrangement of it is summed. */
export interface Footprint extends Pick<Corrections, "excessBytes"> {
  units: Unit[];
  /** Weights that stay in the head's RAM. */
  inputBytes: number;
  /** The part of the last unit that is those same weights, if it is in that RAM too. */
  tiedBytes: number;
  /** The engine's own RAM, with the tokenizer and prompt caches. */
  engineBytes: number;
  /** Its RAM for the inputs of other devices. */
  stagingBytes: number;
  /** Its RAM for the matrix routines, if it computes layers on its own CPU. */
  scratchBytes: number;
  /** What its heap keeps of the copies in which it sent tensors to workers. */
  sendingBytes: number;
  /** The RAM of an RPC worker, which takes in each tensor whole, and what the output layer adds to that. */
  workerBytes: number;
  lastWorkerBytes: number;
  /** For each device that has layers. */
  computeBytes: Record<DeviceKind, number>;
  /** For the one that has the output layer. */
  logitsBytes: Record<DeviceKind, number>;
  /** A GPU's room for weights that it fetches from RAM while it reads a prompt. */
  streamingBytes: number;
  extras: Extra[];
  /** What passes between two shards for each token, and what comes out of the last. */
  activationBytes: number;
  logitRowBytes: number;
  isCertain: boolean;
}

export interface PlanSizing {
  context: number;
  footprint: Footprint;
  resize(change: Partial<Pick<PlacementSpec, "contextLength" | "kvCache">>): Footprint;
}

export const totalOf = ({ weightsBytes, kvBytes, computeBytes }: Parts): number =>
  weightsBytes + kvBytes + computeBytes;
