{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.metricsFrom) }}
{{- fail "The NetworkPolicies would shut Prometheus out. Name its pods or its namespace in networkPolicy.metricsFrom." }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list $ "metrics" "berth-metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: berth }
  ports:
    - { name: metrics, port: 8422, targetPort: metrics }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict .Values.serviceMonitor.labels (include "berth.labels" (list $ "metrics") | fromYaml) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" "metrics" | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
