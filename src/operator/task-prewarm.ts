import type { Warmed } from "../api/gpu-task.ts";
import { nameAsSeenBy } from "../api/names.ts";
import { keyOf } from "../api/resource.ts";
import { worstFirst } from "../api/task-outcome.ts";
import { formatBytes, sum } from "../api/units.ts";
import { detailsOf } from "../rpc/channel.ts";
import type { TaskRequest } from "../rpc/generated/berth.ts";
import { addressOf, AGENT_TOO_OLD, type Ending, type Errand } from "./task-errand.ts";

/** What the budget has no room for is skipped, and is no failure. */
export async function prewarm(errand: Errand): Promise<Ending> {
  const { spec, metadata } = errand.task;
  // Replicas on one node share their files.
  const perNode = new Map(
    errand.targets.map((target) => [`${target.placement.metadata.uid} ${target.home.head}`, target]),
  );
  const warming = [...perNode.values()].map((target) => {
    const model = nameAsSeenBy(keyOf(metadata), keyOf(target.placement.metadata));
    return warmAt(
      errand,
      { node: target.home.head, model },
      { ...addressOf(target), asPlanned: spec.model === undefined },
    );
  });
  if (spec.path !== undefined)
    warming.push(warmAt(errand, { node: spec.node ?? "", path: spec.path }, { path: spec.path }));
  const warmed = worstFirst(await Promise.all(warming), Infinity);
  return {
    succeeded: warmed.every(({ error }) => error === undefined),
    message: summarize(warmed),
    result: { homes: [], warmed: worstFirst(warmed) },
  };
}

async function warmAt({ ask, showProgress }: Errand, what: Warmed, request: Partial<TaskRequest>): Promise<Warmed> {
  try {
    const { warming } = await ask(what.node, { ...request, action: "Prewarm" }, showProgress);
    return { ...what, ...warming, residentBytes: warming?.residentBytes ?? null };
  } catch (error) {
    // The agent's words may hold a path.
    const isPrivate = what.model?.includes("/") === false && detailsOf(error) !== AGENT_TOO_OLD;
    return { ...what, error: isPrivate ? "It could not be read. The agent's log says why." : detailsOf(error) };
  }
}

function summarize(warmed: readonly Warmed[]): string {
  const done = warmed.filter(({ skipped, error }) => skipped === undefined && error === undefined);
  const [first, ...others] = warmed.filter((entry) => !done.includes(entry));
  const inRam =
    done.length > 0 ? `Warmed ${done.length}, with ${formatBytes(sum(done, ({ bytes = 0 }) => bytes))} of files.` : "";
  if (!first) return inRam || "There was nothing to warm.";
  const more = others.length > 0 ? ` ${others.length} more were not warmed either; the result says why.` : "";
  const what = `${first.model ?? first.path ?? ""} on ${first.node}`;
  return `${inRam} ${first.error ? "Could not warm" : "Skipped"} ${what}: ${first.error ?? first.skipped ?? ""}${more}`.trim();
}
