import type { Kind, ObjectMeta } from "../api/resource.ts";

// Kubernetes' own kinds, with the fields that Berth reads.

export interface Secret {
  metadata: ObjectMeta;
  type: string;
  data?: Record<string, string>;
}

export interface ContainerStatus {
  state?: { waiting?: { reason?: string; message?: string }; terminated?: { exitCode: number; message?: string } };
  lastState?: { terminated?: { message?: string } };
}

export interface Pod {
  metadata: ObjectMeta;
  spec: { nodeName?: string };
  status?: { initContainerStatuses?: ContainerStatus[]; containerStatuses?: ContainerStatus[] };
}

export interface KubeEvent {
  metadata: ObjectMeta;
  involvedObject: { uid?: string };
  message?: string;
  lastTimestamp?: string | null;
}

export interface Binding {
  metadata: ObjectMeta;
  roleRef: { name: string };
  subjects?: { name: string }[];
}

export interface UserInfo {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

export const RBAC_GROUP = "rbac.authorization.k8s.io";

const kind = <T>(apiVersion: string, name: string, plural = `${name.toLowerCase()}s`): Kind<T> => ({
  apiVersion,
  kind: name,
  plural,
});

export const SECRETS = kind<Secret>("v1", "Secret");
export const CONFIG_MAPS = kind<{ data?: Record<string, string> }>("v1", "ConfigMap");
export const NODES = kind<{ metadata: ObjectMeta }>("v1", "Node");
export const PODS = kind<Pod>("v1", "Pod");
export const EVENTS = kind<KubeEvent>("v1", "Event");
export const ROLE_BINDINGS = kind<Binding>(`${RBAC_GROUP}/v1`, "RoleBinding");
export const CLUSTER_ROLE_BINDINGS = kind<Binding>(`${RBAC_GROUP}/v1`, "ClusterRoleBinding");

export const secretText = (secret: Secret | undefined, key: string): string =>
  Buffer.from(secret?.data?.[key] ?? "", "base64").toString();

/** A whole object, as a file for `kubectl apply` has it. */
export interface Manifest {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string; annotations?: Record<string, string> };
  [field: string]: unknown;
}

export const kindOf = ({ apiVersion, kind: name }: Manifest): Kind<unknown> =>
  kind(apiVersion, name, `${name.toLowerCase().replace(/y$/, "ie")}s`);
