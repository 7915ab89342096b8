import { BerthError } from "../api/errors.ts";
import { keyOf } from "../api/resource.ts";
import type { TaskRequest, TaskResult } from "../rpc/generated/berth.ts";
import { runRound } from "./benchmark.ts";
import { workloadId } from "./node-parts.ts";
import type { Node } from "./node.ts";

/** Carries out one GpuTask at one home. */
export function runTask(node: Node, task: TaskRequest, signal: AbortSignal): Promise<TaskResult> {
  const actions = { Load: load, Switch: load, Unload: unload, Prewarm: prewarm, Benchmark: runRound };
  return actions[task.action](node, task, signal);
}

export function describeProgress({ arbiter }: Node, { action, uid, home }: TaskRequest): string {
  const id = workloadId(uid, home);
  if (action === "Prewarm") return "Reading into RAM, whenever no load needs the disk.";
  if (action !== "Unload") return arbiter.whyWaiting(id) ?? "Working.";
  const answers = arbiter.get(id)?.active.length ?? 0;
  return answers > 0 ? `Waiting for ${answers} answer(s) to finish.` : "Releasing its memory.";
}

async function unload({ arbiter }: Node, { uid, home, force }: TaskRequest, signal: AbortSignal): Promise<TaskResult> {
  const id = workloadId(uid, home);
  const name = arbiter.get(id)?.terms.name ?? "";
  return { unloaded: (await arbiter.unload(id, force, signal)) ? [name] : [] };
}

async function prewarm(
  { ram, parts }: Node,
  { uid, path, asPlanned }: TaskRequest,
  signal: AbortSignal,
): Promise<TaskResult> {
  if (path === undefined) return { warming: await ram.orders.warmModel(uid, !asPlanned, signal), unloaded: [] };
  return { warming: await ram.orders.warmPath(path, await parts.stores.folders.open(path), signal), unloaded: [] };
}

async function load(
  node: Node,
  { action, uid, home, keepAliveMs }: TaskRequest,
  signal: AbortSignal,
): Promise<TaskResult> {
  const startedAt = performance.now();
  const workload = node.arbiter.get(workloadId(uid, home));
  const wasResident = workload?.phase === "resident" && !workload.draining;
  const residentBefore = residentNeighbours(node, uid, home);
  // A Load of a loaded model needs no slot, so it does not queue behind answers.
  if (action === "Load" && wasResident) {
    workload.touch(keepAliveMs);
    return { swapMilliseconds: 0, unloaded: [] };
  }

  const lease = await node.acquire(uid, home, { tokens: 16, signal, keepAliveMs, cause: "Task" });
  const result: TaskResult = {
    swapMilliseconds: wasResident ? 0 : Math.round(performance.now() - startedAt),
    ramHit: wasResident ? undefined : lease.run.swap?.ramHit,
    unloaded: [],
  };
  try {
    if (action === "Switch" && lease.run.launch.shape.kind === "Chat") {
      result.tokensPerSecond = Math.round((await lease.run.process.measureSpeed(signal)) * 10) / 10;
    }
  } catch (error) {
    throw lease.cut.reason instanceof BerthError ? lease.cut.reason : error;
  } finally {
    lease.release();
  }
  if (action === "Switch")
    await Promise.all(
      residentNeighbours(node, uid, home).map(({ id }) => node.arbiter.unload(id, false, signal, "swap")),
    );
  const stillResident = new Set(residentNeighbours(node, uid, home).map(({ id }) => id));
  return { ...result, unloaded: residentBefore.filter(({ id }) => !stillResident.has(id)).map(({ name }) => name) };
}

/** The unpinned models that are loaded on the same devices. A task sees only those of its own namespace. */
function residentNeighbours(node: Node, uid: string, home: string): { id: string; name: string }[] {
  const id = workloadId(uid, home);
  const [model, devices] = [node.models.get(uid), node.arbiter.get(id)?.terms.devices ?? []];
  const ownNames = new Set(
    [...node.models.values()]
      .filter(({ desired }) => desired.namespace === model?.desired.namespace)
      .map(({ desired }) => keyOf(desired)),
  );
  return node.arbiter
    .holders()
    .filter((other) => other.id !== id && other.phase === "resident" && !other.terms.pinned)
    .filter(({ terms }) => ownNames.has(terms.name) && devices.some((device) => terms.devices.includes(device)))
    .map((other) => ({ id: other.id, name: other.terms.name }));
}
