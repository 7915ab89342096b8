import { orderBy } from "../../api/collections.ts";
import { usesDirectIo } from "../../api/engine-args.ts";
import { sum } from "../../api/units.ts";
import { warmBudget } from "../../planner/warm-budget.ts";
import { planWarm } from "../../planner/warm-plan.ts";
import { cacheRoom, type CacheRoom, type RamState } from "../../planner/warm-room.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Changes } from "../../runtime/time.ts";
import { readRamState } from "../devices/host-memory.ts";
import type { ReadAheadBytes } from "../history/journal.ts";
import type { SwapLog } from "../history/swaps.ts";
import { coldCostsOf, filesOf, modelCandidates, uidOf, type CachedModel, type Plan, type Queue } from "./candidates.ts";
import { mappingsOf } from "./mappings.ts";
import { Orders } from "./orders.ts";
import { Prewarmer } from "./prewarmer.ts";
import { ReadAhead } from "./read-ahead.ts";
import type { CachedFile } from "./residency.ts";
import { Warmth } from "./warmth.ts";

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

const filesIn = (entries: Plan["entries"]): CachedFile[] => entries.flatMap(({ candidate }) => candidate.files);

/** Keeps the files of the node's models in its page cache. */
export class RamTier {
  budgetBytes: number | undefined;
  readonly warmth: Warmth;
  readonly orders: Orders;
  private readonly prewarmer: Prewarmer;
  private readonly readAhead: ReadAhead;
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
      room: () => this.roomIn(readRamState()),
      log,
    });
    this.orders = new Orders({
      models: node.models,
      warmth: this.warmth,
      prewarmer: this.prewarmer,
      currentPlan: () => this.current,
      review: () => this.review(),
    });
    node.arbiter.changes.subscribe(() => this.followQueue());
  }

  isWarm(uid: string): boolean {
    const files = this.cachedFilesOf(uid);
    return files.length > 0 && files.every((file) => this.warmth.isWarm(file));
  }

  /** For the load that a model has just finished. */
  takeReadAheadBytes(uid: string): ReadAheadBytes {
    this.costs.isStale = true;
    for (const file of this.cachedFilesOf(uid)) {
      this.prewarmer.noteUse(file);
      if (!this.warmth.isWarm(file)) this.loaded.add(file);
    }
    // Warming that waited for the load must not go on with a plan that leaves these weights no room.
    if (this.loaded.size > 0 || this.prewarmer.isBusy) this.review();
    const [model, ahead] = [this.node.models.get(uid), this.readAhead.take(uid)];
    if (!model || !usesDirectIo(model.spec.args)) return ahead;
    return { ...ahead, missingBytes: sum(filesOf(model), ({ bytes }) => bytes) };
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
    const models = modelCandidates([...this.node.models.values()], this.node.arbiter, this.costs.byUid);
    const candidates = [...models, ...this.orders.pathCandidates()].map((candidate) => ({
      ...candidate,
      orderedAt: this.orders.orderedAt(candidate.id),
      givenUpAfter: candidate.files.map((file) => this.prewarmer.givenUpAfter(file)).find(Boolean),
    }));
    const ram = readRamState();
    const room = this.roomIn(ram);
    const budget = warmBudget(budgetBytes, ram, room);
    return { ...planWarm(candidates, budget.bytes, room), budget };
  }

  private roomIn(ram: RamState): CacheRoom {
    return cacheRoom(ram, mappingsOf(this.node.arbiter, this.node.models));
  }

  private mustYield(): boolean {
    return this.isLoading || this.readAhead.isBusy || this.current?.budget.paused !== undefined;
  }

  private replan(): Plan {
    const now = performance.now();
    this.orders.expire(now);
    if (this.costs.isStale && now - this.costs.at > COSTS_FRESH_MS && !this.isLoading) {
      const swaps = this.node.parts.swaps.recall(COSTED_SWAPS);
      this.costs = { at: now, isStale: false, byUid: coldCostsOf(swaps) };
    }
    this.current = this.plan();
    const { entries } = this.current;
    this.prewarmer.keepWarm(filesIn(entries.filter(({ planned }) => planned)), filesIn(entries));
    return this.current;
  }

  private async measure({ entries }: Plan): Promise<void> {
    if (this.isMeasuring) return;
    this.isMeasuring = true;
    for (const file of this.loaded) {
      this.loaded.delete(file);
      await this.warmth.noteRead(file);
    }
    await this.warmth.sweep(filesIn(entries), () => this.isLoading);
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
