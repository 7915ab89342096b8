import { randomBytes } from "node:crypto";
import { toTimestamp } from "../api/conditions.ts";
import { GPU_NODES } from "../api/gpu-node.ts";
import { AUTHORITY, ownedBy } from "../api/resource.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { CONFIG_MAPS, NODES, SECRETS } from "../kube/kinds.ts";
import { CREDENTIAL_FILES } from "../rpc/identity.ts";
import { createSecret, encodeInvitation, hashSecret, MEMBERSHIP } from "../rpc/invitation.ts";

interface Terms {
  address: string;
  /** In milliseconds. */
  expires: number;
  namespace: string;
}

/** Makes the guest's GpuNode and a one-time invitation. Inviting it again ends its earlier membership. */
export async function invite(kube: KubeClient, node: string, { address, expires, namespace }: Terms): Promise<string> {
  const ca = (await kube.get(CONFIG_MAPS, { namespace, name: AUTHORITY }))?.data?.[CREDENTIAL_FILES.ca];
  if (!ca) throw new Error(`No Berth operator has run in the namespace ${namespace}. Name Berth's with --namespace.`);
  const [existing, machine] = await Promise.all([
    kube.get(GPU_NODES, { name: node }),
    kube.get(NODES, { name: node }).catch(ignoreStatus(403)),
  ]);
  if (machine || (existing && existing.spec.address === undefined))
    throw new Error(`${node} is the name of a node of the cluster. Choose another.`);

  const [id, secret] = [randomBytes(8).toString("hex"), createSecret()];
  const ref = { namespace, name: MEMBERSHIP.nameFor(node) };
  // First, so that a caller without the right to write Secrets changes nothing.
  await kube.delete(SECRETS, ref);
  const draft = {
    metadata: { name: node, labels: { "kubernetes.io/hostname": node } },
    spec: { address, membership: id },
  };
  const ownerReferences = ownedBy(GPU_NODES, await kube.apply(GPU_NODES, draft));
  const stringData = { id, invitation: hashSecret(secret), expiresAt: toTimestamp(new Date(Date.now() + expires)) };
  await kube.create(SECRETS, { metadata: { ...ref, ownerReferences }, type: MEMBERSHIP.type, stringData }, namespace);
  return encodeInvitation({ node, address, ca, secret });
}
