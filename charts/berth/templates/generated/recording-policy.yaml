# Generated from src/ by `npm run generate`. Do not edit.
{{- if (include `berth.mutatingPolicyVersion` .) }}
apiVersion: admissionregistration.k8s.io/{{ (include `berth.mutatingPolicyVersion` .) }}
metadata:
  name: berth-record-requester
kind: MutatingAdmissionPolicy
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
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
  variables:
    - name: requester
      expression: "string(oldObject == null || object.spec != oldObject.spec ? request.userInfo.username : oldObject.metadata.?annotations[?'gpuberth.dev/requested-by'].orValue(''))"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "variables.requester == '' ? [] : has(object.metadata.annotations) ? [JSONPatch{op: 'add', path: '/metadata/annotations/gpuberth.dev~1requested-by', value: variables.requester}] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'gpuberth.dev/requested-by': variables.requester}}]"
---
apiVersion: admissionregistration.k8s.io/{{ (include `berth.mutatingPolicyVersion` .) }}
metadata:
  name: berth-record-requester
kind: MutatingAdmissionPolicyBinding
spec:
  policyName: berth-record-requester
{{- end }}
