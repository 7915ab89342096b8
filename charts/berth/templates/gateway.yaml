{{- $gateway := .Values.gateway -}}
{{- $ingress := .Values.ingress -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list $ "gateway" "berth-gateway") | nindent 2 }}
spec:
  replicas: {{ $gateway.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "berth.selector" "gateway" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" (list $ "gateway") | nindent 8 }}
      annotations: {{ toJson $gateway.podAnnotations }}
    spec:
      serviceAccountName: berth-gateway
      terminationGracePeriodSeconds: {{ add $gateway.shutdownGraceSeconds 10 }}
      {{- include "berth.podSpec" (list $ $gateway 48422) | nindent 6 }}
      {{- include "berth.spread" "gateway" | nindent 6 }}
      containers:
        - name: gateway
          image: {{ include "berth.image" $ }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - gateway
            - {{ print "--host=" .Values.listenAddress | quote }}
            - --metrics-port=8422
            - --namespace={{ .Release.Namespace }}
            - --authority=berth-operator.{{ .Release.Namespace }}.svc:8426
            - --log-level={{ .Values.logLevel }}
            - --max-connections={{ int $gateway.maxConnections }}
            - --max-body-memory={{ $gateway.maxBodyMemory }}
            - --keep-alive={{ $gateway.keepAlive }}
            - --shutdown-grace={{ $gateway.shutdownGraceSeconds }}s
            {{- range .Values.sharedNamespaces }}
            - --shared-namespace={{ . }}
            {{- end }}
            {{- range $gateway.allowedOrigins }}
            - {{ print "--allow-origin=" . | quote }}
            {{- end }}
            {{- if $ingress.enabled }}
            - --allow-origin=https://{{ $ingress.host }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8420 }
            - { name: metrics, containerPort: 8422 }
          lifecycle:
            # It goes on listening until every node has taken it out of the Service.
            preStop: { sleep: { seconds: 5 } }
          volumeMounts:
            - { name: enrolment, mountPath: /var/run/berth, readOnly: true }
          resources: {{ toJson $gateway.resources }}
          {{- include "berth.probes" $ | nindent 10 }}
          {{- include "berth.confined" $ | nindent 10 }}
      volumes:
        - {{- include "berth.enrolmentVolume" $ | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list $ "gateway" "berth") | nindent 2 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  selector:
    {{- include "berth.selector" "gateway" | nindent 4 }}
  ports:
    - name: http
      port: {{ $gateway.service.port }}
      targetPort: http
      {{- if and $gateway.service.nodePort (ne $gateway.service.type "ClusterIP") }}
      nodePort: {{ $gateway.service.nodePort }}
      {{- end }}
