import { groupBy } from "../../api/collections.ts";
import { findCondition } from "../../api/conditions.ts";
import { BerthError } from "../../api/errors.ts";
import type { GpuNode } from "../../api/gpu-node.ts";
import {
  bestPhase,
  describeMove,
  homesOf,
  isMoving,
  isWithin,
  nodesOf,
  type ModelPlacement,
  type Scope,
} from "../../api/model-placement.ts";
import { whyNotReady } from "../../api/readiness.ts";
import { namespaceOf } from "../../api/resource.ts";
import { displaySource, fileSource, localPathOf } from "../../api/source.ts";
import { formatList, sum } from "../../api/units.ts";
import type { Resources } from "../../kube/resources.ts";
import { layerRanges } from "../../planner/charges.ts";
import type { HomeUse, LiveStatus } from "../../rpc/generated/berth.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";
import { askEach, type Sight } from "./sight.ts";
import type { ClusterDetails, ModelList, Status } from "./views.ts";

/** What one caller may see, with each agent's live state. */
interface Survey {
  nodes: GpuNode[];
  models: { name: string; placement: ModelPlacement; uses: (HomeUse & { node: string })[] }[];
  live: Map<string, LiveStatus>;
  unreachable: string[];
}

/** Everything that only looks. None of it loads a model or keeps one loaded. */
export class OverviewService {
  constructor(
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly sight: Sight,
    private readonly agents: Agents,
  ) {}

  async listModels(caller: Caller, scope: Scope): Promise<ModelList> {
    const { nodes, models, live, unreachable } = await this.survey(caller, scope);
    const answering = nodes.map(({ metadata }) => metadata.name).filter((node) => live.has(node));
    const files = await Promise.all(
      answering.map((node) => this.unplacedFiles(node).catch(() => void unreachable.push(node))),
    );
    return { models: models.map(describeModel), unplacedFiles: files.flatMap((found) => found ?? []), unreachable };
  }

  async status(caller: Caller, scope: Scope): Promise<Status> {
    const { nodes, models, unreachable } = await this.survey(caller, scope);
    const uses = models.flatMap(({ name, uses }) =>
      uses.map((use) => ({ use, place: { model: name, node: use.node, device: use.device } })),
    );
    const modelProblems = models.flatMap(({ name, placement }) => {
      const notReady = whyNotReady(placement);
      return notReady && notReady.reason !== "Suspended"
        ? [{ kind: "ModelPlacement" as const, name, ...notReady }]
        : [];
    });
    const nodeProblems = nodes.flatMap(({ metadata: { name }, status }) =>
      (status?.conditions ?? [])
        .filter(({ type, status: value }) => (type === "Ready") !== (value === "True"))
        .map(({ reason, message }) => ({ kind: "GpuNode" as const, name, reason, message })),
    );
    const seesAll = await this.sight.seesEveryModel(caller);
    const moving = models.flatMap(({ name, placement }) => {
      const move = placement.status?.move;
      if (!move || !isMoving(move)) return [];
      // The reason names its rival.
      return [
        { model: name, since: move.since, message: describeMove(seesAll ? move : { ...move, reason: "" }).trim() },
      ];
    });
    return {
      resident: uses.flatMap(({ use: { home, claimedBytes, activeRequests }, place }) =>
        home?.phase === "Resident" || home?.phase === "Loading"
          ? [{ ...place, phase: home.phase, claimedBytes, activeRequests }]
          : [],
      ),
      waiting: uses
        .filter(({ use }) => use.waitingRequests > 0 || use.waitReason !== "")
        .map(({ use, place }) => ({
          ...place,
          requests: use.waitingRequests,
          longestWaitMs: use.longestWaitMs,
          reason: use.waitReason,
        })),
      moving,
      unhealthy: [...nodeProblems, ...modelProblems],
      modelCount: models.length,
      unreachable,
    };
  }

  async clusterDetails(caller: Caller, scope: Scope): Promise<ClusterDetails> {
    const { nodes, models, live, unreachable } = await this.survey(caller, scope);
    const homes = models.flatMap(({ name, placement }) =>
      homesOf(placement)
        .filter((home) => isWithin(home, scope))
        .map((home) => ({ model: name, ...home, kvCache: placement.spec.kvCache, shards: layerRanges(home) })),
    );
    return { nodes: nodes.map((node) => describeNode(node, live.get(node.metadata.name), scope)), homes, unreachable };
  }

