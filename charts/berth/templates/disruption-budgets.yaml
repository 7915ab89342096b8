{{- range $program := list "gateway" "operator" }}
{{- if gt (int (get $.Values $program).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" (list $ $program (print "berth-" $program)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" $program | nindent 6 }}
{{- end }}
{{- end }}
