import { dirname, resolve } from "node:path";
import { orderBy } from "../../api/collections.ts";
import { BerthError } from "../../api/errors.ts";
import { GPU_NODES } from "../../api/gpu-node.ts";
import { filePathSchema, type GpuTask } from "../../api/gpu-task.ts";
import type { ModelPlacement, Scope } from "../../api/model-placement.ts";
import { keyOf, namespaceOf } from "../../api/resource.ts";
import { localPathOf } from "../../api/source.ts";
import { isProjectorFile, partsOf } from "../../gguf/parts.ts";
import { choosePair, TOO_FEW_MODELS } from "../../planner/benchmark-pair.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";
import { askEach, type Sight } from "./sight.ts";
import type { TaskService } from "./tasks.ts";

const invalid = (message: string): BerthError => new BerthError("invalid_request", message);

/** Starts the tasks that warm models and time their swaps. */
export class MemoryTaskService {
  constructor(
    private readonly directory: Directory,
    private readonly sight: Sight,
    private readonly rights: Rights,
    private readonly tasks: TaskService,
    private readonly agents: Agents,
  ) {}

  /** With nothing named: the warm plan, in each namespace where the caller may create a task. */
  async prewarm(caller: Caller, what: { model?: string; path?: string; node?: string }): Promise<GpuTask[]> {
    const { model, node } = what;
    if (model !== undefined) {
      if (what.path !== undefined) throw invalid("Give `model` or `path`, and not both.");
      const placement = await this.directory.find(caller, model);
      const spec = { action: "Prewarm" as const, model: placement.metadata.name, node };
      return [await this.tasks.start(caller, namespaceOf(placement), spec)];
    }
    if (what.path === undefined && node === undefined) {
      const namespaces = await this.tasks.permitted(caller, await this.directory.list(caller));
      return Promise.all(namespaces.map((namespace) => this.tasks.start(caller, namespace, { action: "Prewarm" })));
    }
    const path = what.path === undefined ? undefined : toPath(what.path);
    const nodes = await this.nodesFor(caller, node, path);
    return Promise.all(
      nodes.map((name) => this.tasks.start(caller, caller.namespace, { action: "Prewarm", node: name, path })),
    );
  }

  async benchmark(caller: Caller, options: Scope & { models?: string[]; iterations: number }): Promise<GpuTask> {
    const { models, iterations, ...scope } = options;
    const [first, second] = models
      ? await Promise.all(models.map((model) => this.directory.find(caller, model)))
      : await this.findPair(caller, scope);
    if (!first || !second) throw invalid(`${TOO_FEW_MODELS} list_models shows what there is.`);
    const [firstKey, secondKey] = [keyOf(first.metadata), keyOf(second.metadata)];
    if (firstKey === secondKey) throw invalid(`Both names lead to ${firstKey}. Give two different models.`);
    if (namespaceOf(first) !== namespaceOf(second))
      throw invalid(`A task touches one namespace, and ${firstKey} and ${secondKey} are in two. Give two of one.`);
    const names = [first.metadata.name, second.metadata.name];
    return this.tasks.start(caller, namespaceOf(first), { action: "Benchmark", models: names, iterations, ...scope });
  }

  /** From the caller's own namespace, if that has two. */
  private async findPair(caller: Caller, scope: Scope): Promise<ModelPlacement[]> {
    const { placements } = await this.sight.of(caller, scope);
    const namespaces = await this.tasks.permitted(caller, placements);
    for (const namespace of namespaces.sort(orderBy((name) => name !== caller.namespace))) {
      const pair = choosePair(
        placements.filter((found) => namespaceOf(found) === namespace),
        scope,
      );
      if (pair) return pair.map(({ placement }) => placement);
    }
    return [];
  }

  /** The nodes of a node-wide task. */
  private async nodesFor(caller: Caller, node: string | undefined, path: string | undefined): Promise<string[]> {
    if (node !== undefined) {
      await this.requireUpdate(caller, node);
      await this.sight.of(caller, { node });
      return [node];
    }
    const visible = (await this.sight.of(caller, {})).nodes.map(({ metadata }) => metadata.name);
    const verdicts = await Promise.all(visible.map((name) => this.mayUpdate(caller, name)));
    const permitted = visible.filter((_name, index) => verdicts[index]);
    if (permitted.length === 0) await this.requireUpdate(caller, undefined);
    return path === undefined ? permitted : findHolders(this.agents, permitted, resolve(path));
  }

  /** The admission policy sees only the gateway, so the gateway asks the same of its caller. */
  private mayUpdate(caller: Caller, name: string | undefined): Promise<boolean> {
    return this.rights.allows(caller, "update", GPU_NODES, { name });
  }

  private async requireUpdate(caller: Caller, name: string | undefined): Promise<void> {
    if (await this.mayUpdate(caller, name)) return;
    throw new BerthError(
      "forbidden",
      `${caller.user.username} may not update ${name ? `the GpuNode ${name}` : "any GpuNode"}, which warming a path or a whole node needs. Give \`model\`, or grant that verb with RBAC.`,
    );
  }
}

/** The nodes that have the file, or else the likeliest one, which will say what is wrong with it. */
export async function findHolders(
  agents: Pick<Agents, "files" | "residency">,
  nodes: readonly string[],
  path: string,
): Promise<string[]> {
  const { answers: listed } = await askEach(nodes, (node) => agents.files(node));
  // A folder's listing has only first parts, and no projectors. Those are known where a model uses them.
  const known = isProjectorFile(path) ? (await askEach(nodes, (node) => agents.residency(node, {}))).answers : listed;
  const holders = nodes.filter((node) => known.get(node)?.some((file) => partsOf(file.path).includes(path)));
  if (holders.length > 0) return holders;
  const hasFolder = (node: string): boolean =>
    listed.get(node)?.some((file) => dirname(file.path) === dirname(path)) ?? false;
  return nodes
    .toSorted(
      orderBy(
        (node) => !hasFolder(node),
        (node) => !listed.has(node),
      ),
    )
    .slice(0, 1);
}

function toPath(text: string): string {
  const { data: path } = filePathSchema.safeParse(text.startsWith("file:///") ? localPathOf(text) : text);
  if (path === undefined)
    throw invalid("`path` must be the absolute path of a file in a model folder, or its file:/// source.");
  return path;
}
