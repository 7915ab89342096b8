import { GROUP } from "../api/resource.ts";

export interface PolicyRule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
}

const READ = ["get", "list", "watch"];

/** All that the operator and the gateway may do. Agents have no Kubernetes rights. */
export const PROGRAM_RULES: Record<"operator" | "gateway", PolicyRule[]> = {
  operator: [
    { apiGroups: [GROUP], resources: ["modelplacements"], verbs: READ },
    { apiGroups: [GROUP], resources: ["gpunodes"], verbs: [...READ, "create"] },
    { apiGroups: [GROUP], resources: ["gputasks"], verbs: [...READ, "delete"] },
    {
      apiGroups: [GROUP],
      resources: ["modelplacements/status", "gpunodes/status", "gputasks/status"],
      verbs: ["patch"],
    },
    { apiGroups: [""], resources: ["secrets"], verbs: ["get"] },
    { apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get", "create", "patch"] },
  ],
  gateway: [
    { apiGroups: [GROUP], resources: ["modelplacements"], verbs: [...READ, "create", "patch", "delete"] },
    { apiGroups: [GROUP], resources: ["gpunodes"], verbs: [...READ, "patch"] },
    { apiGroups: [GROUP], resources: ["gputasks"], verbs: [...READ, "create", "delete"] },
    { apiGroups: ["authentication.k8s.io"], resources: ["tokenreviews"], verbs: ["create"] },
    { apiGroups: ["authorization.k8s.io"], resources: ["subjectaccessreviews"], verbs: ["create"] },
  ],
};
