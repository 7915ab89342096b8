import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { pause } from "./time.ts";

const LINUX = process.platform === "linux";

/** A file of /proc, or undefined if its process is gone or the system has none. */
export function readProc(path: string): string | undefined {
  try {
    return LINUX ? readFileSync(`/proc/${path}`, "utf8") : undefined;
  } catch {
    return undefined;
  }
}

interface Stat {
  running: boolean;
  isStopped: boolean;
  group: number;
  majorFaults: number;
  startTicks: string;
}

export function statOf(pid: number | string): Stat | undefined {
  const stat = readProc(`${pid}/stat`);
  if (!stat) return undefined;
  // The name before the last parenthesis may itself hold spaces and parentheses.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  // A process whose first thread has ended shows as a zombie while the others still hold its memory.
  const running = fields[0] !== "Z" || Number(fields[17]) > 1;
  return {
    running,
    isStopped: fields[0]?.toUpperCase() === "T",
    majorFaults: Number(fields[9]),
    group: Number(fields[2]),
    startTicks: fields[19] ?? "",
  };
}

/** A field such as `RssAnon:  12 kB`, summed over its occurrences. */
export function kilobyteField(text: string | undefined, name: string): number | undefined {
  const matches = [...(text ?? "").matchAll(new RegExp(`^${name}:\\s+(\\d+) kB`, "gm"))];
  return matches.length > 0 ? matches.reduce((bytes, [, count]) => bytes + Number(count) * 1024, 0) : undefined;
}

export const groupOf = (pid: number): number | undefined => statOf(pid)?.group;

/** Tells a running process from any other that had or will have its pid: the boot, and the time that it started. */
export function birthOf(pid: number): string | undefined {
  if (!LINUX)
    return spawnSync("ps", ["-o", "lstart=", "-p", String(pid)], { encoding: "utf8" }).stdout.trim() || undefined;
  const stat = statOf(pid);
  return stat?.running ? `${readProc("sys/kernel/random/boot_id")?.trim() ?? ""}:${stat.startTicks}` : undefined;
}

/** Returns whether the group had a member to signal. */
export function signalGroup(group: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-group, signal);
  } catch {
    return false;
  }
}

/** Zombies hold no memory, and in a container nothing may ever reap them. */
function isGroupRunning(group: number): boolean {
  if (!signalGroup(group, 0)) return false;
  if (!LINUX) return true;
  return readdirSync("/proc").some((entry) => {
    const stat = /^\d/.test(entry) ? statOf(entry) : undefined;
    return stat?.group === group && stat.running;
  });
}

/** Kills a process group, and resolves once nothing of it runs. */
export async function killGroup(group: number): Promise<void> {
  for (let waitMs = 2; isGroupRunning(group); waitMs = Math.min(waitMs * 2, 200)) {
    signalGroup(group, "SIGKILL");
    await pause(waitMs);
  }
}

/** What a process or thread, named by its folder in /proc, has read from disk. Undefined where the system does not tell. */
export function diskReadBytes(task: number | string): number | undefined {
  const bytes = /^read_bytes: (\d+)/m.exec(readProc(`${task}/io`) ?? "")?.[1];
  return bytes === undefined ? undefined : Number(bytes);
}
