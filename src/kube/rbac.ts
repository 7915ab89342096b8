import { AUTHORITY, GROUP } from "../api/resource.ts";

import { RBAC_GROUP, type Manifest } from "./kinds.ts";

interface PolicyRule {
  apiGroups: string[];
  resources: string[];
  resourceNames?: string[];
  verbs: string[];
}

const READ = ["get", "list", "watch"];
const WRITE = ["create", "update", "patch", "delete", "deletecollection"];

const allow = (group: string, resources: string[], verbs: string[], resourceNames?: string[]): PolicyRule => ({
  apiGroups: [group],
  resources,
  ...(resourceNames && { resourceNames }),
  verbs,
});

const viewer = [allow(GROUP, ["modelplacements", "gpunodes", "gputasks"], READ)];
const user = [...viewer, allow(GROUP, ["modelplacements"], ["use"])];
const operator = [...user, allow(GROUP, ["modelplacements", "gputasks"], WRITE)];
const admin = [...operator, allow(GROUP, ["gpunodes", "apikeys"], WRITE), allow(GROUP, ["apikeys"], READ)];

/** The roles for people and their applications. Each has all of the one before. */
export const CALLER_ROLES = { viewer, user, operator, admin };

/** All that Berth's own programs may do. Agents have no Kubernetes rights. */
const PROGRAM_ROLES = {
  "system:gateway": [
    allow(GROUP, ["modelplacements"], [...READ, "create", "patch", "delete"]),
    // It never updates one, but a task for a whole node needs that verb. It demands the same of its caller.
    allow(GROUP, ["gpunodes"], [...READ, "patch", "update"]),
    allow(GROUP, ["gputasks"], [...READ, "create", "delete"]),
    allow(GROUP, ["apikeys"], ["list", "watch"]),
    allow("", ["events"], ["create"]),
    allow("authentication.k8s.io", ["tokenreviews"], ["create"]),
    allow("authorization.k8s.io", ["subjectaccessreviews"], ["create"]),
  ],
  "system:operator": [
    allow(GROUP, ["modelplacements"], READ),
    allow(GROUP, ["gpunodes"], [...READ, "create", "delete"]),
    allow(GROUP, ["gputasks"], [...READ, "delete"]),
    allow(GROUP, ["modelplacements/status", "gpunodes/status", "gputasks/status"], ["patch"]),
    allow("", ["nodes"], ["list", "watch"]),
    allow("authentication.k8s.io", ["tokenreviews"], ["create"]),
  ],
  // The rest are the operator's too, and are bound only in the namespaces that need them.
  "system:own-namespace": [
    allow("", ["secrets"], ["get", "create", "patch"]),
    allow("", ["configmaps"], ["create", "patch"], [AUTHORITY]),
    allow("", ["pods", "events"], ["list", "watch"]),
    allow("coordination.k8s.io", ["leases"], ["get", "create", "patch"]),
  ],
  "system:token-reader": [allow("", ["secrets"], ["get"])],
  "system:folder-placer": [allow(GROUP, ["modelplacements"], ["create", "delete"])],
};

export type CallerRole = keyof typeof CALLER_ROLES;
export type RoleName = CallerRole | keyof typeof PROGRAM_ROLES;

export const clusterRoleName = (role: string): string => `berth-${role.replace(":", "-")}`;

export const clusterRoles = (): Manifest[] =>
  Object.entries({ ...CALLER_ROLES, ...PROGRAM_ROLES }).map(([role, rules]) => ({
    apiVersion: `${RBAC_GROUP}/v1`,
    kind: "ClusterRole",
    metadata: { name: clusterRoleName(role) },
    rules,
  }));

/** Gives a user a role, in one namespace or else in all. */
export const roleBinding = (metadata: Manifest["metadata"], role: RoleName, userName: string): Manifest => ({
  apiVersion: `${RBAC_GROUP}/v1`,
  kind: metadata.namespace ? "RoleBinding" : "ClusterRoleBinding",
  metadata,
  roleRef: { apiGroup: RBAC_GROUP, kind: "ClusterRole", name: clusterRoleName(role) },
  subjects: [{ apiGroup: RBAC_GROUP, kind: "User", name: userName }],
});
