import { BerthError } from "../../api/errors.ts";
import { nameAsSeenBy } from "../../api/names.ts";
import { formatBytes, formatList } from "../../api/units.ts";
import { bytesOn, minus, shortDevice, type Claim } from "../../planner/claims.ts";
import { capacityOf, outsideOf } from "./ledger.ts";
import type { Snapshot, WorkloadView } from "./snapshot.ts";

/** Why a model would not fit even if everything that can be evicted were. */
export function findObstacle(
  workload: Pick<WorkloadView, "terms">,
  { devices, workloads }: Pick<Snapshot, "devices" | "workloads">,
): BerthError | undefined {
  const { name, claim } = workload.terms;
  const broken = devices.find(({ id, problem }) => id in claim && problem !== undefined);
  if (broken) return new BerthError("device_failed", `${name} cannot load on ${broken.id}: ${broken.problem ?? ""}`);

  const pinned = workloads.filter((other) => other !== workload && other.terms.pinned && !other.retiring);
  const besidePinned = minus(
    capacityOf(devices),
    pinned.map(({ held }) => held),
  );
  const figures = (device: string, room: Claim): string =>
    `${name} needs ${formatBytes(bytesOn(claim, device))} on ${device}, where ${formatBytes(Math.max(0, bytesOn(room, device)))} is available`;

  const tooSmall = shortDevice(claim, besidePinned);
  if (tooSmall !== undefined) {
    const holders = pinned.filter(({ held }) => tooSmall in held).map(({ terms }) => nameAsSeenBy(name, terms.name));
    const fix = holders.length > 0 ? ` beside what is pinned: ${formatList(holders)}. Unpin one, or lower` : ". Lower";
    return new BerthError("model_does_not_fit", `${figures(tooSmall, besidePinned)}${fix} its contextLength.`);
  }

  const outside = outsideOf(devices);
  const besideOutside = minus(besidePinned, [outside]);
  const occupied = shortDevice(claim, besideOutside);
  if (occupied === undefined) return undefined;
  const { container } = devices.find(({ id }) => id === occupied) ?? {};
  const cause = container
    ? `other programs hold ${formatBytes(container.othersBytes)} of the container's ${formatBytes(container.limitBytes)} limit, and it cannot be reclaimed. Free that memory, or raise the agent's memory limit`
    : `programs outside Berth hold ${formatBytes(bytesOn(outside, occupied))}. Free that memory and try again`;
  return new BerthError("memory_in_use", `${figures(occupied, besideOutside)}: ${cause}.`);
}
