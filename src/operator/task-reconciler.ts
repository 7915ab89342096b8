import { toConditions, toTimestamp } from "../api/conditions.ts";
import {
  GPU_TASKS,
  isFinished,
  TASK_LIFETIME_MS,
  type GpuTask,
  type Target,
  type TaskStatus,
} from "../api/gpu-task.ts";
import { keyOf } from "../api/resource.ts";
import { detailsOf } from "../rpc/channel.ts";
import type { TaskResult } from "../rpc/generated/berth.ts";
import { updateStatus, type Cluster } from "./cluster.ts";
import { benchmark } from "./task-benchmark.ts";
import { AGENT_TOO_OLD, type Errand } from "./task-errand.ts";
import { changeHomes } from "./task-homes.ts";
import { prewarm } from "./task-prewarm.ts";
import { findTargets, hasMoved } from "./task-targets.ts";

interface Attempt {
  uid: string;
  seenAt: number;
  cancel: AbortController;
  restarts: number;
  /** Set once it has started, or has failed to. */
  status?: TaskStatus;
}

/** A task and its placement arrive on different watches, so the placement may be this far behind. */
const CACHE_LAG_MS = 250;

/** A task follows a home that moves, but not for ever: its own load may be what moves it. */
const MOST_RESTARTS = 3;

const ACTIONS = { Load: changeHomes, Unload: changeHomes, Switch: changeHomes, Prewarm: prewarm, Benchmark: benchmark };

/** Runs each GpuTask on the agents. The actions are safe to repeat, so a new leader simply starts them again. */
export class TaskReconciler {
  private readonly attempts = new Map<string, Attempt>();

  constructor(
    private readonly cluster: Cluster,
    private readonly requeue: (key: string) => void,
  ) {}

  async reconcile(key: string): Promise<number | undefined> {
    const task = this.cluster.tasks.get(key);
    if (!task || isFinished(task) || this.attempts.get(key)?.uid !== task.metadata.uid) {
      this.attempts.get(key)?.cancel.abort();
      this.attempts.delete(key);
    }
    if (!task) return undefined;
    if (isFinished(task)) return this.expire(task);

    const attempt = this.attempts.get(key) ?? {
      uid: task.metadata.uid,
      seenAt: performance.now(),
      cancel: new AbortController(),
      restarts: 0,
    };
    this.attempts.set(key, attempt);
    if (!attempt.status) {
      const readiness = findTargets(task, this.cluster.placements.list());
      const lagMs = attempt.seenAt + CACHE_LAG_MS - performance.now();
      if ("wait" in readiness) return this.write(task, { phase: "Pending", progress: readiness.wait, conditions: [] });
      // As after a change of leader. The link's next state queues the task again.
      const heads = "start" in readiness ? readiness.start.map(({ home }) => home.head) : [];
      if (task.spec.path !== undefined) heads.push(task.spec.node ?? "");
      if (heads.some((head) => this.isAwaited(head))) return undefined;
      if ("start" in readiness) void this.run(task, attempt, readiness.start, readiness.note);
      else if (readiness.mayBeLag && lagMs > 0) return lagMs;
      else attempt.status = finished(task, readiness.fail, false);
    }
    return attempt.status && this.write(task, attempt.status);
  }

  private isAwaited(node: string): boolean {
    const link = this.cluster.links.get(node);
    return link ? link.state === "Awaited" : this.cluster.nodes.get(node)?.status?.endpoints !== undefined;
  }

  private async write(task: GpuTask, status: TaskStatus): Promise<undefined> {
    await updateStatus(this.cluster, GPU_TASKS, task, status);
  }

  private async expire(task: GpuTask): Promise<number | undefined> {
    const leftMs = Date.parse(task.status?.finishedAt ?? "") + TASK_LIFETIME_MS - Date.now();
    if (leftMs > 0) return leftMs;
    await this.cluster.kube.delete(GPU_TASKS, task.metadata);
    return undefined;
  }

  private async run(
    task: GpuTask,
    attempt: Attempt,
    targets: readonly Target[],
    note: string | undefined,
  ): Promise<void> {
    const show = (status: TaskStatus | undefined): void => {
      attempt.status = status;
      this.requeue(keyOf(task.metadata));
    };
    const showProgress = (progress: string): void => show({ phase: "Running", progress, conditions: [] });
    showProgress("Started.");
    const errand: Errand = { task, targets, showProgress, ask: (...args) => this.ask(attempt.cancel.signal, ...args) };
    const { succeeded, message, result } = await ACTIONS[task.spec.action](errand);
    const isLeftBehind = targets.some((target) =>
      hasMoved(target, this.cluster.placements.get(keyOf(target.placement.metadata))),
    );
    if (!succeeded && isLeftBehind && attempt.restarts++ < MOST_RESTARTS) show(undefined);
    else show({ ...finished(task, succeeded && note ? `${message} ${note}` : message, succeeded), result });
  }

  private async ask(
    signal: AbortSignal,
    ...[node, request, onProgress]: Parameters<Errand["ask"]>
  ): Promise<TaskResult> {
    const link = this.cluster.links.get(node);
    if (!link || link.state === "Lost") throw new Error("The agent does not answer.");
    return link
      .runTask({ uid: "", home: "", force: false, ...request, epoch: this.cluster.epoch }, onProgress, signal)
      .catch((error: unknown) => {
        // An agent cannot even decode an action that is newer than itself.
        throw /Unrecognized enum value .* TaskRequest_Action/.test(detailsOf(error)) ? new Error(AGENT_TOO_OLD) : error;
      });
  }
}

function finished(task: GpuTask, message: string, succeeded: boolean): TaskStatus {
  const [phase, now] = [succeeded ? ("Succeeded" as const) : ("Failed" as const), new Date()];
  const verdict = { type: succeeded ? "Complete" : "Failed", holds: true, reason: phase, message };
  return { phase, progress: message, finishedAt: toTimestamp(now), conditions: toConditions(task, [verdict], now) };
}
