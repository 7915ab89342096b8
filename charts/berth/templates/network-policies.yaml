{{- if .Values.networkPolicy.enabled }}
{{- $ownPods := dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "berth")) }}

{{- /* A rule with no peers lets anyone in. The ports that have none here take only Berth's certificates or a token. */}}
{{- $operatorFrom := list $ownPods }}
{{- range include "berth.pools" $ | fromYaml }}
{{- if .hostNetwork }}{{ $operatorFrom = list }}{{ end }}
{{- end }}
{{- $gatewayFrom := .Values.networkPolicy.gatewayFrom }}
{{- if $gatewayFrom }}{{ $gatewayFrom = append $gatewayFrom $ownPods }}{{ end }}
{{- $rules := dict "operator" (list (list "control" "enrolment") $operatorFrom) "gateway" (list (list "http") $gatewayFrom) }}
{{- /* Traffic to a host port often arrives from the sender's node, and not from its pod. */}}
{{- $_ := set $rules "agent" (list (list "control" "inference") list) }}

{{- range $program, $rule := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" (list $ $program (print "berth-" $program)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" $program | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range index $rule 0 }}
        - port: {{ . }}
        {{- end }}
      {{- with index $rule 1 }}
      from: {{ toJson . }}
      {{- end }}
    {{- with $.Values.networkPolicy.metricsFrom }}
    - ports:
        - port: metrics
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
