import type { GpuTask, HomeResult, Target } from "../api/gpu-task.ts";
import { keyOf } from "../api/resource.ts";
import { joinMessages, worstFirst } from "../api/task-outcome.ts";
import { formatDuration, formatList, parseDuration } from "../api/units.ts";
import { anchorOf } from "../planner/charges.ts";
import { detailsOf } from "../rpc/channel.ts";
import { addressOf, type Ending, type Errand } from "./task-errand.ts";

/** Load, Switch and Unload, at every home at once. */
export async function changeHomes(errand: Errand): Promise<Ending> {
  const { task, targets } = errand;
  const homes = await Promise.all(targets.map((target) => changeHome(errand, target)));
  const errors = homes.flatMap(({ node, device, error }) => (error ? [`${node}/${device}: ${error}`] : []));
  const relevant = homes.filter(
    ({ error, unloaded }) => task.spec.model !== undefined || error !== undefined || unloaded.length > 0,
  );
  return {
    succeeded: errors.length === 0,
    message: joinMessages(errors) || summarize(task, homes),
    result: { homes: worstFirst(relevant) },
  };
}

async function changeHome({ task: { spec }, ask, showProgress }: Errand, target: Target): Promise<HomeResult> {
  const { placement, home } = target;
  const where = { node: home.head, device: anchorOf(home)?.device ?? "", model: keyOf(placement.metadata) };
  const request = {
    ...addressOf(target),
    action: spec.action,
    force: spec.force ?? false,
    keepAliveMs: spec.keepAlive === undefined ? undefined : parseDuration(spec.keepAlive),
  };
  try {
    const {
      unloaded,
      swapMilliseconds,
      ramHit = null,
      tokensPerSecond = null,
    } = await ask(home.head, request, showProgress);
    if (spec.action === "Unload") return { ...where, unloaded };
    return { ...where, unloaded, swapMilliseconds, ramHit, ...(spec.action === "Switch" && { tokensPerSecond }) };
  } catch (error) {
    return { ...where, unloaded: [], error: detailsOf(error) };
  }
}

function summarize({ spec }: GpuTask, homes: readonly HomeResult[]): string {
  const unloaded = [...new Set(homes.flatMap((home) => home.unloaded))];
  const freed = unloaded.length > 0 ? `Unloaded ${formatList(unloaded)}.` : "";
  if (spec.action === "Unload") return freed || "Nothing was loaded.";
  const slowestMs = Math.max(...homes.map(({ swapMilliseconds = 0 }) => swapMilliseconds));
  return `${slowestMs > 0 ? `Loaded in ${formatDuration(slowestMs)}.` : "It was loaded already."} ${freed}`.trim();
}
