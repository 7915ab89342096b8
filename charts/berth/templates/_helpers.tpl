{{/* Names are fixed: Berth watches every namespace, so a cluster has one release, and Helm refuses a second. */}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "berth.labels" -}}
{{- $root := index . 0 -}}
{{ include "berth.selector" (index . 1) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Takes (list $ COMPONENT NAME). */}}
{{- define "berth.metadata" -}}
name: {{ index . 2 }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.image" -}}
{{- /* YAML makes a tag of digits a number, which would print with an exponent. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ printf "%s:%s" .Values.image.repository (ternary $tag (int64 $tag | toString) (kindIs "string" $tag)) | quote }}
{{- end }}

{{- define "berth.mutatingPolicyVersion" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
v1beta1
{{- end -}}
{{- end }}

{{/* Every pool by name, with all of its settings, as YAML. */}}
{{- define "berth.pools" -}}
{{- $pools := dict -}}
{{- range $name, $own := .Values.agent.pools | default (dict "default" dict) -}}
  {{- $pool := omit $.Values.agent "pools" -}}
  {{- range $setting, $value := $own }}{{ $_ := set $pool $setting $value }}{{ end -}}
  {{- $_ := set $pools $name $pool -}}
{{- end -}}
{{ toYaml $pools }}
{{- end }}

{{- define "berth.placesFolders" -}}
{{- range include "berth.pools" . | fromYaml }}{{ range .modelFolders }}{{ if .autoPlace }}yes{{ end }}{{ end }}{{ end -}}
{{- end }}

{{/* What every pod's spec has. Takes (list $ SETTINGS USER).
No program shares the agent's user: with hostPID, an engine could read its tokens through /proc. */}}
{{- define "berth.podSpec" -}}
{{- $settings := index . 1 -}}
{{- $user := index . 2 | int -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  seccompProfile: { type: RuntimeDefault }
  {{- with $settings.supplementalGroups }}
  supplementalGroups: {{ toJson . }}
  {{- end }}
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- with get $settings $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "berth.probes" -}}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: { path: /healthz, port: metrics }
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: { path: /healthz, port: metrics }
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: metrics }
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{- define "berth.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "berth.selector" . | nindent 8 }}
{{- end }}

{{/* What a pod enrols with: the authority's certificate, and a token that only the operator takes. */}}
{{- define "berth.enrolmentVolume" -}}
name: enrolment
projected:
  sources:
    - configMap: { name: berth-authority }
    - serviceAccountToken: { path: token, audience: berth-enrolment, expirationSeconds: 3600 }
{{- end }}
