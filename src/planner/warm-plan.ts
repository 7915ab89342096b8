import { orderBy } from "../api/collections.ts";
import type { PlacementSpec } from "../api/model-placement.ts";
import { formatBytes, formatDuration, GiB, sum } from "../api/units.ts";
import { totalMapped, unmappedBytes, type CacheRoom, type WarmFile } from "./warm-room.ts";

export interface WarmCandidate extends Pick<PlacementSpec, "prewarm" | "priority" | "residency"> {
  id: string;
  files: readonly WarmFile[];
  usesDirectIo: boolean;
  /** When someone asked for it to be warmed, while that still counts. */
  orderedAt?: number;
  /** The time from its last request to the node's last. Infinity if it has had none. */
  idleMs: number;
  turns: number;
  /** What a cold cache adds to its load, for each GiB. Absent until it has loaded from disk. */
  coldMsPerGiB?: number;
  /** How often the kernel dropped it, once that has been often enough to give up. */
  givenUpAfter?: number;
}

export interface WarmEntry<C> {
  candidate: C;
  bytes: number;
  planned: boolean;
  /** Why it has its place, or why it is skipped. */
  reason: string;
}

export interface WarmPlan<C> {
  /** Most wanted first. */
  entries: WarmEntry<C>[];
  plannedBytes: number;
}

const RECENCY_HALF_LIFE_MS = 30 * 60_000;
/** A model that was just asked for counts as if it had had this many more turns. */
const RECENCY_TURNS = 4;
/** Lets the load cost order the models that nobody has asked for. */
const LEAST_TURNS = 0.01;
const ASSUMED_COLD_MS_PER_GIB = 1000;

/** Chooses what to keep in RAM. One that does not fit is passed over for smaller ones, and a shared file counts once. */
export function planWarm<C extends WarmCandidate>(
  candidates: readonly C[],
  budgetBytes: number,
  room: CacheRoom,
): WarmPlan<C> {
  const taken = new Set<string>();
  let [plannedBytes, roomLeftBytes] = [0, room.freeBytes];
  const entries = rank(candidates).map((candidate): WarmEntry<C> => {
    const files = [...new Map(candidate.files.map((file) => [file.stamp, file])).values()];
    const added = files.filter(({ stamp }) => !taken.has(stamp));
    const [moreBytes, moreRoomBytes] = [
      sum(added, ({ bytes }) => bytes),
      sum(added, (file) => unmappedBytes(file, room)),
    ];
    const skipped =
      whyUseless(candidate) ??
      whyTooLarge(moreBytes, plannedBytes, budgetBytes) ??
      whyCrowded(moreRoomBytes, roomLeftBytes, room);
    if (skipped === undefined) {
      plannedBytes += moreBytes;
      roomLeftBytes -= moreRoomBytes;
      for (const { stamp } of files) taken.add(stamp);
    }
    const bytes = sum(files, (file) => file.bytes);
    return { candidate, bytes, planned: skipped === undefined, reason: skipped ?? whyWanted(candidate) };
  });
  return { entries, plannedBytes };
}

function rank<C extends WarmCandidate>(candidates: readonly C[]): C[] {
  const costs = candidates.flatMap(({ coldMsPerGiB }) => coldMsPerGiB ?? []).sort((a, b) => a - b);
  const typicalCost = costs[costs.length >> 1] ?? ASSUMED_COLD_MS_PER_GIB;
  /** In proportion to the waiting that a byte of RAM is expected to save. */
  const worth = ({ turns, idleMs, coldMsPerGiB = typicalCost }: C): number =>
    (LEAST_TURNS + turns + RECENCY_TURNS * 0.5 ** (idleMs / RECENCY_HALF_LIFE_MS)) * coldMsPerGiB;
  return candidates.toSorted(
    orderBy(
      ({ prewarm }) => prewarm !== "Always",
      ({ orderedAt = -Infinity }) => -orderedAt,
      // It is never swapped out, so it has no next load to speed up.
      ({ residency }) => residency === "Pinned",
      ({ priority }) => -priority,
      (candidate) => -worth(candidate),
      ({ id }) => id,
    ),
  );
}

