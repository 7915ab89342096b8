import { orderBy } from "../../api/collections.ts";
import type { ModelPlacement, Scope } from "../../api/model-placement.ts";
import { localPathOf } from "../../api/source.ts";
import { sum } from "../../api/units.ts";
import { partsOf } from "../../gguf/parts.ts";
import type { Resources } from "../../kube/resources.ts";
import type { FileResidency, HostMemory, WarmPlanEntry } from "../../rpc/generated/memory.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";
import { MOST_LISTED, type HostMemoryView, type ResidencyView, type WarmPlanView } from "./memory-views.ts";
import { askEach, type Sight } from "./sight.ts";

type ShownFile = FileResidency & { node: string; models: string[] };

/** However many nodes share the limit, each lists this many of its plan. */
const LEAST_LISTED = 5;

/** Looks at the nodes' RAM. None of it reads a model in. */
export class MemoryService {
  constructor(
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly sight: Sight,
    private readonly agents: Agents,
  ) {}

  async host(caller: Caller, scope: Scope): Promise<HostMemoryView> {
    const names = (await this.sight.of(caller, scope)).nodes.map(({ metadata }) => metadata.name);
    const { answers, ...missing } = await askEach(names, (node) => this.agents.hostMemory(node));
    return { nodes: [...answers].map(([node, memory]) => describeHost(node, memory)), ...missing };
  }

  async residency(caller: Caller, scope: Scope, includeFiles: boolean): Promise<ResidencyView> {
    const { nodes, asked } = await this.sight.of(caller, scope);
    const { names, hiddenPaths } = await this.modelsFor(caller);
    const { answers, ...missing } = await askEach(asked, (node) => this.agents.residency(node, scope));
    const files = [...answers].flatMap(([node, found]) => {
      const seesFolders = nodes.some(({ metadata }) => metadata.name === node);
      return found
        .map((file) => ({ ...file, node, models: file.uids.flatMap((uid) => names.get(uid) ?? []) }))
        .filter(
          ({ models, uids, path }) => models.length > 0 || (uids.length === 0 && seesFolders && !hiddenPaths.has(path)),
        );
    });
    return { ...totalsOf(files), files: includeFiles ? listFiles(files) : undefined, ...missing };
  }

  async warmPlan(caller: Caller, scope: Scope, budgetBytes: number | undefined): Promise<WarmPlanView> {
    const { asked } = await this.sight.of(caller, scope);
    const [{ names }, seesPaths] = await Promise.all([this.modelsFor(caller), this.sight.seesEveryModel(caller)]);
    const { answers, ...missing } = await askEach(asked, (node) => this.agents.warmPlan(node, { budgetBytes }));
    const most = Math.max(LEAST_LISTED, Math.floor(MOST_LISTED / 2 / answers.size));
    const describe = ({
      id,
      bytes,
      residentBytes,
      reason,
    }: WarmPlanEntry): WarmPlanView["nodes"][number]["warm"][number] => ({
      ...(names.has(id) ? { model: names.get(id) } : { path: id }),
      bytes,
      residentBytes: residentBytes ?? null,
      reason,
    });
    const nodes = [...answers].map(([node, { entries, ...plan }]) => {
      const shown = entries.filter(({ id }) => names.has(id) || (seesPaths && id.startsWith("/")));
      const list = (isPlanned: boolean): WarmPlanEntry[] =>
        shown.filter(({ planned }) => planned === isPlanned).slice(0, most);
      const [warm, skipped] = [list(true).map(describe), list(false).map(describe)];
      return { node, ...plan, warm, skipped, omitted: shown.length - warm.length - skipped.length };
    });
    return { nodes, ...missing };
  }

  /** The caller's name for each model that it may see, by uid, and the local files of all others. */
  private async modelsFor(caller: Caller): Promise<{ names: Map<string, string>; hiddenPaths: Set<string> }> {
    const visible = await this.directory.list(caller);
    const names = new Map(visible.map((found) => [found.metadata.uid, this.directory.nameFor(caller, found)]));
    const hidden = this.resources.placements.list().filter(({ metadata }) => !names.has(metadata.uid));
    return { names, hiddenPaths: new Set(hidden.flatMap(localFilesOf)) };
  }
}

const localFilesOf = ({ spec: { source, draft, projector, adapters = [] } }: ModelPlacement): string[] =>
  [source, draft ?? [], projector ?? [], adapters]
    .flat()
    .filter((found) => found.startsWith("file:"))
    .flatMap((found) => partsOf(localPathOf(found) ?? ""));

function describeHost(node: string, memory: HostMemory): HostMemoryView["nodes"][number] {
  const { ramHits, ramMisses, applicationBytes, pageCacheBytes, container, pressurePercent, ...figures } = memory;
  const measuredLoads = ramHits + ramMisses;
  const notes = [
    pageCacheBytes === undefined && "This system does not tell the page cache from application memory.",
    !container && "The agent has no memory limit.",
    pressurePercent === undefined && "The kernel does not report memory pressure.",
    measuredLoads === 0 && "No load has been measured yet.",
  ];
  return {
    node,
    ...figures,
    applicationBytes: applicationBytes ?? null,
    pageCacheBytes: pageCacheBytes ?? null,
    container: container ?? null,
    pressurePercent: pressurePercent ?? null,
    measuredLoads,
    ramHitShare: measuredLoads > 0 ? Math.round((1000 * ramHits) / measuredLoads) / 1000 : null,
    note: notes.filter(Boolean).join(" ") || undefined,
  };
}

function totalsOf(files: readonly ShownFile[]): Omit<ResidencyView, "files" | "unreachable" | "outdated"> {
  const distinct = [...new Map(files.map((file) => [`${file.node} ${file.stamp}`, file])).values()];
  const unmeasured = distinct.filter(({ residency }) => residency?.residentBytes === undefined);
  const isUnknown = unmeasured.length > 0 && unmeasured.length === distinct.length;
  return {
    totalBytes: sum(distinct, ({ bytes }) => bytes),
    residentBytes: isUnknown ? null : sum(distinct, ({ residency }) => residency?.residentBytes ?? 0),
    unmeasuredBytes: sum(unmeasured, ({ bytes }) => bytes),
    fileCount: files.length,
  };
}

const listFiles = (files: readonly ShownFile[]): ResidencyView["files"] =>
  files
    .map(({ node, path, models, bytes, residency }) => {
      const { residentBytes = null, method = null, reason: note } = residency ?? {};
      return { node, path, models, bytes, residentBytes, method, note };
    })
    .sort(
      orderBy(
        ({ models }) => models.length === 0,
        ({ residentBytes }) => -(residentBytes ?? 0),
        ({ path }) => path,
      ),
    )
    .slice(0, MOST_LISTED);
