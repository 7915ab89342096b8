export const GROUP = "gpuberth.dev";
export const VERSION = "v1alpha1";
export const API_VERSION = `${GROUP}/${VERSION}`;
export const REQUESTED_BY = `${GROUP}/requested-by`;

/** In Berth's namespace: the Secret with the certificate authority, and the ConfigMap with its public half. */
export const AUTHORITY = "berth-authority";

export interface ObjectMeta {
  name: string;
  namespace?: string;
  uid: string;
  generation: number;
  resourceVersion: string;
  creationTimestamp: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

export interface KubeObject {
  metadata: ObjectMeta;
}

/** Where the API server keeps objects of type T. */
export interface Kind<T> {
  apiVersion: string;
  kind: string;
  plural: string;
  /** Carries T for the compiler, and is never set. */
  object?: T;
}

export interface ObjectRef {
  name: string;
  namespace?: string;
}

/** `namespace/name`, or the bare name of a cluster-scoped object. */
export const keyOf = ({ name, namespace }: ObjectRef): string => (namespace ? `${namespace}/${name}` : name);

/** For `metadata.ownerReferences`: the garbage collector deletes the object with this owner. */
export const ownedBy = ({ apiVersion, kind }: Kind<unknown>, { metadata: { name, uid } }: KubeObject): object[] => [
  { apiVersion, kind, name, uid },
];

export const namespaceOf = (object: KubeObject): string => object.metadata.namespace ?? "";

/** Sorts the older object first. Timestamps have whole seconds, so the key settles ties. */
export const seniorityOf = ({ metadata }: KubeObject): string => `${metadata.creationTimestamp} ${keyOf(metadata)}`;
