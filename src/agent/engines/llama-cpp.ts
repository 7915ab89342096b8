import { EventEmitter, once } from "node:events";
import { realpath, rm } from "node:fs/promises";
import { request, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { z } from "zod";
import type { Child, Children } from "../../runtime/children.ts";
import { responseTo } from "../../runtime/http.ts";
import { readProc } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import type { Engine, EngineProcess, Launch } from "./engine.ts";
import { llamaArguments } from "./llama-args.ts";
import type { LlamaBuild } from "./llama-build.ts";

/** Both come as the tokenizer is done. The first is fifty lines earlier, which helps in the race to stop the engine. */
const TOKENIZER_READ = /token to piece cache size|loading model tensors/;
const WEIGHTS_TAKEN = "model buffer size";
/** Older builds also print "HTTP server is listening", before they load. */
const READY = /: (server is )?listening on /;
const KEPT_LINES = 40;
const QUOTED_LINES = 6;

export function llamaCppEngine(build: LlamaBuild, children: Children): Engine {
  let started = 0;
  return {
    name: "LlamaCpp",
    version: build.version,
    knowsFamily: (family) => build.knowsFamily(family),
    start(launch) {
      // A socket in a private folder: no other user can reach the engine. Its file would block a second bind.
      const socket = join(children.scratchDir, `${++started}.sock`);
      const child = children.spawn([build.program, ...llamaArguments(launch, socket, build.flags)], {
        cwd: build.workDir,
        env: { ...build.environment, ...launch.device.selector?.env },
        stdio: ["ignore", "pipe", "pipe"],
      });
      return new LlamaServer(child, socket, launch);
    },
  };
}

class LlamaServer implements EngineProcess {
  readonly group: number | undefined;
  readonly ended: Promise<string>;
  private readonly milestones = new EventEmitter();
  private readonly listening = once(this.milestones, "ready");
  private readonly output: string[] = [];
  private wantsHold = false;
  private isHeld = false;
  private hasWeights = false;
  private isReady = false;
  private isKilled = false;

  constructor(
    private readonly child: Child,
    private readonly socket: string,
    private readonly launch: Launch,
  ) {
    this.group = child.pid;
    const readers = child.outputs.map((input) => createInterface({ input }));
    for (const reader of readers) reader.on("line", (line) => this.onLine(line));
    const drained = Promise.all(readers.map((reader) => once(reader, "close")));
    this.ended = child.ended.then(async (how) => {
      rm(socket, { force: true }).catch(() => undefined);
      if (!this.isKilled) await Promise.race([drained, pause(200)]);
      return `The engine of ${launch.name} ${how}.${this.lastOutput()}`;
    });
  }

  async hold(mostBytes: number): Promise<boolean> {
    this.wantsHold = true;
    await Promise.race([once(this.milestones, "held"), this.listening]);
    // The signal races the engine, so give it time to land and then look at what the process really has.
    await pause(2);
    const heldBytes = Number(/^RssAnon:\s+(\d+) kB/m.exec(this.proc("status") ?? "")?.[1] ?? 0) * 1024;
    const hasWeights = this.hasWeights || this.proc("maps")?.includes(await realpath(this.launch.path));
    return !this.isReady && heldBytes + (hasWeights ? this.launch.shape.weightsBytes : 0) <= mostBytes;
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
    if (this.isReady && !/GGML_ASSERT|CUDA error|out of memory|ErrorDeviceLost/.test(line)) return;
    if (this.output.push(line.slice(0, 300)) > KEPT_LINES) this.output.shift();
    if (this.isReady || !READY.test(line)) return;
    this.isReady = true;
    this.output.length = 0;
    this.milestones.emit("ready");
  }

  private lastOutput(): string {
    const errors = this.output.filter((line) => /\sE\s|error|failed/i.test(line));
    const lines = (errors.length > 0 ? errors : this.output).slice(-QUOTED_LINES);
    return lines.length > 0 ? ` Its last output:\n${lines.join("\n")}` : "";
  }
}
