import { describeMove, homeKey, isMoving, type Move } from "../api/model-placement.ts";
import { keyOf } from "../api/resource.ts";
import { detailsOf } from "../rpc/channel.ts";
import type { Logger } from "../runtime/log.ts";
import type { Counter, Metrics } from "../runtime/metrics.ts";
import type { Cluster } from "./cluster.ts";
import type { ClusterPlan, LoadOutcome, PlacementPlan } from "./plan.ts";

/** Loads the new home of each move, and tells of moves. A load is safe to repeat, so a new leader starts it again. */
export class MoveRunner {
  /** By uid. */
  readonly loads = new Map<string, LoadOutcome & { cancel: AbortController }>();
  private readonly moves: Counter;

  constructor(
    private readonly cluster: Cluster,
    metrics: Metrics,
    private readonly log: Logger,
    private readonly replan: () => void,
  ) {
    this.moves = metrics.counter("home_moves_total", "Moves of homes that reached each phase.", ["phase"]);
  }

  follow(plan: ClusterPlan, previous: ClusterPlan | undefined): void {
    for (const [uid, { cancel }] of this.loads) {
      if (isMoving(plan.placements.get(uid)?.move)) continue;
      cancel.abort();
      this.loads.delete(uid);
    }
    for (const [uid, placementPlan] of plan.placements) {
      const { placement, move } = placementPlan;
      if (!move) continue;
      const before = previous?.placements.get(uid)?.move ?? placement.status?.move;
      if (move.phase !== before?.phase) {
        this.moves.inc({ phase: move.phase });
        this.log.info({ model: keyOf(placement.metadata), phase: move.phase }, describeMove(move));
      }
      if (isMoving(move) && !this.loads.has(uid)) this.load(placementPlan, move);
    }
  }

  private load({ placement, reports }: PlacementPlan, { to }: Move): void {
    const [{ uid }, home, link] = [placement.metadata, homeKey(to), this.cluster.links.get(to.head)];
    // An agent lists a home once it has the files.
    if (link?.state !== "Connected" || !reports.get(to.head)?.homes.some(({ key }) => key === home)) return;
    const load: LoadOutcome & { cancel: AbortController } = { isLoaded: false, cancel: new AbortController() };
    this.loads.set(uid, load);
    void link
      .runTask(
        { epoch: this.cluster.epoch, action: "Load", uid, home, force: false },
        () => undefined,
        load.cancel.signal,
      )
      .then(
        () => (load.isLoaded = true),
        (error: unknown) => (load.problem = detailsOf(error)),
      )
      .then(this.replan);
  }
}
