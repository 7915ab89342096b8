import { EventEmitter, once } from "node:events";
import { readFile, realpath, rm } from "node:fs/promises";
import { request, type IncomingMessage } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";
import { partsOf } from "../../gguf/parts.ts";
import type { EngineMemory } from "../../rpc/generated/berth.ts";
import type { Child } from "../../runtime/children.ts";
import { responseTo } from "../../runtime/http.ts";
import { kilobyteField, readProc, statOf } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import { lockableBytes } from "../devices/host-memory.ts";
import type { EngineProcess, Launch } from "./engine.ts";
import { exhaustedDevices, FATAL, LOCK_TROUBLE, READY, TOKENIZER_READ, WEIGHTS_TAKEN } from "./llama-log.ts";
import { Output } from "./output.ts";

/** One llama-server. */
export class LlamaServer implements EngineProcess {
  readonly group: number | undefined;
  readonly ended: Promise<string>;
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
    private readonly socket: string,
    private readonly launch: Launch,
    /** Its name for the device of each shard. */
    private readonly deviceNames: readonly string[],
  ) {
    this.group = child.pid;
    this.output = new Output(child, (line) => this.onLine(line));
    this.ended = child.ended.then(async (how) => {
      rm(socket, { force: true }).catch(() => undefined);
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

  async ready(): Promise<void> {
    if (this.isHeld) this.child.signal("SIGCONT");
    this.wantsHold = false;
    await this.listening;
  }

  /** It has nothing to save, and after SIGTERM it may linger for seconds. */
  kill(): void {
    this.isKilled = true;
    this.child.signal("SIGKILL");
  }

  /** A connection for each request: the server drops idle and much-used ones without notice, and a new one is cheap. */
  post(path: string, body: Buffer | string, signal: AbortSignal): Promise<IncomingMessage> {
    const headers = { "content-type": "application/json" };
    return responseTo(
      request({ socketPath: this.socket, path, method: "POST", headers, signal, agent: false }).end(body),
    );
  }

  async countTokens(content: string, signal: AbortSignal): Promise<number> {
    const answer = await json(await this.post("/tokenize", JSON.stringify({ content }), signal));
    return z.object({ tokens: z.array(z.unknown()) }).parse(answer).tokens.length;
  }

  async measureSpeed(signal: AbortSignal): Promise<number> {
    const body = JSON.stringify({ prompt: "Hello", n_predict: 8, ignore_eos: true });
    const answer = await json(await this.post("/completion", body, signal));
    return z.object({ timings: z.object({ predicted_per_second: z.number() }) }).parse(answer).timings
      .predicted_per_second;
  }

  bytesReadFromDisk(): number | null {
    const bytes = /^read_bytes: (\d+)/m.exec(this.proc("io") ?? "")?.[1];
    return bytes === undefined ? null : Number(bytes);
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
