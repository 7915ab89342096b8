# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-node-wide-tasks
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups:
          - gpuberth.dev
        apiVersions:
          - "*"
        operations:
          - CREATE
        resources:
          - gputasks
  matchConditions:
    - name: node-wide
      expression: has(object.spec.node) && !has(object.spec.model) && object.spec.action != 'Benchmark'
  validations:
    - expression: authorizer.group('gpuberth.dev').resource('gpunodes').name(object.spec.node).check('update').allowed()
      messageExpression: "'a GpuTask with a node and no model acts on every namespace, so it needs the verb update on the GpuNode ' + object.spec.node"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-node-wide-tasks
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-node-wide-tasks
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-honest-requester
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups:
          - gpuberth.dev
        apiVersions:
          - "*"
        operations:
          - CREATE
          - UPDATE
        resources:
          - modelplacements
          - gpunodes
          - gputasks
          - apikeys
  matchConditions:
    - name: not-the-gateway
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-gateway'
  validations:
    - expression: "object.metadata.?annotations[?'gpuberth.dev/requested-by'].orValue('') in ['', request.userInfo.username, oldObject == null ? '' : oldObject.metadata.?annotations[?'gpuberth.dev/requested-by'].orValue('')] || authorizer.group('').resource('users').check('impersonate').allowed()"
      message: the annotation gpuberth.dev/requested-by may name only you; remove it
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-honest-requester
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-honest-requester
  validationActions:
    - Deny
