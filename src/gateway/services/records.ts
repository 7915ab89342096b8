import { REQUESTED_BY, type Kind, type KubeObject } from "../../api/resource.ts";
import { toTimestamp } from "../../api/conditions.ts";
import type { KubeClient } from "../../kube/client.ts";
import { EVENTS } from "../../kube/kinds.ts";
import type { Caller } from "../auth/authenticator.ts";

// The API server sees only the gateway, so the gateway says who asked.

export const requestedBy = ({ user }: Caller): Record<string, string> => ({ [REQUESTED_BY]: user.username });

/** A deleted object can carry no annotation, so an Event comes first. Returns whether there was anything to delete. */
export async function deleteFor(
  caller: Caller,
  kube: KubeClient,
  kind: Kind<unknown>,
  { metadata: { namespace, name, uid } }: KubeObject,
): Promise<boolean> {
  const event = {
    metadata: { generateName: "berth-", annotations: requestedBy(caller) },
    involvedObject: { apiVersion: kind.apiVersion, kind: kind.kind, namespace, name, uid },
    type: "Normal",
    reason: "DeletionRequested",
    message: `${caller.user.username} asked the gateway to delete it.`,
    source: { component: "berth-gateway" },
    lastTimestamp: toTimestamp(new Date()),
  };
  await kube.create(EVENTS, event, namespace);
  return kube.delete(kind, { namespace, name });
}
