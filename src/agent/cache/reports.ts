import { freemem, totalmem } from "node:os";
import { groupBy } from "../../api/collections.ts";
import type {
  FileResidency,
  HostMemory,
  Residency,
  ResidencyList,
  ResidencyQuery,
  WarmPlanQuery,
  WarmPlanReport,
} from "../../rpc/generated/memory.ts";
import { readContainer } from "../devices/cgroup.ts";
import { readMachineMemory, readRamState } from "../devices/host-memory.ts";
import type { Node } from "../node.ts";
import { filesOf } from "./candidates.ts";
import type { CachedFile } from "./residency.ts";

/** The gateway waits twice as long. */
const MEASURE_FOR_MS = 5000;
const OUT_OF_TIME: Residency = { reason: "There was no time left to measure it. Narrow the call to one device." };

export function reportHostMemory({ ram, parts }: Node): HostMemory {
  const { hits, misses } = parts.swaps.ramHits();
  return {
    ...(readMachineMemory() ?? { totalBytes: totalmem(), freeBytes: freemem() }),
    container: readContainer(),
    pressurePercent: readRamState().pressurePercent,
    warmBudgetBytes: ram.plan().budget.bytes,
    ramHits: hits,
    ramMisses: misses,
  };
}

export function reportWarmPlan({ ram }: Node, { budgetBytes }: WarmPlanQuery): WarmPlanReport {
  const { budget, plannedBytes, entries } = ram.plan(budgetBytes);
  return {
    budgetBytes: budget.bytes,
    budgetReason: budget.reason,
    paused: budget.paused,
    plannedBytes,
    entries: entries.map(({ candidate: { id, files }, ...entry }) => ({
      ...entry,
      id,
      residentBytes: ram.warmth.residentBytes(files),
    })),
  };
}

export async function reportResidency(node: Node, { device }: ResidencyQuery): Promise<ResidencyList> {
  const deadline = performance.now() + MEASURE_FOR_MS;
  const used = [...node.models.values()]
    .filter(({ desired }) => !device || desired.homes.some(({ shards }) => shards.some((on) => on.device === device)))
    .flatMap((model) => filesOf(model).map((file) => ({ file, uids: [model.desired.uid] })));
  const listed = (device ? [] : await folderFiles(node)).map((file) => ({ file, uids: [] }));
  const files: FileResidency[] = [];
  for (const [path, uses] of groupBy([...used, ...listed], ({ file }) => file.path)) {
    const file = uses[0]?.file;
    if (!file) continue;
    const residency = performance.now() < deadline ? await node.ram.warmth.measure(file) : OUT_OF_TIME;
    files.push({ path, bytes: file.bytes, stamp: file.stamp, uids: uses.flatMap(({ uids }) => uids), residency });
  }
  return { files };
}

/** A file that has gone, or that links out of the folders, is left out. */
async function folderFiles({ parts: { stores } }: Node): Promise<CachedFile[]> {
  const listed = await stores.folders.list();
  return (await Promise.all(listed.map(({ path }) => stores.folders.open(path).catch(() => [])))).flat();
}
