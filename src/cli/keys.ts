import { hash, randomBytes } from "node:crypto";
import { API_KEYS, KEY_PREFIX, userOfKey } from "../api/api-key.ts";
import { toTimestamp } from "../api/conditions.ts";
import { messageOf } from "../api/errors.ts";
import { GROUP, ownedBy } from "../api/resource.ts";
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
  /** Null if the caller may not list bindings. */
  roles: string[] | null;
  createdAt: string;
  expiresAt: string | null;
}

const KEY_LABEL = `${GROUP}/api-key`;

/** The key is stored nowhere. The role is bound with the caller's own rights, so it cannot exceed them. */
export async function createKey(
  kube: KubeClient,
  name: string,
  request: KeyRequest,
): Promise<{ key: string; user: string }> {
  const { role, namespace, allNamespaces, expires } = request;
  const key = KEY_PREFIX + randomBytes(32).toString("hex");
  const expiresAt = expires && toTimestamp(new Date(Date.now() + expires));
  const spec = { sha256: hash("sha256", key), namespace, expiresAt };
  const created = await kube.create(API_KEYS, { metadata: { name }, spec }).catch(ignoreStatus(409));
  if (!created) throw new Error(`There is already a key "${name}". Revoke it, or choose another name.`);
  const user = userOfKey(created);
  if (role === "none") return { key, user };

  const metadata = {
    name: user,
    namespace: allNamespaces ? undefined : namespace,
    labels: { [KEY_LABEL]: name },
    ownerReferences: ownedBy(API_KEYS, created),
  };
  const binding = roleBinding(metadata, role, user);
  await kube.create(kindOf(binding), binding, metadata.namespace).catch(async (error: unknown) => {
    await kube.delete(API_KEYS, { name });
    throw new Error(`The role could not be bound: ${messageOf(error)}. With --role none, someone else can bind one.`);
  });
  return { key, user };
}

export async function listKeys(kube: KubeClient): Promise<KeyListing[]> {
  const [{ items }, bindings] = await Promise.all([kube.list(API_KEYS), findBindings(kube)]);
  const describe = ({ roleRef, metadata }: Binding): string =>
    `${roleRef.name.replace(clusterRoleName(""), "")} in ${metadata.namespace ?? "all namespaces"}`;
  return items.map((key) => ({
    name: key.metadata.name,
    user: userOfKey(key),
    namespace: key.spec.namespace,
    roles:
      bindings?.filter(({ subjects }) => subjects?.some(({ name }) => name === userOfKey(key))).map(describe) ?? null,
    createdAt: key.metadata.creationTimestamp,
    expiresAt: key.spec.expiresAt ?? null,
  }));
}

export async function revokeKey(kube: KubeClient, name: string): Promise<void> {
  if (!(await kube.delete(API_KEYS, { name }))) throw new Error(`There is no key "${name}". See \`berth keys list\`.`);
  // Only tidying, for `berth up`, which has no garbage collector.
  for (const { metadata } of (await findBindings(kube, `${KEY_LABEL}=${name}`)) ?? [])
    await kube.delete(metadata.namespace ? ROLE_BINDINGS : CLUSTER_ROLE_BINDINGS, metadata).catch(ignoreStatus(403));
}

/** Undefined for a caller that may manage keys and not RBAC. */
function findBindings(kube: KubeClient, labelSelector?: string): Promise<Binding[] | undefined> {
  return Promise.all([ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS].map((kind) => kube.list(kind, { labelSelector }))).then(
    (pages) => pages.flatMap(({ items }) => items),
    ignoreStatus(403),
  );
}
