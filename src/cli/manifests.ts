import { stringify } from "yaml";
import { customResourceDefinitions } from "../api/crds.ts";
import { recordingPolicy, validatingPolicies } from "../kube/admission.ts";
import { clusterRoles } from "../kube/rbac.ts";
import { serviceAccountUser } from "../kube/token-review.ts";

const HEADER = "# Generated from src/ by `npm run generate`. Do not edit.\n";
const TEMPLATES = "charts/berth/templates/generated";

/** No line is folded in a template, where a fold could fall inside `{{ }}`. */
const toYaml = (objects: readonly object[], lineWidth = 0): string =>
  objects.map((object) => stringify(object, { aliasDuplicateObjects: false, lineWidth, version: "1.1" })).join("---\n");

const when = (condition: string, yaml: string): string => `${HEADER}{{- if ${condition} }}\n${yaml}{{- end }}\n`;

/** By path. `berth up` applies the same objects. */
export function generatedManifests(): Record<string, string> {
  const crds = customResourceDefinitions();
  const gateway = serviceAccountUser("{{ .Release.Namespace }}", "berth-gateway");
  const mutatingVersion = "(include `berth.mutatingPolicyVersion` .)";
  // As templates, since Helm never upgrades a chart's crds/. Deleting one would delete every resource of its kind.
  const kept = crds.map((crd) => ({
    ...crd,
    metadata: { ...crd.metadata, annotations: { "helm.sh/resource-policy": "keep" } },
  }));
  return {
    ...Object.fromEntries(crds.map((crd) => [`crds/${crd.metadata.name}.yaml`, HEADER + toYaml([crd], 120)])),
    [`${TEMPLATES}/crds.yaml`]: when(".Values.crds.install", toYaml(kept)),
    [`${TEMPLATES}/roles.yaml`]: HEADER + toYaml(clusterRoles()),
    [`${TEMPLATES}/validating-policies.yaml`]: HEADER + toYaml(validatingPolicies(gateway)),
    [`${TEMPLATES}/recording-policy.yaml`]: when(
      mutatingVersion,
      toYaml(recordingPolicy(gateway, `{{ ${mutatingVersion} }}`)),
    ),
  };
}
