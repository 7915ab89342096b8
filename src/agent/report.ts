import { homeKey } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { anatomyBytes, type Anatomy } from "../gguf/extras.ts";
import { runSettings, type SizingSpec } from "../gguf/sizing.ts";
import { anchorOf } from "../planner/charges.ts";
import { bytesOn } from "../planner/claims.ts";
import type { Corrections } from "../planner/footprint.ts";
import type {
  DeviceUse,
  HomeReport,
  HomeUse,
  LiveStatus,
  ModelReport,
  Report,
  Sizing,
} from "../rpc/generated/berth.ts";
import { isGathering, isPrimed } from "./arbiter/snapshot.ts";
import type { Workload } from "./arbiter/workload.ts";
import { lockableBytes } from "./devices/host-memory.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import { workloadId, type NodeModel } from "./node-parts.ts";
import type { Node } from "./node.ts";

/** What the agent reports besides its models and devices. */
export type Circumstances = Pick<Report, "warnings" | "fault" | "stopping" | "offer">;

export function buildReport(node: Node, circumstances: Circumstances): Report {
  const { monitor, engine } = node.parts;
  const problems = new Map(monitor.views().map(({ id, problem }) => [id, problem]));
  return {
    devices: monitor.devices.map((device) => {
      const { id, name, kind, totalBytes } = device;
      return {
        id,
        name,
        kind,
        totalBytes,
        allocatableBytes: monitor.capacityOf(device),
        problem: problems.get(id),
        ...node.profiler.speedOf(device),
      };
    }),
    engines: [{ name: engine.name, version: engine.version, splitsOverNodes: engine.workerProgram !== undefined }],
    ram: {
      id: monitor.ram.id,
      allocatableBytes: monitor.capacityOf(monitor.ram),
      lockableBytes: lockableBytes("self"),
    },
    links: node.profiler.links(),
    traffic: node.traffic.report(),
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
  const [workloads, available] = [arbiter.holders(), arbiter.available()];
  return parts.monitor.views().map(({ id, outsideBytes, problem }) => ({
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
    sizing: state.anatomy && describeSizing(state.anatomy, model.spec, node.correctionsOf(model)),
    notReady: state.whole ? undefined : state.notReady,
    download: state.whole ? undefined : state.download,
    homes: homesOf(node, model).map(({ report }) => report),
  };
}

export function describeSizing(anatomy: Anatomy, spec: SizingSpec, corrections?: Corrections): Sizing {
  const { kind, family, quantization, parameters, trainedContext } = anatomy.model;
  const contextLength = Math.min(runSettings(anatomy.model, spec).context, trainedContext);
  const { model, projector, draft, adapters } = anatomy;
  return {
    facts: { kind, family, quantization, parameters, fileBytes: anatomyBytes(anatomy), contextLength },
    anatomy: { model, projector, draft, adapters },
    corrections,
  };
}

function homesOf(
  node: Node,
  { desired }: NodeModel,
): { workload: Workload<EngineRun>; report: HomeReport; device: string }[] {
  const isWarm = node.ram.isWarm(desired.uid);
  return desired.homes.flatMap((home) => {
    const key = homeKey(home);
    const workload = node.arbiter.get(workloadId(desired.uid, key));
    if (!workload || workload.removed) return [];
    const report: HomeReport = { key, phase: phaseOf(workload, isWarm), failure: workload.failure?.message };
    return [{ workload, report, device: anchorOf(home)?.device ?? "" }];
  });
}

function phaseOf(workload: Workload<EngineRun>, isWarm: boolean): HomeReport["phase"] {
  const { phase, failure } = workload;
  if (phase === "resident") return "Resident";
  if (phase === "loading") return "Loading";
  if (failure) return "Failed";
  if (isGathering(workload)) return "Loading";
  return isWarm ? "Warm" : "Cold";
}
