import { BerthError } from "../../api/errors.ts";
import type { Warming } from "../../rpc/generated/memory.ts";
import { filesOf, pathCandidate, type CachedModel, type Candidate, type Plan } from "./candidates.ts";
import type { Prewarmer } from "./prewarmer.ts";
import type { CachedFile } from "./residency.ts";
import type { Warmth } from "./warmth.ts";

/** How long a model or file that a task asked for keeps its place at the front of the plan. */
const ORDER_MS = 30 * 60_000;

export interface OrdersParts {
  models: ReadonlyMap<string, CachedModel>;
  warmth: Warmth;
  prewarmer: Prewarmer;
  currentPlan(): Plan | undefined;
  review(): void;
}

/** Carries out Prewarm tasks, and remembers what they asked for. */
export class Orders {
  /** By the candidate's id. Only a path has files of its own. */
  private readonly standing = new Map<string, { at: number; files?: readonly CachedFile[] }>();

  constructor(private readonly parts: OrdersParts) {}

  /** Warms a model now, with `toFront` ahead of the plan's own choices, and otherwise only if the plan has it. */
  warmModel(uid: string, toFront: boolean, signal: AbortSignal): Promise<Warming> {
    const model = this.parts.models.get(uid);
    if (toFront) this.standing.set(uid, { at: performance.now() });
    return this.warm(uid, model ? filesOf(model) : [], signal);
  }

  warmPath(path: string, files: readonly CachedFile[], signal: AbortSignal): Promise<Warming> {
    this.standing.set(path, { at: performance.now(), files });
    return this.warm(path, files, signal);
  }

  pathCandidates(): Candidate[] {
    return [...this.standing].flatMap(([id, { files }]) => (files ? [pathCandidate(id, files)] : []));
  }

  orderedAt(id: string): number | undefined {
    return this.standing.get(id)?.at;
  }

  expire(now: number): void {
    for (const [id, { at }] of this.standing) if (now - at > ORDER_MS) this.standing.delete(id);
  }

  private async warm(id: string, files: readonly CachedFile[], signal: AbortSignal): Promise<Warming> {
    const { parts } = this;
    const { warmth, prewarmer } = parts;
    for (const file of files) prewarmer.order(file);
    parts.review();
    const before = parts.currentPlan();
    const isPending = (): boolean => files.some((file) => prewarmer.isOrdered(file));
    const paused = (): string | undefined => parts.currentPlan()?.budget.paused;
    const isOver = (): boolean => parts.currentPlan() !== before && (!isPending() || paused() !== undefined);
    await prewarmer.changes.until(isOver, Infinity, signal);
    if (signal.aborted && this.standing.delete(id)) parts.review();
    signal.throwIfAborted();

    const entry = parts.currentPlan()?.entries.find(({ candidate }) => candidate.id === id);
    if (!entry) throw new BerthError("model_moved", "The model has no home on this node, or its files are not whole.");
    const failure = entry.planned && files.map((file) => prewarmer.failureOf(file)).find(Boolean);
    if (failure) throw new BerthError("device_failed", `A file cannot be read: ${failure}.`);
    if (!entry.planned) for (const file of files) await warmth.measure(file);
    const skipped = !entry.planned ? entry.reason : isPending() ? paused() : undefined;
    return { bytes: entry.bytes, residentBytes: warmth.residentBytes(files), skipped };
  }
}
