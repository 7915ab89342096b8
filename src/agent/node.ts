import { BerthError } from "../api/errors.ts";
import { placementSpecSchema } from "../api/model-placement.ts";
import { refusalFor, SUSPENDED } from "../api/readiness.ts";
import { keyOf } from "../api/resource.ts";
import { runSettings } from "../gguf/sizing.ts";
import type { Corrections } from "../planner/footprint.ts";
import type { DesiredModel, DesiredState, Peer } from "../rpc/generated/berth.ts";
import { Changes, within } from "../runtime/time.ts";
import { Turns } from "../runtime/turns.ts";
import { Arbiter, type Lease, type LeaseRequest } from "./arbiter/arbiter.ts";
import { RamTier } from "./cache/ram-tier.ts";
import { correctionKey } from "./corrections.ts";
import { defineHome } from "./definition.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import { Bundle, sourcesKey } from "./models/bundle.ts";
import { workloadId, type NodeModel, type NodeParts, type Workshop } from "./node-parts.ts";
import { Profiler } from "./profile/profiler.ts";
import { Lender } from "./splits/lender.ts";
import { TrafficMeter } from "./traffic.ts";

const VERIFY_TIMEOUT_MS = 30_000;
/** The order of requests is not stored, so after a restart that of the latest swaps stands in for it. */
const RECALLED_SWAPS = 500;

/** Turns the desired state into files on disk, models for the arbiter, and a set to keep warm. */
export class Node {
  /** The models or their files changed. Swaps are told by `arbiter.changes`. */
  readonly changes = new Changes();
  readonly arbiter: Arbiter<EngineRun>;
  readonly ram: RamTier;
  readonly traffic: TrafficMeter;
  readonly models = new Map<string, NodeModel>();
  readonly lender: Lender;
  readonly profiler: Profiler;
  private readonly workshop: Workshop;
  private peers: readonly Peer[] = [];
  private readonly dryRuns = new Set<string>();
  private readonly dryRunTurns = new Turns();

  constructor(readonly parts: NodeParts) {
    this.arbiter = new Arbiter(parts.monitor, parts.policy, parts.observer);
    for (const { uid, home, at } of parts.swaps.recall(RECALLED_SWAPS).reverse())
      this.arbiter.habits.note(workloadId(uid, home), performance.now() - Math.max(0, Date.now() - at));
    this.ram = new RamTier(this);
    this.traffic = new TrafficMeter(this);
    this.workshop = {
      ...parts,
      arbiter: this.arbiter,
      ram: this.ram,
      peerOf: (node) => this.peers.find((peer) => peer.node === node),
      onUnreachable: (node) => this.profiler.doubt(node),
      refresh: () => this.refresh(),
    };
    this.lender = new Lender(this.workshop);
    this.profiler = new Profiler(this.workshop, () => this.changes.notify());
    parts.stores.downloads.watchEngines(() => this.arbiter.list().flatMap(({ run }) => run?.launch.paths ?? []));
    parts.monitor.changes.subscribe(() => this.arbiter.reconsider());
  }

  apply(state: DesiredState): void {
    const wanted = new Map(
      state.models.flatMap((desired) => this.track(desired) ?? []).map((model) => [model.desired.uid, model]),
    );
    for (const [uid, { files }] of this.models) if (wanted.get(uid)?.files !== files) files.close();
    this.models.clear();
    for (const [uid, model] of wanted) this.models.set(uid, model);
    this.parts.stores.downloads.noteDesiredState(wanted.size === state.models.length);
    this.parts.conversations.retain(state.models.map(({ uid }) => uid));
    this.parts.monitor.reserveBytes = state.reserveBytes;
    this.ram.budgetBytes = state.prewarmBudgetBytes;
    this.peers = state.peers;
    this.lender.assign(state.shares);
    this.profiler.assign(state.peers, state.survey);
    this.refresh();
  }

  correctionsOf({ files: { state }, spec }: NodeModel): Corrections {
    const { corrections, engine } = this.parts;
    if (!state.whole) return { excessBytes: {} };
    const { kvScale, excessBytes } = corrections.get(
      correctionKey(state.stamp, runSettings(state.anatomy.model, spec), engine.version),
    );
    return { kvScale, excessBytes };
  }

  async acquire(uid: string, home: string, request: LeaseRequest<EngineRun>): Promise<Lease<EngineRun>> {
    const model = this.models.get(uid);
    if (!model) throw new BerthError("model_moved", "The model has no home on this node.");
    const name = keyOf(model.desired);
    if (model.spec.residency === "Suspended") throw refusalFor(name, SUSPENDED);
    const id = workloadId(uid, home);
    if (this.arbiter.get(id)?.phase !== "resident") {
      const late = (): BerthError => new BerthError("device_failed", `The disk that holds ${name} does not answer.`);
      await within(model.files.verify(), VERIFY_TIMEOUT_MS, late);
    }
    if (!model.files.state.whole) throw refusalFor(name, model.files.state.notReady);
    return this.arbiter.acquire(id, request);
  }

  private track(desired: DesiredModel): NodeModel | undefined {
    const { data: spec, error } = placementSpecSchema.safeParse(JSON.parse(desired.specJson));
    if (!spec) {
      // One spec that this version cannot read must not take the node's other models with it.
      this.parts.log.error({ model: keyOf(desired), issues: error.issues }, "a model was skipped");
      return undefined;
    }
    const demand = {
      housed: desired.homes.length > 0 && spec.residency !== "Suspended",
      needsToken: spec.tokenSecretRef !== undefined,
      token: desired.token,
      tokenProblem: desired.tokenProblem,
    };
    const known = this.models.get(desired.uid);
    if (known && sourcesKey(known.spec) === sourcesKey(spec)) {
      known.files.update(demand);
      return { ...known, desired, spec };
    }
    const files = new Bundle(desired.namespace, spec, demand, this.parts.stores, () => this.refresh());
    return { desired, spec, files };
  }

  private refresh(): void {
    const models = [...this.models.values()].filter(({ spec }) => spec.residency !== "Suspended");
    this.arbiter.define(
      models.flatMap((model) => model.desired.homes.flatMap((home) => defineHome(model, home, this.workshop) ?? [])),
    );
    for (const model of this.models.values()) this.dryRun(model);
    this.ram.review();
    this.changes.notify();
  }

  /** The header tells the cache of a familiar architecture exactly. Of any other, the engine knows better. */
  private dryRun({ files: { state }, spec }: NodeModel): void {
    const { engine, corrections } = this.parts;
    if (!state.whole || state.anatomy.model.isFamiliar) return;
    const [shape, settings] = [state.anatomy.model, runSettings(state.anatomy.model, spec)];
    const key = correctionKey(state.stamp, settings, engine.version);
    if (this.dryRuns.has(key) || corrections.get(key).kvScale !== undefined) return;
    this.dryRuns.add(key);
    // One at a time, since a folder may bring hundreds of models at once.
    void this.dryRunTurns.take(async () => {
      const kvScale = await engine.kvScale(state.paths.model, shape, settings);
      if (kvScale === undefined) return;
      // An excess that was seen meanwhile may be this same cache. Any other will be seen again.
      corrections.update(key, { kvScale, excessBytes: {} });
      this.refresh();
    });
  }
}
