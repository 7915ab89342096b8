import { toTimestamp } from "../api/conditions.ts";
import { GPU_NODES } from "../api/gpu-node.ts";
import { AUTHORITY } from "../api/resource.ts";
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
  const membership = { namespace, name: MEMBERSHIP.nameFor(node) };
  const [existing, machine, earlier] = await Promise.all([
    kube.get(GPU_NODES, { name: node }),
    kube.get(NODES, { name: node }).catch(ignoreStatus(403)),
    kube.get(SECRETS, membership),
  ]);
  if (machine || (existing && !earlier && existing.spec.address === undefined))
    throw new Error(`${node} is the name of a node of the cluster. Choose another.`);

  const draft = { metadata: { name: node, labels: { "kubernetes.io/hostname": node } }, spec: { address } };
  const { metadata } = await kube.apply(GPU_NODES, draft);
  const secret = createSecret();
  await kube.delete(SECRETS, membership);
  const owner = { apiVersion: GPU_NODES.apiVersion, kind: GPU_NODES.kind, name: node, uid: metadata.uid };
  await kube.create(
    SECRETS,
    {
      metadata: { ...membership, ownerReferences: [owner] },
      type: MEMBERSHIP.type,
      stringData: { invitation: hashSecret(secret), expiresAt: toTimestamp(new Date(Date.now() + expires)) },
    },
    namespace,
  );
  return encodeInvitation({ node, address, ca, secret });
}
