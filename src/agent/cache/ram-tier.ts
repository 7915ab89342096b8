import { orderBy } from "../../api/collections.ts";
import { usesDirectIo } from "../../api/engine-args.ts";
import { BerthError } from "../../api/errors.ts";
import { cacheRoomBytes, warmBudget, type WarmBudget } from "../../planner/warm-budget.ts";
import { planWarm, type WarmPlan } from "../../planner/warm-plan.ts";
import type { Warming } from "../../rpc/generated/memory.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Changes } from "../../runtime/time.ts";
import { readRamState } from "../devices/host-memory.ts";
import type { SwapLog } from "../history/swaps.ts";
import {
  coldCostsOf,
  filesOf,
  modelCandidates,
  pathCandidate,
  uidOf,
  type CachedModel,
  type Candidate,
  type Queue,
} from "./candidates.ts";
import { Prewarmer } from "./prewarmer.ts";
import { ReadAhead } from "./read-ahead.ts";
import type { CachedFile } from "./residency.ts";
import { Warmth } from "./warmth.ts";

export type Plan = WarmPlan<Candidate> & { budget: WarmBudget };

/** How long a model or file that a task asked for keeps its place at the front of the plan. */
const ORDER_MS = 30 * 60_000;
/** A burst of changes leads to one review. */
const COALESCE_MS = 50;
const COSTED_SWAPS = 500;
const COSTS_FRESH_MS = 60_000;

/** What it needs of its node. */
interface Host {
  readonly changes: Changes;
  readonly arbiter: Queue;
  readonly models: ReadonlyMap<string, CachedModel>;
  readonly parts: { swaps: SwapLog; log: Logger };
}

/** Keeps the files of the node's models in its page cache. */
export class RamTier {
  budgetBytes: number | undefined;
  readonly warmth: Warmth;
  private readonly prewarmer: Prewarmer;
  private readonly readAhead: ReadAhead;
  /** By the candidate's id. Only a path has files of its own. */
  private readonly orders = new Map<string, { at: number; files?: readonly CachedFile[] }>();
  private current?: Plan;
  private costs = { at: -Infinity, isStale: true, byUid: coldCostsOf([]) };
  /** The files that loads have read since the last review. */
  private readonly loaded = new Set<CachedFile>();
  private isLoading = false;
  private reviewTimer?: NodeJS.Timeout;
  private isMeasuring = false;

  constructor(private readonly node: Host) {
    const { log } = node.parts;
    this.warmth = new Warmth(() => node.changes.notify());
    this.prewarmer = new Prewarmer(this.warmth, () => this.mustYield(), log);
    this.readAhead = new ReadAhead({
      warmth: this.warmth,
      filesOf: (uid) => this.cachedFilesOf(uid),
      roomBytes: () => cacheRoomBytes(readRamState()),
      log,
    });
    node.arbiter.changes.subscribe(() => this.followQueue());
  }

  isWarm(uid: string): boolean {
    const files = this.cachedFilesOf(uid);
    return files.length > 0 && files.every((file) => this.warmth.isWarm(file));
  }

  /** What it has read from the disk for the load that a model has just finished, in its engine's stead. */
  takeReadAheadBytes(uid: string): number {
    this.costs.isStale = true;
    for (const file of this.cachedFilesOf(uid)) {
      this.prewarmer.noteUse(file);
      if (!this.warmth.isWarm(file)) this.loaded.add(file);
    }
    if (this.loaded.size > 0) this.review();
    return this.readAhead.take(uid);
  }

  /** Plans and measures again shortly, since use and the kernel both change what is worth reading. */
  review(): void {
    this.reviewTimer ??= setTimeout(() => {
      this.reviewTimer = undefined;
      void this.measure(this.replan());
    }, COALESCE_MS).unref();
  }

  /** What it would keep warm within a budget, by default its own. It changes nothing. */
  plan(budgetBytes = this.budgetBytes): Plan {
    const paths = [...this.orders].flatMap(([id, { files }]) => (files ? [pathCandidate(id, files)] : []));
    const models = modelCandidates([...this.node.models.values()], this.node.arbiter, this.costs.byUid);
    const candidates = [...models, ...paths].map((candidate) => ({
      ...candidate,
      orderedAt: this.orders.get(candidate.id)?.at,
      givenUpAfter: candidate.files.map((file) => this.prewarmer.givenUpAfter(file)).find(Boolean),
    }));
    const budget = warmBudget(budgetBytes, readRamState());
    return { ...planWarm(candidates, budget.bytes), budget };
  }

