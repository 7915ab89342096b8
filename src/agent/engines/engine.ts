import type { IncomingMessage } from "node:http";
import type { Shape } from "../../gguf/shape.ts";
import type { RunSettings } from "../../gguf/sizing.ts";
import type { Device } from "../devices/device.ts";

export interface Launch {
  /** The name that answers carry. */
  name: string;
  path: string;
  shape: Shape;
  settings: RunSettings;
  device: Device;
  /** From the allow-list. */
  args: readonly string[];
}

/** One process of an engine. */
export interface EngineProcess {
  readonly group: number | undefined;
  /** Resolves, with how it ended and its last output, once its process group is gone. */
  readonly ended: Promise<string>;
  /** Holds it once it has read the tokenizer. False if it could not be held within `mostBytes` of RAM. */
  hold(mostBytes: number): Promise<boolean>;
  /** Lets it run. Resolves when it can answer, and never if it ends first. */
  ready(): Promise<void>;
  kill(): void;
  post(path: string, body: Buffer | string, signal: AbortSignal): Promise<IncomingMessage>;
  countTokens(text: string, signal: AbortSignal): Promise<number>;
  /** Tokens per second over a short answer. */
  measureSpeed(signal: AbortSignal): Promise<number>;
  /** Null where the system does not tell. */
  bytesReadFromDisk(): number | null;
}

/** The adapter of one engine. */
export interface Engine {
  readonly name: string;
  readonly version: string;
  /** Whether this build can load models of an architecture. */
  knowsFamily(family: string): Promise<boolean>;
  start(launch: Launch): EngineProcess;
}
