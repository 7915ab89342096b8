import { toConditions, toTimestamp } from "../api/conditions.ts";
import {
  GPU_TASKS,
  isFinished,
  TASK_LIFETIME_MS,
  type GpuTask,
  type HomeResult,
  type TaskStatus,
} from "../api/gpu-task.ts";
import { homeKey } from "../api/model-placement.ts";
import { anchorOf } from "../planner/charges.ts";
import { keyOf } from "../api/resource.ts";
import { formatDuration, formatList, parseDuration } from "../api/units.ts";
import { detailsOf } from "../rpc/channel.ts";
import { updateStatus, type Cluster } from "./cluster.ts";
import { findTargets, type Target } from "./task-targets.ts";

interface Attempt {
  uid: string;
  seenAt: number;
  cancel: AbortController;
  /** Set once it has started, or has failed to. */
  status?: TaskStatus;
}

/** A task and its placement arrive on different watches, so the placement may be this far behind. */
const CACHE_LAG_MS = 250;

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
    };
    this.attempts.set(key, attempt);
    if (!attempt.status) {
      const readiness = findTargets(task, this.cluster.placements.list());
      const lagMs = attempt.seenAt + CACHE_LAG_MS - performance.now();
      if ("wait" in readiness) return this.write(task, { phase: "Pending", progress: readiness.wait, conditions: [] });
      // As after a change of leader. The link's next state queues the task again.
      if ("start" in readiness && readiness.start.some(({ home }) => this.isAwaited(home.head))) return undefined;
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
    const show = (status: TaskStatus): void => {
      attempt.status = status;
      this.requeue(keyOf(task.metadata));
    };
    const showProgress = (progress: string): void => show({ phase: "Running", progress, conditions: [] });
    showProgress("Started.");
    const homes = await Promise.all(
      targets.map((target) => this.runAt(task, target, showProgress, attempt.cancel.signal)),
    );
    const errors = homes.flatMap(({ node, device, error }) => (error ? [`${node}/${device}: ${error}`] : []));
    const account = errors.length > 0 ? errors.join(" ") : `${summarize(task, homes)} ${note ?? ""}`.trim();
    const relevant = homes.filter(
      ({ error, unloaded }) => task.spec.model !== undefined || error !== undefined || unloaded.length > 0,
    );
    show({ ...finished(task, account, errors.length === 0), result: { homes: relevant } });
  }

  private async runAt(
    { spec }: GpuTask,
    { placement, home }: Target,
    onProgress: (text: string) => void,
    signal: AbortSignal,
  ): Promise<HomeResult> {
    const where = { node: home.head, device: anchorOf(home)?.device ?? "", model: keyOf(placement.metadata) };
    const request = {
      epoch: this.cluster.epoch,
      action: spec.action,
      uid: placement.metadata.uid,
      home: homeKey(home),
      force: spec.force ?? false,
      keepAliveMs: spec.keepAlive === undefined ? undefined : parseDuration(spec.keepAlive),
    };
    try {
      const link = this.cluster.links.get(home.head);
      if (!link || link.state === "Lost") throw new Error("The agent does not answer.");
      const {
        unloaded,
        swapMilliseconds,
        ramHit = null,
        tokensPerSecond = null,
      } = await link.runTask(request, onProgress, signal);
      if (spec.action === "Unload") return { ...where, unloaded };
      return { ...where, unloaded, swapMilliseconds, ramHit, ...(spec.action === "Switch" && { tokensPerSecond }) };
    } catch (error) {
      return { ...where, unloaded: [], error: detailsOf(error) };
    }
  }
}

function summarize({ spec }: GpuTask, homes: readonly HomeResult[]): string {
  const unloaded = [...new Set(homes.flatMap((home) => home.unloaded))];
  const freed = unloaded.length > 0 ? `Unloaded ${formatList(unloaded)}.` : "";
  if (spec.action === "Unload") return freed || "Nothing was loaded.";
  const slowestMs = Math.max(...homes.map(({ swapMilliseconds = 0 }) => swapMilliseconds));
  return `${slowestMs > 0 ? `Loaded in ${formatDuration(slowestMs)}.` : "It was loaded already."} ${freed}`.trim();
}

function finished(task: GpuTask, message: string, succeeded: boolean): TaskStatus {
  const [phase, now] = [succeeded ? ("Succeeded" as const) : ("Failed" as const), new Date()];
  const verdict = { type: succeeded ? "Complete" : "Failed", holds: true, reason: phase, message };
  return { phase, progress: message, finishedAt: toTimestamp(now), conditions: toConditions(task, [verdict], now) };
}