  /** Warms a model now, with `toFront` ahead of the plan's own choices, and otherwise only if the plan has it. */
  warmModel(uid: string, toFront: boolean, signal: AbortSignal): Promise<Warming> {
    const model = this.node.models.get(uid);
    if (toFront) this.orders.set(uid, { at: performance.now() });
    return this.warm(uid, model ? filesOf(model) : [], signal);
  }

  warmPath(path: string, files: readonly CachedFile[], signal: AbortSignal): Promise<Warming> {
    this.orders.set(path, { at: performance.now(), files });
    return this.warm(path, files, signal);
  }

  private async warm(id: string, files: readonly CachedFile[], signal: AbortSignal): Promise<Warming> {
    for (const file of files) this.prewarmer.order(file);
    this.review();
    const before = this.current;
    const isPending = (): boolean => files.some((file) => this.prewarmer.isOrdered(file));
    const isOver = (): boolean =>
      this.current !== before && (!isPending() || this.current?.budget.paused !== undefined);
    await this.prewarmer.changes.until(isOver, Infinity, signal);
    if (signal.aborted && this.orders.delete(id)) this.review();
    signal.throwIfAborted();

    const entry = this.current?.entries.find(({ candidate }) => candidate.id === id);
    if (!entry) throw new BerthError("model_moved", "The model has no home on this node, or its files are not whole.");
    const failure = entry.planned && files.map((file) => this.prewarmer.failureOf(file)).find(Boolean);
    if (failure) throw new BerthError("device_failed", `A file cannot be read: ${failure}.`);
    if (!entry.planned) for (const file of files) await this.warmth.measure(file);
    const skipped = !entry.planned ? entry.reason : isPending() ? this.current?.budget.paused : undefined;
    return { bytes: entry.bytes, residentBytes: this.warmth.residentBytes(files), skipped };
  }

  private mustYield(): boolean {
    return this.isLoading || this.readAhead.isBusy || this.current?.budget.paused !== undefined;
  }

  private replan(): Plan {
    const now = performance.now();
    for (const [id, { at }] of this.orders) if (now - at > ORDER_MS) this.orders.delete(id);
    if (this.costs.isStale && now - this.costs.at > COSTS_FRESH_MS && !this.isLoading) {
      const swaps = this.node.parts.swaps.list({ limit: COSTED_SWAPS, uids: [] });
      this.costs = { at: now, isStale: false, byUid: coldCostsOf(swaps) };
    }
    this.current = this.plan();
    this.prewarmer.keepWarm(this.current.entries.flatMap(({ planned, candidate }) => (planned ? candidate.files : [])));
    return this.current;
  }

  private async measure({ entries }: Plan): Promise<void> {
    if (this.isMeasuring) return;
    this.isMeasuring = true;
    for (const file of this.loaded) {
      this.loaded.delete(file);
      await this.warmth.noteRead(file);
    }
    const files = entries.flatMap(({ candidate }) => candidate.files);
    await this.warmth.sweep(files, () => this.isLoading);
    this.isMeasuring = false;
  }

  /** Runs after every event of the queue, so it does no I/O. */
  private followQueue(): void {
    const wanted = this.node.arbiter
      .list()
      .filter(({ phase, waiting }) => phase === "loading" || (phase !== "resident" && waiting.length > 0))
      .sort(
        orderBy(
          ({ committed }) => !committed,
          ({ waiting }) => waiting[0]?.enqueuedAt ?? -Infinity,
        ),
      );
    const loading = wanted.filter(({ phase }) => phase === "loading");
    this.isLoading = loading.length > 0;
    this.readAhead.want(loading.map(uidOf), wanted.map(uidOf));
  }

  /** None for an engine that reads past the cache. */
  private cachedFilesOf(uid: string): readonly CachedFile[] {
    const model = this.node.models.get(uid);
    return model && !usesDirectIo(model.spec.args) ? filesOf(model) : [];
  }
}
