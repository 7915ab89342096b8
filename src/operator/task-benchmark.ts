import { DEFAULT_ITERATIONS, type Round, type Target } from "../api/gpu-task.ts";
import { keyOf } from "../api/resource.ts";
import { formatDuration, sum } from "../api/units.ts";
import { detailsOf } from "../rpc/channel.ts";
import { addressOf, type Ending, type Errand } from "./task-errand.ts";

/** Alternates the two targets. A round that fails ends it, and those before it are kept. */
export async function benchmark(errand: Errand): Promise<Ending> {
  const [first, second] = errand.targets as [Target, Target];
  const count = 2 * (errand.task.spec.iterations ?? DEFAULT_ITERATIONS);
  const rounds: Round[] = [];
  // Round 0 is not counted. It gives the first a model to replace.
  for (let index = 0; index <= count; index++) {
    const [target, rival] = index % 2 === 1 ? [first, second] : [second, first];
    const stage = index === 0 ? "Before the first round" : `Round ${index} of ${count}`;
    try {
      const round = await swapIn(errand, target, rival, stage);
      if (index > 0) rounds.push(round);
    } catch (error) {
      const message = `${stage}, ${keyOf(target.placement.metadata)} failed: ${detailsOf(error)}`;
      return { succeeded: false, message, result: { homes: [], rounds } };
    }
  }
  const meanLatencyMilliseconds = Math.round(sum(rounds, (round) => round.latencyMilliseconds) / count);
  const names = [first, second].map(({ placement }) => keyOf(placement.metadata)).join(" and ");
  const message = `${count} swaps between ${names} took ${formatDuration(meanLatencyMilliseconds)} on average.`;
  return { succeeded: true, message, result: { homes: [], rounds, meanLatencyMilliseconds } };
}

async function swapIn({ ask, showProgress }: Errand, target: Target, rival: Target, stage: string): Promise<Round> {
  const node = target.home.head;
  const request = { ...addressOf(target), action: "Benchmark" as const, rival: addressOf(rival) };
  // Only a slow round shows progress, since a write to etcd would compete with a quick one.
  const result = await ask(node, request, (text) => showProgress(`${stage}: ${text}`));
  const { swapMilliseconds, loadMilliseconds, ramHit = null, primed = false } = result;
  if (swapMilliseconds === undefined || loadMilliseconds === undefined) throw new Error("Its agent gave no times.");
  return {
    model: keyOf(target.placement.metadata),
    node,
    latencyMilliseconds: swapMilliseconds,
    loadMilliseconds,
    ramHit,
    primed,
  };
}
