import { BerthError } from "../api/errors.ts";
import { fits, plus } from "../planner/claims.ts";
import type { TaskRequest, TaskResult } from "../rpc/generated/berth.ts";
import { workloadId } from "./node-parts.ts";
import type { Node } from "./node.ts";

/** One round of a benchmark: a real load of the model, in place of its rival. Answers in progress finish first. */
export async function runRound(
  node: Node,
  { uid, home, rival }: TaskRequest,
  signal: AbortSignal,
): Promise<TaskResult> {
  const { arbiter } = node;
  const [id, rivalId] = [workloadId(uid, home), rival && workloadId(rival.uid, rival.home)];
  const unload = async (target = ""): Promise<void> => {
    // A primed engine stays, as it would before a request.
    if (["loading", "resident"].includes(arbiter.get(target)?.phase ?? ""))
      await arbiter.unload(target, false, signal, "swap");
  };
  await unload(id);

  const startedAt = performance.now();
  const workload = arbiter.get(id);
  // Where both fit, the queue would evict nothing.
  if (workload && fits(workload.terms.claim, plus(arbiter.available(), [workload.held]))) await unload(rivalId);
  const wasResident = workload?.phase === "resident";
  const lease = await node.acquire(uid, home, { tokens: 0, signal, cause: "Benchmark" });
  const swapMilliseconds = Math.round(performance.now() - startedAt);
  lease.release();
  // The queue may have found its room elsewhere.
  await unload(rivalId);

  const { swap } = lease.run;
  if (wasResident || !swap)
    throw new BerthError("model_not_ready", "A request loaded the model first. Try again when it is not in use.");
  return {
    swapMilliseconds,
    loadMilliseconds: swap.milliseconds?.load,
    ramHit: swap.ramHit,
    primed: swap.primed,
    unloaded: [],
  };
}
