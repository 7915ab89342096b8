import { homeKey, homesOf } from "../api/model-placement.ts";
import { keyOf } from "../api/resource.ts";
import { devicesOn, workerNodes } from "../llama/arguments.ts";
import type { DesiredState } from "../rpc/generated/berth.ts";
import type { Cluster } from "./cluster.ts";
import type { ClusterPlan } from "./plan.ts";

/** What a node must know of the others: whose shards it serves, and where to find those that serve its own. */
export function splitsFor(
  node: string,
  plan: ClusterPlan,
  { links }: Pick<Cluster, "links">,
): Pick<DesiredState, "shares" | "peers" | "survey"> {
  const shares = (plan.byWorker.get(node) ?? []).flatMap(({ placement }) => {
    const { metadata, spec } = placement;
    const homes = spec.residency === "Suspended" ? [] : homesOf(placement);
    return homes
      .filter((home) => workerNodes(home).includes(node))
      .map((home) => ({
        uid: metadata.uid,
        name: keyOf(metadata),
        home: homeKey(home),
        head: home.head,
        devices: devicesOn(home, node),
        pinned: spec.residency === "Pinned",
        priority: spec.priority,
      }));
  });

  const headed = (plan.byNode.get(node) ?? [])
    .flatMap(({ placement }) => homesOf(placement))
    .filter(({ head }) => head === node);
  const surveys = plan.surveys.get(node) ?? [];
  const names = new Set([...headed.flatMap(workerNodes), ...surveys.flatMap(({ peers }) => peers)]);
  const peers = [...names].sort().flatMap((name) => {
    const link = links.get(name);
    return link?.peer.role === "agent" ? [{ node: name, membership: link.peer.membership, ...link.endpoints }] : [];
  });
  return { shares, peers, survey: surveys.length > 0 };
}
