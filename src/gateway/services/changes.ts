import { BerthError } from "../../api/errors.ts";
import { GPU_NODES, type GpuNode } from "../../api/gpu-node.ts";
import { GPU_TASKS, type GpuTask } from "../../api/gpu-task.ts";
import { homesOf, MODEL_PLACEMENTS, type ModelPlacement, type PlacementSpec } from "../../api/model-placement.ts";
import { toObjectName } from "../../api/names.ts";
import { keyOf, namespaceOf } from "../../api/resource.ts";
import { formatList } from "../../api/units.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Resources } from "../../kube/resources.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import type { Directory } from "./directory.ts";
import { requestedBy, toRef, type TaskService } from "./tasks.ts";

type Edit = Partial<Pick<PlacementSpec, "source" | "contextLength" | "kvCache">>;

/** A caller that has made a change sees it in its next call, unless the watch is slower than this. */
const OWN_WRITE_MS = 2000;

/** Everything that changes something. Each change is a write to a resource, so `kubectl` shows it. */
export class ChangeService {
  constructor(
    private readonly kube: KubeClient,
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly rights: Rights,
    private readonly tasks: TaskService,
  ) {}

  async load(caller: Caller, model: string, edit: Edit, node?: string): Promise<GpuTask> {
    const isNew = edit.source !== undefined && !this.directory.lookUp(caller, model);
    const placement = isNew
      ? await this.create(caller, model, edit)
      : await this.edit(caller, await this.directory.find(caller, model), edit);
    const { uid, generation, name } = placement.metadata;
    const { placements } = this.resources;
    await placements.changes.until(() => {
      const cached = placements.get(keyOf(placement.metadata))?.metadata;
      return cached?.uid === uid && cached.generation >= generation;
    }, OWN_WRITE_MS);
    return this.tasks.start(caller, namespaceOf(placement), { action: "Load", model: name, node });
  }

  async switchTo(caller: Caller, model: string, options: { keepAlive?: string; node?: string }): Promise<GpuTask> {
    const placement = await this.directory.find(caller, model);
    return this.tasks.start(caller, namespaceOf(placement), {
      action: "Switch",
      model: placement.metadata.name,
      ...options,
    });
  }

  /** Without a model: a task in each namespace that has models and in which the caller may create one. */
  async unload(
    caller: Caller,
    model: string | undefined,
    options: { force?: boolean; node?: string },
  ): Promise<GpuTask[]> {
    if (model !== undefined) {
      const placement = await this.directory.find(caller, model);
      return [
        await this.tasks.start(caller, namespaceOf(placement), {
          action: "Unload",
          model: placement.metadata.name,
          ...options,
        }),
      ];
    }
    const namespaces = [...new Set((await this.directory.list(caller)).map(namespaceOf))];
    const verdicts = await Promise.all(
      namespaces.map((namespace) => this.rights.allows(caller, "create", GPU_TASKS, { namespace })),
    );
    const permitted = namespaces.filter((_namespace, index) => verdicts[index]);
    const chosen = permitted.length > 0 ? permitted : [caller.namespace];
    return Promise.all(
      chosen.map((namespace) => this.tasks.start(caller, namespace, { action: "Unload", ...options })),
    );
  }

  async remove(caller: Caller, model: string): Promise<string> {
    const { metadata } = await this.directory.find(caller, model);
    await this.rights.require(caller, "delete", MODEL_PLACEMENTS, metadata);
    await this.kube.delete(MODEL_PLACEMENTS, metadata);
    const { placements } = this.resources;
    await placements.changes.until(() => placements.get(keyOf(metadata))?.metadata.uid !== metadata.uid, OWN_WRITE_MS);
    return keyOf(metadata);
  }

  /** Returns the caller's models that had a home there. */
  async cordon(caller: Caller, name: string, cordoned: boolean): Promise<string[]> {
    await this.rights.require(caller, "patch", GPU_NODES, { name });
    const { nodes } = this.resources;
    if (!nodes.get(name)) {
      const known = await this.rights.filter<GpuNode>(caller, ["get"], GPU_NODES, nodes.list());
      throw new BerthError(
        "not_found",
        `There is no node "${name}". There are: ${formatList(known.map(({ metadata }) => metadata.name))}.`,
      );
    }
    const housed = (await this.directory.list(caller)).filter((placement) =>
      homesOf(placement).some(({ head }) => head === name),
    );
    await this.kube.patch(GPU_NODES, { name }, { metadata: { annotations: requestedBy(caller) }, spec: { cordoned } });
    await nodes.changes.until(() => nodes.get(name)?.spec.cordoned === cordoned, OWN_WRITE_MS);
    return housed.map((placement) => this.directory.nameFor(caller, placement));
  }

  /** A name that Kubernetes would refuse, such as `Qwen3:8B`, becomes an alias of one that it takes. */
  private async create(caller: Caller, model: string, edit: Edit): Promise<ModelPlacement> {
    const isValid = model.split("/").length <= 2 && model.split("/").every((part) => toObjectName(part) === part);
    const { namespace, name } = toRef(caller, isValid ? model : toObjectName(model));
    await this.rights.require(caller, "create", MODEL_PLACEMENTS, { namespace });
    await this.rights.require(caller, "create", GPU_TASKS, { namespace });
    const spec = { ...edit, aliases: isValid ? undefined : [model] };
    return this.kube.create(
      MODEL_PLACEMENTS,
      { metadata: { name, annotations: requestedBy(caller) }, spec },
      namespace,
    );
  }

  private async edit(caller: Caller, placement: ModelPlacement, edit: Edit): Promise<ModelPlacement> {
    const { spec, metadata } = placement;
    const changes: Record<string, unknown> = Object.fromEntries(
      Object.entries(edit as Record<string, unknown>).filter(
        ([field, value]) => value !== undefined && value !== spec[field as keyof Edit],
      ),
    );
    if (spec.residency === "Suspended") changes.residency = "OnDemand";
    // The hash was of the old source, and its token must not be sent to a new host.
    if ("source" in changes)
      Object.assign(
        changes,
        { sha256: null },
        hostOf(edit.source) === hostOf(spec.source) ? {} : { tokenSecretRef: null },
      );
    if (Object.keys(changes).length === 0) return placement;
    await this.rights.require(caller, "patch", MODEL_PLACEMENTS, metadata);
    await this.rights.require(caller, "create", GPU_TASKS, { namespace: metadata.namespace });
    return this.kube.patch(MODEL_PLACEMENTS, metadata, {
      metadata: { annotations: requestedBy(caller) },
      spec: changes,
    });
  }
}

const hostOf = (source = ""): string | undefined => /^(hf:|https:\/\/[^/]+)/.exec(source)?.[0];
