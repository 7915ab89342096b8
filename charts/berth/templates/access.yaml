{{- range list "operator" "gateway" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list $ . (print "berth-" .)) | nindent 2 }}
{{- end }}

{{- /* Each is a program, one of the roles berth-system-*, and a namespace or "" for all. The agent has none. */}}
{{- $grants := list (list "gateway" "gateway" "") (list "operator" "operator" "") }}
{{- $grants = append $grants (list "operator" "own-namespace" .Release.Namespace) }}
{{- range uniq .Values.tokenNamespaces }}
{{- $grants = append $grants (list "operator" "token-reader" .) }}
{{- end }}
{{- if include "berth.placesFolders" $ }}
{{- $grants = append $grants (list "operator" "folder-placer" .Values.autoPlaceNamespace) }}
{{- end }}
{{- range $grants }}
{{- $program := index . 0 }}
{{- $role := print "berth-system-" (index . 1) }}
{{- $namespace := index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "berth.labels" (list $ $program) | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: berth-{{ $program }}, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
