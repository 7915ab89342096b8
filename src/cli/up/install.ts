import { customResourceDefinitions } from "../../api/crds.ts";
import { GPU_NODES } from "../../api/gpu-node.ts";
import { validatingPolicies } from "../../kube/admission.ts";
import type { KubeClient } from "../../kube/client.ts";
import { CLUSTER_ROLE_BINDINGS, kindOf, type Manifest } from "../../kube/kinds.ts";
import { clusterRoleName, clusterRoles, roleBinding, type RoleName } from "../../kube/rbac.ts";
import { authoritySecret } from "../../operator/authority.ts";
import type { Authority } from "../../rpc/certificates.ts";
import { BERTH_NAMESPACE } from "../options.ts";
import { userName, type User } from "./control-plane.ts";

/** Applies Berth's resource definitions, namespace, authority, roles and admission policies. */
export async function installResources(kube: KubeClient, authority: Authority): Promise<void> {
  const apply = (manifests: Manifest[]): Promise<unknown> =>
    Promise.all(manifests.map((manifest) => kube.apply(kindOf(manifest), manifest)));
  const grant = (role: RoleName, user: User, namespace?: string): Manifest =>
    roleBinding({ name: clusterRoleName(role), namespace }, role, userName(user));

  await removeEarlierBindings(kube);
  await apply([
    ...customResourceDefinitions().map((crd) => ({ ...crd })),
    { apiVersion: "v1", kind: "Namespace", metadata: { name: BERTH_NAMESPACE } },
    ...clusterRoles(),
    // Without the recording policy, under which the API server refuses writes for its first seconds.
    ...validatingPolicies(userName("gateway")),
  ]);
  await apply([
    { apiVersion: "v1", kind: "Secret", ...authoritySecret(BERTH_NAMESPACE, authority) },
    grant("system:gateway", "gateway"),
    grant("system:operator", "operator"),
    grant("system:token-reader", "operator"),
    grant("system:own-namespace", "operator", BERTH_NAMESPACE),
  ]);
}

/** State folders of Berth 0.1 bind the programs under these names, and `berth-operator` is now a role for people. */
async function removeEarlierBindings(kube: KubeClient): Promise<void> {
  for (const name of [userName("operator"), userName("gateway")]) {
    const binding = await kube.get(CLUSTER_ROLE_BINDINGS, { name });
    if (binding?.subjects?.every((subject) => subject.name === name))
      await kube.delete(CLUSTER_ROLE_BINDINGS, { name });
  }
}

/** Removes the nodes that an earlier run had and this one has not. */
export async function removeOtherNodes(kube: KubeClient, names: readonly string[]): Promise<void> {
  const { items } = await kube.list(GPU_NODES);
  const stale = items.filter(
    ({ metadata, spec }) => /^node-\d+$/.test(metadata.name) && !spec.membership && !names.includes(metadata.name),
  );
  await Promise.all(stale.map(({ metadata }) => kube.delete(GPU_NODES, metadata)));
}
