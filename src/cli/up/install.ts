import { customResourceDefinitions } from "../../api/crds.ts";
import { GPU_NODES } from "../../api/gpu-node.ts";
import type { Kind } from "../../api/resource.ts";
import type { KubeClient } from "../../kube/client.ts";
import { PROGRAM_RULES } from "../../kube/rbac.ts";
import { BERTH_NAMESPACE } from "../options.ts";
import { userName } from "./control-plane.ts";

const RBAC = "rbac.authorization.k8s.io";
const CRDS: Kind<unknown> = {
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  plural: "customresourcedefinitions",
};
const NAMESPACES: Kind<unknown> = { apiVersion: "v1", kind: "Namespace", plural: "namespaces" };
const ROLES: Kind<unknown> = { apiVersion: `${RBAC}/v1`, kind: "ClusterRole", plural: "clusterroles" };
const BINDINGS: Kind<unknown> = { apiVersion: `${RBAC}/v1`, kind: "ClusterRoleBinding", plural: "clusterrolebindings" };

/** Applies Berth's resource definitions, namespace and roles. */
export async function installResources(kube: KubeClient): Promise<void> {
  const grant = async (program: keyof typeof PROGRAM_RULES): Promise<void> => {
    const name = userName(program);
    await kube.apply(ROLES, { metadata: { name }, rules: PROGRAM_RULES[program] });
    const roleRef = { apiGroup: RBAC, kind: ROLES.kind, name };
    await kube.apply(BINDINGS, { metadata: { name }, roleRef, subjects: [{ apiGroup: RBAC, kind: "User", name }] });
  };
  await Promise.all([
    ...customResourceDefinitions().map((crd) => kube.apply(CRDS, { ...crd })),
    kube.apply(NAMESPACES, { metadata: { name: BERTH_NAMESPACE } }),
    grant("operator"),
    grant("gateway"),
  ]);
}

/** Removes the nodes that an earlier run had and this one has not. */
export async function removeOtherNodes(kube: KubeClient, names: readonly string[]): Promise<void> {
  const { items } = await kube.list(GPU_NODES);
  const stale = items.filter(({ metadata }) => /^node-\d+$/.test(metadata.name) && !names.includes(metadata.name));
  await Promise.all(stale.map(({ metadata }) => kube.delete(GPU_NODES, metadata)));
}
