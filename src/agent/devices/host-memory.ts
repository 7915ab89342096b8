import { totalmem } from "node:os";
import { GiB } from "../../api/units.ts";
import type { RamState } from "../../planner/warm-room.ts";
import type { HostMemory } from "../../rpc/generated/memory.ts";
import { kilobyteField, readProc } from "../../runtime/process-table.ts";
import { readContainer, readPressurePercent, roomIn } from "./cgroup.ts";

const CAP_IPC_LOCK = 1n << 14n;

const startingContainer = readContainer();

/** The container's limit when the program started, if it is below the machine's RAM. */
export const cgroupLimitBytes = (): number | undefined => startingContainer?.limitBytes;

export const hostMemoryBytes = (): number => cgroupLimitBytes() ?? totalmem();

/** What is left for the system and for Berth itself, where models could otherwise take all of the RAM. */
export const systemReserveBytes = (): number => Math.min(2 * GiB, Math.floor(hostMemoryBytes() / 8));

/** A container can have no more than the machine has left. */
export function readRamState(): RamState {
  const [container, availableBytes] = [readContainer(), kilobyteField(readProc("meminfo"), "MemAvailable")];
  return {
    totalBytes: container?.limitBytes ?? totalmem(),
    reclaimableBytes: container ? Math.min(roomIn(container), availableBytes ?? Infinity) : availableBytes,
    pressurePercent: readPressurePercent(),
  };
}

/** The part of `hostMemoryBytes` that cannot be had. Cached files can, so they do not count. */
export const usedHostBytes = (): number => Math.max(0, hostMemoryBytes() - (readRamState().reclaimableBytes ?? 0));

/** The three parts add up to the total. Undefined where the system does not tell. */
export function readMachineMemory():
  Pick<HostMemory, "totalBytes" | "applicationBytes" | "pageCacheBytes" | "freeBytes"> | undefined {
  const text = readProc("meminfo");
  if (text === undefined) return undefined;
  const field = (name: string): number => kilobyteField(text, name) ?? 0;
  const [totalBytes, freeBytes] = [field("MemTotal"), field("MemFree")];
  // Shared memory is listed as cached, but cannot be dropped.
  const pageCacheBytes = field("Cached") + field("Buffers") - field("Shmem");
  return { totalBytes, freeBytes, pageCacheBytes, applicationBytes: totalBytes - freeBytes - pageCacheBytes };
}

/** How much a process may lock. Undefined if it has no limit, or the system does not tell. */
export function lockableBytes(pid: number | "self"): number | undefined {
  const capabilities = /^CapEff:\s+(\w+)/m.exec(readProc(`${pid}/status`) ?? "")?.[1] ?? "0";
  const limit = /^Max locked memory\s+(\d+)/m.exec(readProc(`${pid}/limits`) ?? "")?.[1];
  return limit === undefined || BigInt(`0x${capabilities}`) & CAP_IPC_LOCK ? undefined : Number(limit);
}
