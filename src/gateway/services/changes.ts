import { BerthError } from "../../api/errors.ts";
import { GPU_NODES, type GpuNode } from "../../api/gpu-node.ts";
import { GPU_TASKS, type GpuTask } from "../../api/gpu-task.ts";
import {
  heldHomes,
  homesOf,
  MODEL_PLACEMENTS,
  type ModelPlacement,
  type PlacementSpec,
} from "../../api/model-placement.ts";
import { toObjectName } from "../../api/names.ts";
import { keyOf, namespaceOf, type ObjectRef } from "../../api/resource.ts";
import { formatList } from "../../api/units.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import type { Resources } from "../../kube/resources.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import type { Directory } from "./directory.ts";
import { deleteFor, requestedBy } from "./records.ts";
import { OWN_WRITE_MS, toRef, type TaskService } from "./tasks.ts";

type Edit = Partial<Pick<PlacementSpec, "source" | "contextLength" | "kvCache">>;

export interface Load {
  task: GpuTask;
  /** Takes back the edit that this load made, if it made one. Returns whether it did. */
  undo(): Promise<boolean>;
}

/** Everything that changes something. Each change is a write to a resource, so `kubectl` shows it. */
export class ChangeService {
  constructor(
    private readonly kube: KubeClient,
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly rights: Rights,
    private readonly tasks: TaskService,
  ) {}

  async load(caller: Caller, model: string, edit: Edit, node?: string): Promise<Load> {
    const before = (await this.isNew(caller, model, edit)) ? undefined : await this.directory.find(caller, model);
    const placement = await this.whenCached(
      before ? this.edit(caller, before, edit) : this.create(caller, model, edit),
    );
    const task = await this.tasks.start(caller, namespaceOf(placement), {
      action: "Load",
      model: placement.metadata.name,
      node,
    });
    const undo = async (): Promise<boolean> => {
      const { uid, generation } = this.resources.placements.get(keyOf(placement.metadata))?.metadata ?? {};
      // Someone else's later edit stands.
      if (
        !before ||
        before === placement ||
        uid !== placement.metadata.uid ||
        generation !== placement.metadata.generation
      )
        return false;
      await this.whenCached(
        this.kube.patch(MODEL_PLACEMENTS, placement.metadata, { spec: { contextLength: null, ...before.spec } }),
      );
      return true;
    };
    return { task, undo };
  }

  async switchTo(caller: Caller, model: string, options: { keepAlive?: string; node?: string }): Promise<GpuTask> {
    const placement = await this.directory.find(caller, model);
    return this.tasks.start(caller, namespaceOf(placement), {
      action: "Switch",
      model: placement.metadata.name,
      ...options,
    });
  }

  /** Without a model: tasks for the models that the caller sees, in the namespaces where it may create one. */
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
    const visible = await this.directory.list(caller);
    const permitted = await this.tasks.permitted(caller, visible);
    const start = (namespace: string, name?: string): Promise<GpuTask> =>
      this.tasks.start(caller, namespace, { action: "Unload", model: name, ...options });
    if (options.node === undefined) return Promise.all(permitted.map((namespace) => start(namespace)));

    // One task for the node would reach every namespace.
    const onNode = visible.filter(
      (placement) =>
        permitted.includes(namespaceOf(placement)) &&
        placement.spec.residency !== "Pinned" &&
        heldHomes(placement.status ?? { homes: [] }).some(({ head }) => head === options.node),
    );
    return Promise.all(onNode.map((placement) => start(namespaceOf(placement), placement.metadata.name)));
  }

  async remove(caller: Caller, model: string): Promise<string> {
    const { metadata } = await this.directory.find(caller, model);
    await this.rights.require(caller, "delete", MODEL_PLACEMENTS, metadata);
    await deleteFor(caller, this.kube, MODEL_PLACEMENTS, { metadata });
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

  /** Another source under a shared model's bare name makes the caller a model of its own, and leaves the shared one. */
  private async isNew(caller: Caller, model: string, { source }: Edit): Promise<boolean> {
    const found = await this.directory.visible(caller, model);
    if (source === undefined || source === found?.spec.source) return false;
    return !found || (namespaceOf(found) !== caller.namespace && keyOf(found.metadata) !== model);
  }

  private async whenCached(written: Promise<ModelPlacement>): Promise<ModelPlacement> {
    const placement = await written;
    const { placements } = this.resources;
    await placements.changes.until(() => {
      const cached = placements.get(keyOf(placement.metadata))?.metadata;
      return cached?.uid === placement.metadata.uid && cached.generation >= placement.metadata.generation;
    }, OWN_WRITE_MS);
    return placement;
  }

  /** A name that Kubernetes would refuse, such as `Qwen3:8B` or `owner/repo`, becomes an alias of one that it takes. */
  private async create(caller: Caller, model: string, edit: Edit): Promise<ModelPlacement> {
    const write = async ({ namespace, name }: Required<ObjectRef>, aliases?: string[]): Promise<ModelPlacement> => {
      await this.rights.require(caller, "create", MODEL_PLACEMENTS, { namespace });
      await this.rights.require(caller, "create", GPU_TASKS, { namespace });
      return this.kube.create(
        MODEL_PLACEMENTS,
        { metadata: { name, annotations: requestedBy(caller) }, spec: { ...edit, aliases } },
        namespace,
      );
    };
    const isValid =
      /^([a-z0-9-]+\/)?[^/]+$/.test(model) && model.split("/").every((part) => toObjectName(part) === part);
    const created = isValid ? await write(toRef(caller, model)).catch(ignoreStatus(404)) : undefined;
    return created ?? write(toRef(caller, toObjectName(model)), [model]);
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
