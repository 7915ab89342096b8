import { homeKey } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import type { Shape } from "../gguf/shape.ts";
import { estimateMemory, runSettings } from "../gguf/sizing.ts";
import { bytesOn } from "../planner/claims.ts";
import type {
  DeviceUse,
  HomeReport,
  HomeUse,
  LiveStatus,
  ModelReport,
  Report,
  Sizing,
} from "../rpc/generated/berth.ts";
import { availableOn } from "./arbiter/ledger.ts";
import { isPrimed } from "./arbiter/snapshot.ts";
import type { Workload } from "./arbiter/workload.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import { workloadId, type Node, type NodeModel } from "./node.ts";

/** What the agent reports besides its models and devices. */
export type Circumstances = Pick<Report, "warnings" | "fault" | "stopping" | "offer">;

export function buildReport(node: Node, circumstances: Circumstances): Report {
  const { monitor, engine } = node.parts;
  const problems = new Map(monitor.views().map(({ id, problem }) => [id, problem]));
  return {
    devices: monitor.devices.map((device) => {
      const { id, name, kind, totalBytes } = device;
      return { id, name, kind, totalBytes, allocatableBytes: monitor.capacityOf(device), problem: problems.get(id) };
    }),
    engines: [{ name: engine.name, version: engine.version }],
    models: [...node.models.values()].map((model) => reportModel(node, model)),
    ...circumstances,
  };
}

export function buildLiveStatus(node: Node): LiveStatus {
  const homes = [...node.models.values()].flatMap((model) =>
    homesOf(node, model).map(({ workload, report, device }): HomeUse => {
      const [oldest] = workload.waiting;
      return {
        uid: model.desired.uid,
        home: report,
        device,
        claimedBytes: sum(Object.values(workload.held), (bytes) => bytes),
        primed: isPrimed(workload),
        activeRequests: workload.active.length,
        waitingRequests: workload.waiting.length,
        longestWaitMs: oldest ? Math.round(performance.now() - oldest.enqueuedAt) : 0,
        waitReason: node.arbiter.whyWaiting(workload.id) ?? "",
      };
    }),
  );
  return { devices: deviceUse(node), homes };
}

export function deviceUse({ parts, arbiter }: Node): DeviceUse[] {
  const [views, workloads] = [parts.monitor.views(), arbiter.list()];
  const available = availableOn(views, workloads);
  return views.map(({ id, outsideBytes, problem }) => ({
    id,
    claimedBytes: sum(workloads, ({ held }) => bytesOn(held, id)),
    outsideBytes: problem ? undefined : (outsideBytes ?? undefined),
    availableBytes: problem ? 0 : Math.max(0, bytesOn(available, id)),
  }));
}

function reportModel(node: Node, model: NodeModel): ModelReport {
  const { state } = model.files;
  return {
    uid: model.desired.uid,
    generation: model.desired.generation,
    sizing: state.shape && size(state.shape, model),
    notReady: state.whole ? undefined : state.notReady,
    download: state.whole ? undefined : state.download,
    homes: homesOf(node, model).map(({ report }) => report),
  };
}

function size(shape: Shape, { spec }: NodeModel): Sizing {
  const settings = runSettings(shape, spec);
  const { kind, family, quantization, parameters, fileBytes, trainedContext } = shape;
  return {
    facts: {
      kind,
      family,
      quantization,
      parameters,
      fileBytes,
      contextLength: Math.min(settings.context, trainedContext),
    },
    layers: shape.layers.length + 1,
    onCpu: estimateMemory(shape, settings, "Cpu"),
    onGpu: estimateMemory(shape, settings, "Gpu"),
  };
}

function homesOf(
  node: Node,
  { desired, files }: NodeModel,
): { workload: Workload<EngineRun>; report: HomeReport; device: string }[] {
  const isWarm = node.prewarmer.isWarm(files.stamp ?? "");
  return desired.homes.flatMap((home) => {
    const key = homeKey(home);
    const workload = node.arbiter.get(workloadId(desired.uid, key));
    if (!workload || workload.removed) return [];
    const report: HomeReport = { key, phase: phaseOf(workload, isWarm), failure: workload.failure?.message };
    return [{ workload, report, device: home.shards[0]?.device ?? "" }];
  });
}

function phaseOf({ phase, failure }: Workload<EngineRun>, isWarm: boolean): HomeReport["phase"] {
  if (phase === "resident") return "Resident";
  if (phase === "loading") return "Loading";
  if (failure) return "Failed";
  return isWarm ? "Warm" : "Cold";
}
