import { splitArguments } from "../api/engine-args.ts";
import { BerthError } from "../api/errors.ts";
import { homeKey, placementSpecSchema, type PlacementSpec } from "../api/model-placement.ts";
import { refusalFor, SUSPENDED } from "../api/readiness.ts";
import { keyOf } from "../api/resource.ts";
import { parseDuration } from "../api/units.ts";
import { engineProcessBytes, estimateMemory, runSettings } from "../gguf/sizing.ts";
import type { DesiredModel, DesiredState, Home } from "../rpc/generated/berth.ts";
import type { Logger } from "../runtime/log.ts";
import { Changes, within } from "../runtime/time.ts";
import { Arbiter, type Lease, type LeaseRequest } from "./arbiter/arbiter.ts";
import type { Policy } from "./arbiter/snapshot.ts";
import type { Definition, Observer } from "./arbiter/workload.ts";
import { chooseWarm, Prewarmer, warmBudget, type Warmable } from "./cache/prewarmer.ts";
import { hostMemoryBytes } from "./devices/host-memory.ts";
import type { DeviceMonitor } from "./devices/monitor.ts";
import { EngineRun } from "./engines/engine-run.ts";
import type { Engine } from "./engines/engine.ts";
import { ModelFiles, type Stores } from "./models/model-files.ts";

export interface NodeModel {
  desired: DesiredModel;
  spec: PlacementSpec;
  files: ModelFiles;
  /** The most that an engine was seen to hold, by revision. */
  peaks: Map<string, number>;
}

export interface NodeParts {
  engine: Engine;
  monitor: DeviceMonitor;
  stores: Stores;
  policy: Policy;
  observer: Observer;
  log: Logger;
}

const VERIFY_TIMEOUT_MS = 30_000;

export const workloadId = (uid: string, home: string): string => `${uid}/${home}`;

/** Turns the desired state into files on disk, models for the arbiter, and a set to keep warm. */
export class Node {
  /** The models or their files changed. Swaps are told by `arbiter.changes`. */
  readonly changes = new Changes();
  readonly arbiter: Arbiter<EngineRun>;
  readonly prewarmer: Prewarmer;
  readonly models = new Map<string, NodeModel>();
  private prewarmBudgetBytes: number | undefined;

  constructor(readonly parts: NodeParts) {
    this.arbiter = new Arbiter(parts.monitor, parts.policy, parts.observer);
    const isLoading = (): boolean => this.arbiter.list().some(({ phase }) => phase === "loading");
    this.prewarmer = new Prewarmer(isLoading, () => this.changes.notify(), parts.log);
    parts.monitor.changes.subscribe(() => this.arbiter.reconsider());
  }

  apply(state: DesiredState): void {
    const wanted = new Map(
      state.models.flatMap((desired) => this.track(desired) ?? []).map((model) => [model.desired.uid, model]),
    );
    for (const [uid, { files }] of this.models) if (wanted.get(uid)?.files !== files) files.close();
    this.models.clear();
    for (const [uid, model] of wanted) this.models.set(uid, model);
    this.parts.monitor.reserveBytes = state.reserveBytes;
    this.prewarmBudgetBytes = state.prewarmBudgetBytes;
    this.refresh();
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

  /** Ranks the files again, since use changes which are worth keeping in RAM. */
  rewarm(): void {
    const candidates = [...this.models.values()].flatMap(({ desired, spec, files }): Warmable[] => {
      const { state, stamp = "" } = files;
      if (!state.whole || desired.homes.length === 0 || spec.prewarm === "Never" || spec.residency === "Suspended")
        return [];
      const uses = desired.homes.map(
        (home) => this.arbiter.get(workloadId(desired.uid, homeKey(home)))?.lastUsedAt ?? -Infinity,
      );
      const paths = state.parts.map(({ path }) => path);
      return [
        {
          stamp,
          paths,
          bytes: state.shape.fileBytes,
          always: spec.prewarm === "Always",
          priority: spec.priority,
          lastUsedAt: Math.max(...uses),
        },
      ];
    });
    this.prewarmer.keepWarm(chooseWarm(candidates, warmBudget(this.prewarmBudgetBytes, hostMemoryBytes())));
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
    if (known?.spec.source === spec.source && known.spec.sha256 === spec.sha256) {
      known.files.update(demand);
      return { ...known, desired, spec };
    }
    const files = new ModelFiles(desired.namespace, spec, demand, this.parts.stores, () => this.refresh());
    return { desired, spec, files, peaks: new Map() };
  }

  private refresh(): void {
    const models = [...this.models.values()].filter(({ spec }) => spec.residency !== "Suspended");
    this.arbiter.define(
      models.flatMap((model) => model.desired.homes.flatMap((home) => this.define(model, home) ?? [])),
    );
    this.rewarm();
    this.changes.notify();
  }

  private define({ desired, spec, files, peaks }: NodeModel, home: Home): Definition<EngineRun> | undefined {
    const { engine, monitor } = this.parts;
    const device = monitor.devices.find(({ id }) => id === home.shards[0]?.device);
    if (!files.state.whole || !device) return undefined;
    const { shape, parts } = files.state;
    const settings = runSettings(shape, spec);
    const args = splitArguments(spec.args);
    const revision = JSON.stringify([files.stamp, settings, device.id, args]);
    // The agent's own sizing, and not the shard's, since a file may change while the operator is away.
    const estimateBytes = estimateMemory(shape, settings, device.kind).totalBytes;
    const chargedBytes = (): number => Math.max(estimateBytes, peaks.get(revision) ?? 0);
    const observed = (bytes: number): void => {
      if (bytes <= chargedBytes()) return;
      peaks.set(revision, bytes);
      this.refresh();
    };
    const launch = { name: desired.name, path: parts[0]?.path ?? "", shape, settings, device, args };
    // On a GPU a primed engine would hold a driver context, which has not been shown to be safe.
    const canPrime = device.kind === "Cpu" && spec.prewarm !== "Never";
    return {
      id: workloadId(desired.uid, homeKey(home)),
      revision,
      terms: {
        name: keyOf(desired),
        claim: { [device.id]: chargedBytes() },
        primedClaim: canPrime ? { [device.id]: engineProcessBytes(shape) } : undefined,
        pinned: spec.residency === "Pinned",
        priority: spec.priority,
        idleTimeoutMs: parseDuration(spec.idleTimeout),
        slots: settings.slots,
        contextTokens: shape.causal ? settings.context : Infinity,
      },
      createRun: () => new EngineRun(engine, launch, { estimateBytes, chargedBytes, observed }, monitor),
    };
  }
}
