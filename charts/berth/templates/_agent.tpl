{{/* Takes (list NAME POOL). */}}
{{- define "berth.checkPool" -}}
{{- $name := index . 0 -}}
{{- $pool := index . 1 -}}
{{- if and $pool.requireEngineImage (not $pool.engineImage) -}}
  {{- fail (printf "Set agent.pools.%s.engineImage to an image with llama.cpp for its GPUs. For NVIDIA, upstream publishes ggml-org/llama.cpp:server-cuda in GitHub's container registry." $name) -}}
{{- end -}}
{{/* Kubernetes would create no pod, and so no GpuNode could say why. Without a cluster, every lookup is empty. */}}
{{- if and $pool.runtimeClassName (lookup "v1" "Namespace" "" "kube-system") -}}
  {{- if not (lookup "node.k8s.io/v1" "RuntimeClass" "" $pool.runtimeClassName) -}}
    {{- fail (printf "The cluster has no RuntimeClass %q, which the pool %s names. For NVIDIA, install its GPU Operator first; or, where its runtime is the default one or it uses its NRI plugin (see docs/installing.md), set agent.pools.%s.runtimeClassName to \"\"." $pool.runtimeClassName $name $name) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* The agent's variables, as a YAML list. The pool's own win. Takes POOL. */}}
{{- define "berth.agentEnv" -}}
{{/* Drivers keep their compiled kernels under HOME. */}}
{{- $standard := dict "HOME" "/var/lib/berth" -}}
{{- if has .gpu (list "nvidia" "auto") -}}
  {{- $_ := set $standard "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" -}}
  {{/* With a limit or a claim, Kubernetes says which cards the pod has. */}}
  {{- $resources := .resources | default dict -}}
  {{- $isAllotted := not (empty $resources.claims) -}}
  {{- range $resource, $_ := $resources.limits }}{{ if hasPrefix "nvidia.com/" $resource }}{{ $isAllotted = true }}{{ end }}{{ end -}}
  {{- if not $isAllotted -}}
    {{- $_ := set $standard "NVIDIA_VISIBLE_DEVICES" "all" -}}
  {{- end -}}
{{- end -}}
{{- range .env }}{{ $_ := unset $standard .name }}{{ end -}}
{{- $env := list -}}
{{- range $name, $value := $standard }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end -}}
{{ concat $env (.env | default list) | toYaml }}
{{- end }}
