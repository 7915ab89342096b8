import { MODEL_PLACEMENTS } from "../api/model-placement.ts";
import { updateStatus, type Cluster } from "./cluster.ts";
import { placementStatus } from "./placement-status.ts";
import type { ClusterPlan } from "./plan.ts";

/** Writes the plan's homes, and what the agents report, into a ModelPlacement's status. */
export async function reconcilePlacement(key: string, cluster: Cluster, plans: ClusterPlan): Promise<undefined> {
  const placement = cluster.placements.get(key);
  const plan = placement && plans.placements.get(placement.metadata.uid);
  // A newer object has a newer plan on the way, which queues it again.
  if (!plan || plan.placement !== placement) return;
  const status = placementStatus(plan, cluster.links, plans, new Date());
  if (status) await updateStatus(cluster, MODEL_PLACEMENTS, placement, status);
}
