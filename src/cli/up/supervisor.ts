import { closeSync, existsSync, mkdirSync, openSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import type { Child, Children, Command } from "../../runtime/children.ts";
import { StoredFile } from "../../runtime/stored.ts";
import { backoff, pause } from "../../runtime/time.ts";

export interface Part {
  name: string;
  command: Command;
  cwd?: string;
  /** Socket files that outlive it, and would block its next start. */
  sockets?: string[];
  address?: string;
  metricsUrl?: string;
  /** How long it has to stop by itself. With 0 it is killed, which suits a program that keeps nothing. */
  graceMs: number;
}

const partsSchema = z.object({
  parts: z.record(z.string(), z.object({ pid: z.int().optional(), metricsUrl: z.string().optional() })),
});

const START_TIMEOUT_MS = 120_000;
const MAX_LOG_BYTES = 32 * 2 ** 20;

/** Keeps the parts of `berth up` running. Each logs to a file of its own. */
export class Supervisor {
  private readonly running = new Map<Part, Child>();
  private readonly stages: (readonly Part[])[] = [];
  private readonly listing: StoredFile<z.infer<typeof partsSchema>>;
  private isServing = false;
  private isStopping = false;
  private startFailure?: Error;

  constructor(
    private readonly children: Children,
    private readonly stateDir: string,
    private readonly signal: AbortSignal,
  ) {
    mkdirSync(join(stateDir, "logs"), { recursive: true });
    this.listing = new StoredFile(join(stateDir, "parts.json"), 1, partsSchema);
  }

  /** Starts one stage. Stages stop in reverse order, so that none loses what it depends on. */
  start(parts: readonly Part[]): void {
    this.stages.unshift(parts);
    for (const part of parts) void this.keepRunning(part);
  }

  /** From now on a part that dies is restarted. Before, it would most likely die again, and fails the start instead. */
  markServing(): void {
    this.isServing = true;
  }

  async waitFor(what: string, isDone: () => Promise<boolean>): Promise<void> {
    const deadline = performance.now() + START_TIMEOUT_MS;
    while (!(await isDone().catch(() => false))) {
      this.signal.throwIfAborted();
      if (this.startFailure) throw this.startFailure;
      if (performance.now() > deadline)
        throw new Error(`Gave up waiting for ${what}. The logs are in ${join(this.stateDir, "logs")}.`);
      await pause(100);
    }
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    for (const stage of this.stages)
      await Promise.all(stage.map((part) => stopChild(this.running.get(part), part.graceMs)));
  }

  private async keepRunning(part: Part): Promise<void> {
    for (let deaths = 0; !this.isStopping;) {
      const startedAt = performance.now();
      const how = await this.spawn(part).ended;
      if (this.signal.aborted) return;
      if (!this.isServing) {
        const lastLines = readFileSync(this.logPath(part), "utf8").trimEnd().split("\n").slice(-5).join("\n");
        this.startFailure ??= new Error(`${part.name} ${how}. The end of ${this.logPath(part)}:\n${lastLines}`);
        return;
      }
      console.error(`${part.name} ${how}, and is being restarted. See ${this.logPath(part)}.`);
      deaths = performance.now() - startedAt > 10_000 ? 1 : deaths + 1;
      await pause(backoff(deaths, 100, 10_000));
    }
  }

  private spawn(part: Part): Child {
    for (const socket of part.sockets ?? []) rmSync(socket, { force: true });
    const log = this.openLog(part);
    const child = this.children.spawn(part.command, { cwd: part.cwd, stdio: ["ignore", log, log] });
    closeSync(log);
    this.running.set(part, child);
    const parts = [...this.running].map(([{ name, metricsUrl }, { pid }]) => [name, { pid, metricsUrl }] as const);
    this.listing.write({ parts: Object.fromEntries(parts) }).catch(() => undefined);
    return child;
  }

  private openLog(part: Part): number {
    const path = this.logPath(part);
    if (existsSync(path) && statSync(path).size > MAX_LOG_BYTES) renameSync(path, `${path}.1`);
    return openSync(path, "a", 0o600);
  }

  private logPath({ name }: Part): string {
    return join(this.stateDir, "logs", `${name}.log`);
  }
}

async function stopChild(child: Child | undefined, graceMs: number): Promise<void> {
  if (!child) return;
  if (graceMs > 0) child.signal("SIGTERM");
  await Promise.race([child.ended, pause(graceMs)]);
  child.signal("SIGKILL");
  await child.ended;
}