  /** The name of the one chat model that is loaded. */
  async onlyResident(caller: Caller): Promise<string> {
    const chatModels = (await this.survey(caller, {})).models.filter(
      ({ placement }) => placement.status?.model?.kind === "Chat",
    );
    const resident = chatModels.filter(({ uses }) => uses.some(({ home }) => home?.phase === "Resident"));
    if (resident[0] && resident.length === 1) return resident[0].name;
    const names =
      formatList(
        (resident.length > 0 ? resident : chatModels).map(({ name }) => name),
        20,
      ) || "there are none yet";
    throw new BerthError(
      "invalid_request",
      `${resident.length > 0 ? "Several chat models are" : "No chat model is"} loaded, so give \`model\`: ${names}.`,
    );
  }

  private async survey(caller: Caller, scope: Scope): Promise<Survey> {
    const { nodes, placements, asked } = await this.sight.of(caller, scope);
    const { answers: live, unreachable } = await askEach(asked, (node) => this.agents.status(node));
    const uses = [...live].flatMap(([node, { homes }]) => homes.map((use) => ({ ...use, node })));
    const usesByUid = groupBy(
      uses.filter(({ device }) => (scope.device ?? device) === device),
      ({ uid }) => uid,
    );
    const models = placements.map((placement) => ({
      name: this.directory.nameFor(caller, placement),
      placement,
      uses: usesByUid.get(placement.metadata.uid) ?? [],
    }));
    return { nodes, models, live, unreachable };
  }

  private async unplacedFiles(node: string): Promise<ModelList["unplacedFiles"]> {
    const placed = new Set(this.resources.placements.list().map(({ spec }) => localPathOf(spec.source)));
    const files = await this.agents.files(node);
    return files
      .filter(({ path }) => !placed.has(path))
      .map(({ path, bytes }) => ({ node, source: fileSource(path), sizeBytes: bytes }));
  }
}

function describeModel({ name, placement, uses }: Survey["models"][number]): ModelList["models"][number] {
  const { spec, status } = placement;
  return {
    name,
    namespace: namespaceOf(placement),
    aliases: spec.aliases ?? [],
    source: displaySource(spec.source),
    phase: bestPhase(uses.flatMap(({ home }) => home?.phase ?? [])) ?? status?.phase ?? "Pending",
    residency: spec.residency,
    kind: status?.model?.kind ?? null,
    family: status?.model?.family ?? null,
    quantization: status?.model?.quantization ?? null,
    parameters: status?.model?.parameters ?? null,
    sizeBytes: status?.model?.fileBytes ?? null,
    estimatedMemoryBytes: status?.memory?.totalBytes ?? null,
    contextLength: status?.model?.contextLength ?? null,
    nodes: [...new Set(homesOf(placement).flatMap(nodesOf))],
    problem: whyNotReady(placement)?.message,
  };
}

function describeNode(node: GpuNode, live: LiveStatus | undefined, scope: Scope): ClusterDetails["nodes"][number] {
  const devices = (node.status?.devices ?? []).filter(({ id }) => (scope.device ?? id) === id);
  return {
    name: node.metadata.name,
    address: node.status?.endpoints?.control ?? null,
    ready: findCondition(node, "Ready")?.status === "True",
    cordoned: node.spec.cordoned,
    engines: node.status?.engines ?? [],
    activeRequests: live ? sum(live.homes, ({ activeRequests }) => activeRequests) : null,
    waitingRequests: live ? sum(live.homes, ({ waitingRequests }) => waitingRequests) : null,
    devices: devices.map((device) => {
      const use = live?.devices.find(({ id }) => id === device.id);
      const { claimedBytes = null, availableBytes = null, outsideBytes = null } = use ?? {};
      const note = !use
        ? "The agent did not answer."
        : outsideBytes === null
          ? "Outside use cannot be measured on this device."
          : undefined;
      return { ...device, claimedBytes, availableBytes, outsideBytes, note };
    }),
  };
}
