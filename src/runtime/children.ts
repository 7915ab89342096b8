import { spawn, type ChildProcess, type SpawnOptions } from "node:child_process";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { z } from "zod";
import { messageOf } from "../api/errors.ts";
import { birthOf, killGroup, signalGroup } from "./process-table.ts";
import { StoredFile } from "./stored.ts";

/** A program and its first arguments. */
export type Command = readonly [program: string, ...args: string[]];

export interface Child {
  /** Absent if it could not be started. It is also the id of its process group. */
  pid?: number;
  /** Those of its outputs that are pipes. */
  outputs: Readable[];
  /** Resolves with how it ended, once its whole process group is gone. */
  ended: Promise<string>;
  signal(signal: NodeJS.Signals): void;
}

const processSchema = z.object({ pid: z.int().min(2), birth: z.string() });
const recordSchema = z.object({ owner: processSchema.extend({ pid: z.int() }), groups: z.array(processSchema) });
type ProcessRecord = z.infer<typeof processSchema>;

const isRunning = ({ pid, birth }: ProcessRecord): boolean => birthOf(pid) === birth;
const recordOf = (pid: number): ProcessRecord => ({ pid, birth: birthOf(pid) ?? "" });

/**
 * Starts programs, each in a process group of its own, and leaves none behind. A guardian ends them if this process
 * dies, and a record on disk lets the next run end them if the guardian died too.
 */
export class Children {
  private readonly groups = new Map<number, ProcessRecord>();
  private readonly owner = recordOf(process.pid);
  private guardian: ChildProcess;

  private constructor(
    private readonly record: StoredFile<z.infer<typeof recordSchema>>,
    private readonly berth: Command,
    /** A private folder with a short path, for sockets. It goes when this process does. */
    readonly scratchDir: string,
  ) {
    this.guardian = this.startGuardian();
  }

  /** Takes over a state folder: refuses one that is in use, and sweeps up what its last user left. */
  static async open(stateDir: string, berth: Command): Promise<Children> {
    const record = new StoredFile(join(stateDir, "processes.json"), 1, recordSchema);
    const previous = await record.readIfWhole();
    if (previous && isRunning(previous.owner)) {
      throw new Error(
        `${stateDir} is in use by process ${previous.owner.pid}. Stop that, or choose another --state-dir.`,
      );
    }
    await Promise.all((previous?.groups ?? []).filter(isRunning).map(({ pid }) => killGroup(pid)));
    const children = new Children(record, berth, await mkdtemp(join(tmpdir(), "berth-")));
    await record.write({ owner: children.owner, groups: [] });
    return children;
  }

  spawn([program, ...args]: Command, options: SpawnOptions): Child {
    const notStarted = (error: unknown): string => `could not be started (${messageOf(error)})`;
    let child: ChildProcess;
    try {
      child = spawn(program, args, { ...options, detached: true });
    } catch (error) {
      // Node throws some failures, such as ETXTBSY and ENOMEM, and emits the others.
      return { outputs: [], ended: Promise.resolve(notStarted(error)), signal: () => undefined };
    }
    const { pid } = child;
    const exited = new Promise<string>((resolve) => {
      child.on("error", (error) => resolve(notStarted(error)));
      child.on("exit", (code, signal) => resolve(signal ? `was ended by ${signal}` : `exited with code ${code ?? 0}`));
    });
    if (pid === undefined) return { outputs: [], ended: exited, signal: () => undefined };

    this.groups.set(pid, recordOf(pid));
    this.publish();
    const ended = exited.then(async (how) => {
      await killGroup(pid);
      this.groups.delete(pid);
      this.publish();
      return how;
    });
    const outputs = [child.stdout, child.stderr].filter((stream) => stream !== null);
    return { pid, outputs, ended, signal: (signal) => this.groups.has(pid) && signalGroup(pid, signal) };
  }

  private publish(): void {
    this.guardian.stdin?.write(`${[...this.groups.keys()].join(" ")}\n`);
    // The record only backs up the guardian, so a full disk must not stop a swap.
    this.record.write({ owner: this.owner, groups: [...this.groups.values()] }).catch(() => undefined);
  }

  private startGuardian(): ChildProcess {
    const [program, ...args] = this.berth;
    const guardian = spawn(program, [...args, "guardian", this.scratchDir], {
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    for (const emitter of [guardian, guardian.stdin]) emitter.on("error", () => undefined);
    guardian.once("close", () => {
      setTimeout(() => {
        this.guardian = this.startGuardian();
        this.publish();
      }, 100);
    });
    return guardian;
  }
}
