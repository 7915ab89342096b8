import { EventEmitter, once } from "node:events";
import { readFile, realpath, rm } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import { json, text } from "node:stream/consumers";
import { z } from "zod";
import { partsOf } from "../../gguf/parts.ts";
import type { EngineMemory } from "../../rpc/generated/berth.ts";
import type { Child } from "../../runtime/children.ts";
import { diskReadBytes, kilobyteField, readProc, statOf } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import { lockableBytes } from "../devices/host-memory.ts";
import type { EngineSocket } from "./engine-socket.ts";
import type { EngineProcess, Launch } from "./engine.ts";
import {
  exhaustedDevices,
  FATAL,
  LOCK_TROUBLE,
  READY,
  slotEventOf,
  TOKENIZER_READ,
  WEIGHTS_TAKEN,
} from "./llama-log.ts";
import { Output } from "./output.ts";
import { Slots } from "./slots.ts";

/** One llama-server. */
export class LlamaServer implements EngineProcess {
  readonly group: number | undefined;
  readonly ended: Promise<string>;
  readonly slots = new Slots();
  private readonly milestones = new EventEmitter();
  private readonly listening = once(this.milestones, "ready");
  private readonly output: Output;
  private readonly lockWarnings: string[] = [];
  private faultsAtLoad?: number;
  private wantsHold = false;
  private isHeld = false;
  private hasWeights = false;
  private isReady = false;
  private isKilled = false;

  constructor(
    private readonly child: Child,
    private readonly socket: EngineSocket,
    private readonly launch: Launch,
    /** Its name for the device of each shard. */
    private readonly deviceNames: readonly string[],
  ) {
    this.group = child.pid;
    this.output = new Output(child, (line) => this.onLine(line));
    this.ended = child.ended.then(async (how) => {
      rm(socket.path, { force: true }).catch(() => undefined);
      const advice =
        launch.paths.projector && !this.isReady ? " If its projector is the cause, set projector to none." : "";
      return `The engine of ${launch.name} ${how}.${advice}${this.isKilled ? "" : await this.output.quote()}`;
    });
  }

  async hold(mostBytes: number): Promise<boolean> {
    this.wantsHold = true;
    await Promise.race([once(this.milestones, "held"), this.listening]);
    // The signal races the engine, so give it time to land and then look at what the process really has.
    await pause(2);
    const heldBytes = kilobyteField(this.proc("status"), "RssAnon") ?? 0;
    const hasWeights = this.hasWeights || this.proc("maps")?.includes(await realpath(this.launch.paths.model));
    return !this.isReady && heldBytes + (hasWeights ? this.launch.shape.fileBytes : 0) <= mostBytes;
  }

  pause(isPaused: boolean): void {
    if (!this.isHeld) this.child.signal(isPaused ? "SIGSTOP" : "SIGCONT");
  }

  async ready(): Promise<void> {
    if (this.wantsHold) this.child.signal("SIGCONT");
    this.wantsHold = false;
    await this.listening;
  }

  /** After SIGTERM it may linger for seconds. */
  kill(): void {
    this.isKilled = true;
    this.child.signal("SIGKILL");
  }

  post(path: string, body: Buffer | string, signal: AbortSignal): Promise<IncomingMessage> {
    return this.socket.post(path, body, signal);
  }

  async countTokens(content: string, signal: AbortSignal): Promise<number> {
    const answer = await this.call("/tokenize", { content }, signal);
    return z.object({ tokens: z.array(z.unknown()) }).parse(answer).tokens.length;
  }

  async measureSpeed(signal: AbortSignal): Promise<number> {
    // Left to itself, the engine would take the slot of a conversation that also begins with the first token.
    const slot = this.slots.spareOf(this.launch.settings.slots);
    const answer = await this.call(
      "/completion",
      { prompt: "Hello", n_predict: 8, ignore_eos: true, id_slot: slot },
      signal,
    );
    return z.object({ timings: z.object({ predicted_per_second: z.number() }) }).parse(answer).timings
      .predicted_per_second;
  }

  async saveSlot(slot: number, filename: string, signal: AbortSignal): Promise<number> {
    const answer = await this.call(`/slots/${slot}?action=save`, { filename }, signal);
    return z.object({ n_saved: z.int() }).parse(answer).n_saved;
  }

  async restoreSlot(slot: number, filename: string, signal: AbortSignal): Promise<void> {
    await this.call(`/slots/${slot}?action=restore`, { filename }, signal);
    this.slots.restored.add(slot);
  }

  bytesReadFromDisk(): number | null {
    return this.group === undefined ? null : (diskReadBytes(this.group) ?? null);
  }

  exhaustedShards(): number[] {
    return this.isReady ? [] : exhaustedDevices(this.output.lines, this.deviceNames);
  }

  async examine(): Promise<EngineMemory> {
    const paths = await Promise.all(partsOf(this.launch.paths.model).map((path) => realpath(path).catch(() => path)));
    // The kernel walks every page for this file, which takes a while for a large model.
    const smaps = await readFile(`/proc/${this.group ?? 0}/smaps`, "utf8").catch(() => undefined);
    const isOfModel = (mapping: string): boolean => paths.some((path) => mapping.includes(` ${path}\n`));
    const mappings = smaps
      ?.split(/^(?=[0-9a-f]+-)/m)
      .filter(isOfModel)
      .join("");
    const ofModel = (field: string): number | undefined =>
      mappings === undefined ? undefined : (kilobyteField(mappings, field) ?? 0);
    const faults = this.majorFaults();
    return {
      lockableBytes: this.group === undefined ? undefined : lockableBytes(this.group),
      lockedBytes: kilobyteField(this.proc("status"), "VmLck"),
      mappedBytes: ofModel("Size"),
      residentBytes: ofModel("Rss"),
      majorFaultsSinceLoad: faults === undefined ? undefined : faults - (this.faultsAtLoad ?? 0),
      warnings: this.lockWarnings,
    };
  }

  private async call(path: string, body: object, signal: AbortSignal): Promise<unknown> {
    const response = await this.post(path, JSON.stringify(body), signal);
    if (response.statusCode === 200) return json(response);
    throw new Error(`The engine answered ${path} with ${response.statusCode ?? 0}: ${await text(response)}`);
  }

  private majorFaults(): number | undefined {
    return this.group === undefined ? undefined : statOf(this.group)?.majorFaults;
  }

  private proc(file: string): string | undefined {
    return this.group === undefined ? undefined : readProc(`${this.group}/${file}`);
  }

  private onLine(line: string): void {
    if (this.wantsHold && !this.isHeld && TOKENIZER_READ.test(line)) {
      this.child.signal("SIGSTOP");
      this.isHeld = true;
      this.milestones.emit("held");
    }
    this.hasWeights ||= line.includes(WEIGHTS_TAKEN);
    const event = this.isReady && slotEventOf(line);
    if (event) this.slots.note(event);
    // Once it serves, its log may quote one caller's prompt, which must not reach another in an error.
    if (this.isReady && !FATAL.test(line)) return;
    this.output.keep(line);
    if (!this.isReady && LOCK_TROUBLE.test(line) && this.lockWarnings.length < 4)
      this.lockWarnings.push(line.slice(0, 300));
    if (this.isReady || !READY.test(line)) return;
    this.isReady = true;
    this.output.lines.length = 0;
    this.faultsAtLoad = this.majorFaults();
    this.milestones.emit("ready");
  }
}
