import { readFile } from "node:fs/promises";
import { totalmem } from "node:os";
import { GiB } from "../../api/units.ts";
import { kilobyteField, readProc } from "../../runtime/process-table.ts";

const CAP_IPC_LOCK = 1n << 14n;

/** The container's limit, if it is below the machine's RAM. */
export function cgroupLimitBytes(): number | undefined {
  const limit = process.constrainedMemory();
  return limit > 0 && limit < totalmem() ? limit : undefined;
}

export const hostMemoryBytes = (): number => cgroupLimitBytes() ?? totalmem();

/** What is left for the system and for Berth itself, where models could otherwise take all of the RAM. */
export const systemReserveBytes = (): number => Math.min(2 * GiB, Math.floor(hostMemoryBytes() / 8));

/** The part of `hostMemoryBytes` that cannot be had. Cached files can, so they do not count. */
export async function usedHostBytes(): Promise<number> {
  const availableBytes = kilobyteField(await readFile("/proc/meminfo", "utf8"), "MemAvailable") ?? 0;
  return Math.max(0, hostMemoryBytes() - availableBytes);
}

/** How much a process may lock. Undefined if it has no limit, or the system does not tell. */
export function lockableBytes(pid: number | "self"): number | undefined {
  const capabilities = /^CapEff:\s+(\w+)/m.exec(readProc(`${pid}/status`) ?? "")?.[1] ?? "0";
  const limit = /^Max locked memory\s+(\d+)/m.exec(readProc(`${pid}/limits`) ?? "")?.[1];
  return limit === undefined || BigInt(`0x${capabilities}`) & CAP_IPC_LOCK ? undefined : Number(limit);
}
