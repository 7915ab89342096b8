import { readFileSync } from "node:fs";
import { totalmem } from "node:os";
import { posix } from "node:path";
import { orderBy } from "../../api/collections.ts";
import { sum } from "../../api/units.ts";
import type { Container } from "../../rpc/generated/memory.ts";

/** Gives undefined for a file that cannot be read. */
export type ReadText = (path: string) => string | undefined;

const ROOT = "/sys/fs/cgroup";

const readText: ReadText = (path) => {
  try {
    return process.platform === "linux" ? readFileSync(path, "utf8") : undefined;
  } catch {
    return undefined;
  }
};

/** The agent's memory cgroup and those above it. A container may have only its own mounted, at the top. */
function findCgroups(read: ReadText): { isV1: boolean; folders: string[] } {
  const memberships = read("/proc/self/cgroup") ?? "";
  const v1Path = /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m.exec(memberships)?.[1];
  const names = (v1Path ?? /^0::(.*)$/m.exec(memberships)?.[1] ?? "").split("/").filter(Boolean);
  const top = v1Path === undefined ? ROOT : `${ROOT}/memory`;
  const folders = [...names.map((_, index) => posix.join(top, ...names.slice(0, names.length - index))), top];
  return { isV1: v1Path !== undefined, folders };
}

/** The cgroup with the least room, among those whose limit is below the machine's RAM. */
export function readContainer(read = readText, machineBytes = totalmem()): Container | undefined {
  const { isV1, folders } = findCgroups(read);
  const limited = folders.flatMap((folder): Container[] => {
    const figure = (file: string): number => Number.parseInt(read(`${folder}/${file}`) ?? "");
    const limitBytes = figure(isV1 ? "memory.limit_in_bytes" : "memory.max");
    if (!(limitBytes < machineBytes)) return [];
    const stat = read(`${folder}/memory.stat`) ?? "";
    const total = (...names: string[]): number =>
      sum(names, (name) => Number(new RegExp(`^${isV1 ? "total_" : ""}${name} (\\d+)`, "m").exec(stat)?.[1] ?? 0));
    // Unlike the figure for all cached files, these leave out shared memory and locked pages.
    const pageCacheBytes = total("active_file", "inactive_file");
    // The usage of v1 takes in the kernel's caches, and does not say how large they are.
    const unreclaimableBytes = isV1
      ? total("active_anon", "inactive_anon", "unevictable")
      : Math.max(0, (figure("memory.current") || 0) - pageCacheBytes - total("slab_reclaimable"));
    return [{ limitBytes, unreclaimableBytes, pageCacheBytes }];
  });
  return limited.sort(orderBy(roomIn))[0];
}

/** Cached files count as free, since the kernel drops them on demand. */
export const roomIn = ({ limitBytes, unreclaimableBytes }: Container): number =>
  Math.max(0, limitBytes - unreclaimableBytes);

/** The greater of the machine's and the cgroup's own. Undefined where the kernel keeps neither. */
export function readPressurePercent(read = readText): number | undefined {
  const figures = ["/proc/pressure/memory", `${findCgroups(read).folders[0] ?? ROOT}/memory.pressure`]
    .flatMap((path) => /^some avg10=([\d.]+)/.exec(read(path) ?? "")?.[1] ?? [])
    .map(Number);
  return figures.length > 0 ? Math.max(...figures) : undefined;
}
