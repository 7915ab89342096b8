import { BerthError } from "../../api/errors.ts";
import { GPU_TASKS, isFinished, taskSpecSchema, type GpuTask, type TaskSpec } from "../../api/gpu-task.ts";
import type { ModelPlacement } from "../../api/model-placement.ts";
import { keyOf, namespaceOf, REQUESTED_BY, type ObjectRef } from "../../api/resource.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { WatchCache } from "../../kube/watch-cache.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import { deleteFor, requestedBy } from "./records.ts";

export interface Patience {
  /** Aborts when the caller has waited long enough, or has gone. The work goes on. */
  signal: AbortSignal;
  onProgress(progress: string): void;
}

/** A caller that has made a change sees it in its next call, unless the watch is slower than this. */
export const OWN_WRITE_MS = 2000;

const workOf = (spec: TaskSpec): string => JSON.stringify(spec, Object.keys(taskSpecSchema.shape));

/** Creates and follows GpuTasks. */
export class TaskService {
  constructor(
    private readonly kube: KubeClient,
    private readonly tasks: WatchCache<GpuTask>,
    private readonly rights: Rights,
  ) {}

  /** Asking again for work that the caller has under way joins it. */
  async start(caller: Caller, namespace: string, spec: TaskSpec): Promise<GpuTask> {
    await this.rights.require(caller, "create", GPU_TASKS, { namespace });
    const own = this.tasks
      .list()
      .filter((task) => !isFinished(task) && task.metadata.namespace === namespace)
      .filter(({ metadata }) => metadata.annotations?.[REQUESTED_BY] === caller.user.username);
    // With anything else under way, the order of the requests matters, and this one must come last.
    if (own[0] && own.every((task) => workOf(task.spec) === workOf(spec))) return own[0];
    const subject = (spec.model ?? spec.models?.[0] ?? "all").replaceAll(".", "-").slice(0, 40);
    const metadata = { generateName: `${spec.action.toLowerCase()}-${subject}-`, annotations: requestedBy(caller) };
    return this.kube.create(GPU_TASKS, { metadata, spec }, namespace);
  }

  /** The placements' namespaces in which the caller may create a task, or else its own, if it may there. */
  async permitted(caller: Caller, placements: readonly ModelPlacement[]): Promise<string[]> {
    const namespaces = [...new Set(placements.map(namespaceOf))];
    const verdicts = await Promise.all(
      namespaces.map((namespace) => this.rights.allows(caller, "create", GPU_TASKS, { namespace })),
    );
    const permitted = namespaces.filter((_namespace, index) => verdicts[index]);
    if (permitted.length > 0) return permitted;
    await this.rights.require(caller, "create", GPU_TASKS, { namespace: caller.namespace });
    return [caller.namespace];
  }

  async get(caller: Caller, name: string): Promise<GpuTask> {
    const ref = toRef(caller, name);
    await this.rights.require(caller, "get", GPU_TASKS, ref);
    const task = this.tasks.get(keyOf(ref)) ?? (await this.kube.get(GPU_TASKS, ref));
    if (task) return task;
    throw new BerthError(
      "not_found",
      `There is no task ${keyOf(ref)}. A cancelled task goes at once, and a finished one after an hour.`,
    );
  }

  /** The task once it has finished, or as it stands when patience ends. */
  async follow(task: GpuTask, patience: Patience): Promise<GpuTask> {
    const key = keyOf(task.metadata);
    const seen = { latest: task, isCached: false, isDeleted: false, progress: "" };
    const hasEnded = (): boolean => {
      const cached = this.tasks.get(key);
      seen.isDeleted = seen.isCached && !cached;
      if (cached) [seen.latest, seen.isCached] = [cached, true];
      const progress = seen.latest.status?.progress ?? "";
      if (progress !== seen.progress) patience.onProgress((seen.progress = progress));
      return seen.isDeleted || isFinished(seen.latest);
    };
    await this.tasks.changes.until(hasEnded, Infinity, patience.signal);
    if (seen.isDeleted) throw new BerthError("not_found", `The task ${key} was cancelled.`);
    return seen.latest;
  }

  async cancel(caller: Caller, name: string): Promise<{ task: string; cancelled: boolean }> {
    const ref = toRef(caller, name);
    await this.rights.require(caller, "delete", GPU_TASKS, ref);
    const task = await this.kube.get(GPU_TASKS, ref);
    // A finished task is the record of what was done, and stays.
    const cancelled = task !== undefined && !isFinished(task) && (await deleteFor(caller, this.kube, GPU_TASKS, task));
    if (cancelled) await this.tasks.changes.until(() => !this.tasks.get(keyOf(ref)), OWN_WRITE_MS);
    return { task: keyOf(ref), cancelled };
  }
}

/** `namespace/name`, or a bare name in the caller's namespace. */
export function toRef(caller: Caller, text: string): Required<ObjectRef> {
  const [, namespace = caller.namespace, name] = /^(?:([a-z0-9][a-z0-9-]*)\/)?([a-z0-9][a-z0-9.-]*)$/.exec(text) ?? [];
  if (name) return { namespace, name };
  throw new BerthError(
    "invalid_request",
    `"${text}" is not NAME or NAMESPACE/NAME, in lower-case letters, digits, - and .`,
  );
}