function whyUseless({ usesDirectIo, residency, prewarm, orderedAt, givenUpAfter }: WarmCandidate): string | undefined {
  if (usesDirectIo)
    return "Its engine reads with direct I/O, past the page cache, so warming is useless. Remove that from spec.args.";
  if (residency === "Suspended") return "It is suspended.";
  if (prewarm === "Never" && orderedAt === undefined) return "Its spec.prewarm is Never.";
  return givenUpAfter === undefined
    ? undefined
    : `It did not stay in RAM after ${givenUpAfter} reads, so it is left until it is next used. Lower the GpuNode's prewarmBudget, or free RAM.`;
}

function whyTooLarge(moreBytes: number, plannedBytes: number, budgetBytes: number): string | undefined {
  if (plannedBytes + moreBytes <= budgetBytes) return undefined;
  const [need, budget, left] = [
    formatBytes(moreBytes),
    formatBytes(budgetBytes),
    formatBytes(budgetBytes - plannedBytes),
  ];
  return moreBytes > budgetBytes
    ? `It needs ${need}, and the whole budget is ${budget}. Raise the GpuNode's prewarmBudget, or free RAM.`
    : `It needs ${need}, and those ranked higher leave ${left} of the ${budget} budget. Raise the GpuNode's prewarmBudget, or set its prewarm to Always.`;
}

function whyCrowded(moreBytes: number, leftBytes: number, { mapped }: CacheRoom): string | undefined {
  return moreBytes <= leftBytes
    ? undefined
    : `It needs ${formatBytes(moreBytes)}, and the ${formatBytes(totalMapped(mapped))} of weights that loaded models keep in RAM, with those ranked higher, leave ${formatBytes(leftBytes)}. Unload a model, or free RAM.`;
}

function whyWanted({ prewarm, orderedAt, residency, priority, turns, idleMs, coldMsPerGiB }: WarmCandidate): string {
  if (prewarm === "Always") return "Its spec.prewarm is Always.";
  if (orderedAt !== undefined) return "A Prewarm task asked for it.";
  if (residency === "Pinned") return "It is pinned, and the budget has room left.";
  const latest = idleMs > 0 ? `${formatDuration(idleMs)} before the node's latest` : "the node's latest";
  return [
    priority === 0 ? [] : `Its priority is ${priority}.`,
    idleMs === Infinity
      ? "It has had no request yet."
      : `It has had ${Number(turns.toFixed(1))} turn(s) of late; its last request was ${latest}.`,
    coldMsPerGiB === undefined ? [] : `A cold load costs it ${formatDuration(coldMsPerGiB)} more for each GiB.`,
  ]
    .flat()
    .join(" ");
}

export interface PastLoad {
  loadMs: number;
  ramHit?: boolean;
  bytesFromDisk?: number;
}

/** Reading ahead can hide all of a cold read behind a drain, which is luck and does not make the disk free. */
const LEAST_COLD_MS_PER_GIB = 100;

/** What one model's loads from disk took beyond its fastest from RAM. */
export function coldCostOf(loads: readonly PastLoad[]): number | undefined {
  const misses = loads.filter(({ ramHit }) => ramHit === false);
  const readBytes = sum(misses, ({ bytesFromDisk = 0 }) => bytesFromDisk);
  if (readBytes === 0) return undefined;
  const hitTimes = loads.filter(({ ramHit }) => ramHit).map(({ loadMs }) => loadMs);
  const warmMs = hitTimes.length > 0 ? Math.min(...hitTimes) : 0;
  return Math.max(LEAST_COLD_MS_PER_GIB, (sum(misses, ({ loadMs }) => loadMs - warmMs) * GiB) / readBytes);
}
