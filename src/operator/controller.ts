import { groupBy } from "../api/collections.ts";
import { messageOf } from "../api/errors.ts";
import { isFinished } from "../api/gpu-task.ts";
import { keyOf } from "../api/resource.ts";
import { WorkQueue, type Reconcile } from "../kube/work-queue.ts";
import type { Endpoints } from "../rpc/generated/berth.ts";
import type { Logger } from "../runtime/log.ts";
import type { Metrics } from "../runtime/metrics.ts";
import type { Cluster } from "./cluster.ts";
import { reconcileOffers } from "./folder-placements.ts";
import { MoveRunner } from "./move-runner.ts";
import { NodeReconciler } from "./node-reconciler.ts";
import { reconcilePlacement } from "./placement-reconciler.ts";
import { planCluster, type ClusterPlan } from "./plan.ts";
import { TaskReconciler } from "./task-reconciler.ts";

const WORKERS = 8;
const WHOLE_CLUSTER = "cluster";

/** The leader's work: every change leads to a new plan, and the plan to each resource's reconciler. */
export class Controller {
  private plan: ClusterPlan;
  private readonly nodeReconciler: NodeReconciler;
  private readonly moves: MoveRunner;
  private readonly queues: Record<"plan" | "placements" | "nodes" | "tasks" | "folders", WorkQueue>;

  /** The caches must have synced: an agent drops whatever its desired state leaves out. */
  constructor(
    private readonly cluster: Cluster,
    metrics: Metrics,
    log: Logger,
  ) {
    const durations = metrics.seconds("reconcile_duration_seconds", "Time per reconciliation.", ["queue"]);
    const failures = metrics.counter("reconcile_failures_total", "Reconciliations that will be tried again.", [
      "queue",
    ]);
    const createQueue = (queue: string, reconcile: Reconcile): WorkQueue =>
      new WorkQueue({
        workers: WORKERS,
        reconcile: (key) => Promise.resolve(key).then(reconcile).finally(durations.startTimer({ queue })),
        onError(key, error) {
          failures.inc({ queue });
          log.warn({ queue, key, cause: messageOf(error) }, "reconciliation failed");
        },
      });

    const replan = (): void => this.queues.plan.add(WHOLE_CLUSTER);
    const tasks = new TaskReconciler(cluster, (key) => this.queues.tasks.add(key));
    this.nodeReconciler = new NodeReconciler(cluster, log, (onlyTraffic) => {
      if (!onlyTraffic || onlyTraffic.rivalries.length > 0 || this.plan.heedsTraffic) replan();
    });
    this.moves = new MoveRunner(cluster, metrics, log, replan);
    this.plan = this.makePlan(undefined);
    this.queues = {
      plan: createQueue("plan", () => this.applyPlan()),
      placements: createQueue("modelplacements", (key) => reconcilePlacement(key, cluster, this.plan)),
      nodes: createQueue("gpunodes", (key) => this.nodeReconciler.reconcile(key, this.plan)),
      tasks: createQueue("gputasks", (key) => tasks.reconcile(key)),
      folders: createQueue("folders", (namespace) => reconcileOffers(namespace, cluster)),
    };

    cluster.placements.onChange(replan);
    cluster.nodes.onChange(replan);
    cluster.machines.onLabelChange(replan);
    cluster.machines.onPodChange((node) => this.queues.nodes.add(node));
    for (const node of cluster.machines.nodesWithAgentPods()) this.queues.nodes.add(node);
    cluster.tasks.onChange((key, task, previous) => {
      if (task?.spec.action === "Unload" && !previous) replan();
      this.queues.tasks.add(key);
    });
    for (const { metadata } of cluster.tasks.list()) this.queues.tasks.add(keyOf(metadata));
    replan();
    this.addGauges(metrics);
  }

  async register(node: string, endpoints: Endpoints): Promise<void> {
    await this.nodeReconciler.register(node, endpoints);
    this.queues.nodes.add(node);
  }

  private makePlan(previous: ClusterPlan | undefined): ClusterPlan {
    const { placements, nodes, tasks, links, machines } = this.cluster;
    const labelsOf = (node: string): Record<string, string> | undefined => machines.labelsOf(node);
    const snapshot = { placements: placements.list(), nodes: nodes.list(), tasks: tasks.list(), links, labelsOf };
    const plan = planCluster({ ...snapshot, loads: this.moves.loads, now: Date.now() }, previous);
    this.moves.follow(plan, previous);
    return plan;
  }

  private applyPlan(): number | undefined {
    const { placements, nodes, tasks, links, autoPlaceNamespace } = this.cluster;
    this.plan = this.makePlan(this.plan);
    if (autoPlaceNamespace) this.queues.folders.add(autoPlaceNamespace);
    for (const name of [...nodes.list().map(({ metadata }) => metadata.name), ...links.keys()])
      this.queues.nodes.add(name);
    for (const { metadata } of placements.list()) this.queues.placements.add(keyOf(metadata));
    for (const task of tasks.list()) if (!isFinished(task)) this.queues.tasks.add(keyOf(task.metadata));
    return this.plan.wakeAt < Infinity ? Math.max(0, this.plan.wakeAt - Date.now()) : undefined;
  }

  private addGauges(metrics: Metrics): void {
    metrics.gauge("model_placements", "ModelPlacements in each phase.", ["phase"], () =>
      [...groupBy(this.cluster.placements.list(), ({ status }) => status?.phase ?? "Pending")].map(
        ([phase, members]) => [{ phase }, members.length],
      ),
    );
    metrics.gauge("agent_connected", "1 while the node's agent answers.", ["node"], () =>
      [...this.cluster.links].map(([node, { state }]) => [{ node }, Number(state === "Connected")]),
    );
    metrics.gauge("work_queue_depth", "Keys that wait to be reconciled.", ["queue"], () =>
      Object.entries(this.queues).map(([queue, { depth }]) => [{ queue }, depth]),
    );
  }
}
