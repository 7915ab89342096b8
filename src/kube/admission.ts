import { GROUP, REQUESTED_BY } from "../api/resource.ts";
import type { Manifest } from "./kinds.ts";

// The API server enforces these itself, so they hold for kubectl as for the gateway, and while Berth is down.

const ADMISSION_GROUP = "admissionregistration.k8s.io";

const RECORDED = ["modelplacements", "gpunodes", "gputasks", "apikeys"];

const match = (operations: string[], resources: string[]): object => ({
  resourceRules: [{ apiGroups: [GROUP], apiVersions: ["*"], operations, resources }],
});

const requesterOf = (object: string): string => `${object}.metadata.?annotations[?'${REQUESTED_BY}'].orValue('')`;

/** The gateway writes for its callers, and names them itself. */
const notBy = (gatewayUser: string): object => ({
  name: "not-the-gateway",
  expression: `request.userInfo.username != '${gatewayUser}'`,
});

const validating = (name: string, spec: object): Manifest[] => {
  const common = { apiVersion: `${ADMISSION_GROUP}/v1`, metadata: { name } };
  return [
    { ...common, kind: "ValidatingAdmissionPolicy", spec: { failurePolicy: "Fail", ...spec } },
    { ...common, kind: "ValidatingAdmissionPolicyBinding", spec: { policyName: name, validationActions: ["Deny"] } },
  ];
};

export const validatingPolicies = (gatewayUser: string): Manifest[] => [
  ...validating("berth-node-wide-tasks", {
    matchConstraints: match(["CREATE"], ["gputasks"]),
    matchConditions: [
      {
        name: "node-wide",
        expression: "has(object.spec.node) && !has(object.spec.model) && object.spec.action != 'Benchmark'",
      },
    ],
    validations: [
      {
        expression: `authorizer.group('${GROUP}').resource('gpunodes').name(object.spec.node).check('update').allowed()`,
        messageExpression:
          "'a GpuTask with a node and no model acts on every namespace, so it needs the verb update on the GpuNode ' + object.spec.node",
        reason: "Forbidden",
      },
    ],
  }),
  ...validating("berth-honest-requester", {
    matchConstraints: match(["CREATE", "UPDATE"], RECORDED),
    matchConditions: [notBy(gatewayUser)],
    validations: [
      {
        expression: [
          `${requesterOf("object")} in ['', request.userInfo.username, oldObject == null ? '' : ${requesterOf("oldObject")}]`,
          // So that a backup can be restored. Such a user could write as anyone in any case.
          "authorizer.group('').resource('users').check('impersonate').allowed()",
        ].join(" || "),
        message: `the annotation ${REQUESTED_BY} may name only you; remove it`,
        reason: "Forbidden",
      },
    ],
  }),
];

/** Records who wrote a spec. Mutating policies are `v1beta1` from Kubernetes 1.34, and `v1` from 1.36. */
export function recordingPolicy(gatewayUser: string, version: string): Manifest[] {
  const name = "berth-record-requester";
  const common = { apiVersion: `${ADMISSION_GROUP}/${version}`, metadata: { name } };
  const isChange = "oldObject == null || object.spec != oldObject.spec";
  const requester = `${isChange} ? request.userInfo.username : ${requesterOf("oldObject")}`;
  const add = (path: string, value: string): string => `[JSONPatch{op: 'add', path: '${path}', value: ${value}}]`;
  const expression = [
    `variables.requester == '' ? [] : has(object.metadata.annotations)`,
    `? ${add(`/metadata/annotations/${REQUESTED_BY.replace("/", "~1")}`, "variables.requester")}`,
    `: ${add("/metadata/annotations", `{'${REQUESTED_BY}': variables.requester}`)}`,
  ].join(" ");
  const spec = {
    failurePolicy: "Fail",
    reinvocationPolicy: "Never",
    matchConstraints: match(["CREATE", "UPDATE"], RECORDED),
    matchConditions: [notBy(gatewayUser)],
    variables: [{ name: "requester", expression: `string(${requester})` }],
    mutations: [{ patchType: "JSONPatch", jsonPatch: { expression } }],
  };
  return [
    { ...common, kind: "MutatingAdmissionPolicy", spec },
    { ...common, kind: "MutatingAdmissionPolicyBinding", spec: { policyName: name } },
  ];
}
