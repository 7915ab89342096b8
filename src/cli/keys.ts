import { hash, randomBytes } from "node:crypto";
import { API_KEYS, KEY_PREFIX, userOfKey } from "../api/api-key.ts";
import { toTimestamp } from "../api/conditions.ts";
import { GROUP } from "../api/resource.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { CLUSTER_ROLE_BINDINGS, kindOf, ROLE_BINDINGS, type Binding } from "../kube/kinds.ts";
import { clusterRoleName, roleBinding, type CallerRole } from "../kube/rbac.ts";

export interface KeyRequest {
  role: CallerRole | "none";
  namespace: string;
  allNamespaces?: boolean;
  /** In milliseconds. */
  expires?: number;
}

export interface KeyListing {
  name: string;
  user: string;
  namespace: string;
  /** Those that `create` bound. Null if the caller may not list bindings. */
  roles: string[] | null;
  createdAt: string;
  expiresAt: string | null;
}

const KEY_LABEL = `${GROUP}/api-key`;

/** Returns the key, which is stored nowhere. The role is bound with the caller's own rights, so it cannot exceed them. */
export async function createKey(kube: KubeClient, name: string, request: KeyRequest): Promise<string> {
  const { role, namespace, allNamespaces, expires } = request;
  const key = KEY_PREFIX + randomBytes(32).toString("hex");
  const expiresAt = expires && toTimestamp(new Date(Date.now() + expires));
  const spec = { sha256: hash("sha256", key), namespace, expiresAt };
  const created = await kube.create(API_KEYS, { metadata: { name }, spec }).catch(ignoreStatus(409));
  if (!created) throw new Error(`There is already a key "${name}". Revoke it, or choose another name.`);
  try {
    // A key of this name that was deleted by hand may have left its role behind.
    await removeBindings(kube, name);
    if (role === "none") return key;
    const metadata = {
      name: `berth-key-${name}`,
      namespace: allNamespaces ? undefined : namespace,
      labels: { [KEY_LABEL]: name },
    };
    const binding = roleBinding(metadata, role, userOfKey(name));
    await kube.create(kindOf(binding), binding, metadata.namespace);
    return key;
  } catch (error) {
    await kube.delete(API_KEYS, { name });
    throw error;
  }
}

export async function listKeys(kube: KubeClient): Promise<KeyListing[]> {
  const [{ items }, bindings] = await Promise.all([kube.list(API_KEYS), findBindings(kube, KEY_LABEL)]);
  const describe = ({ roleRef, metadata }: Binding): string =>
    `${roleRef.name.replace(clusterRoleName(""), "")} in ${metadata.namespace ?? "all namespaces"}`;
  return items.map(({ metadata: { name, creationTimestamp }, spec }) => ({
    name,
    user: userOfKey(name),
    namespace: spec.namespace,
    roles: bindings?.filter(({ metadata }) => metadata.labels?.[KEY_LABEL] === name).map(describe) ?? null,
    createdAt: creationTimestamp,
    expiresAt: spec.expiresAt ?? null,
  }));
}

export async function revokeKey(kube: KubeClient, name: string): Promise<void> {
  if (!(await kube.delete(API_KEYS, { name }))) throw new Error(`There is no key "${name}". See \`berth keys list\`.`);
  await removeBindings(kube, name);
}

async function removeBindings(kube: KubeClient, name: string): Promise<void> {
  for (const { metadata } of (await findBindings(kube, `${KEY_LABEL}=${name}`)) ?? [])
    await kube.delete(metadata.namespace ? ROLE_BINDINGS : CLUSTER_ROLE_BINDINGS, metadata);
}

/** Undefined for a caller that may manage keys and not RBAC. */
function findBindings(kube: KubeClient, labelSelector: string): Promise<Binding[] | undefined> {
  return Promise.all([ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS].map((kind) => kube.list(kind, { labelSelector }))).then(
    (pages) => pages.flatMap(({ items }) => items),
    ignoreStatus(403),
  );
}
