{{- $operator := .Values.operator -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list $ "operator" "berth-operator") | nindent 2 }}
spec:
  replicas: {{ $operator.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "berth.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" (list $ "operator") | nindent 8 }}
      annotations: {{ toJson $operator.podAnnotations }}
    spec:
      serviceAccountName: berth-operator
      {{- include "berth.podSpec" (list $ $operator 48421) | nindent 6 }}
      {{- include "berth.spread" "operator" | nindent 6 }}
      containers:
        - name: operator
          image: {{ include "berth.image" $ }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - {{ print "--host=" .Values.listenAddress | quote }}
            - --namespace={{ .Release.Namespace }}
            - --identity=$(POD_NAME)
            - --log-level={{ .Values.logLevel }}
            - --certificate-lifetime={{ $operator.certificateLifetime }}
            {{- if include "berth.placesFolders" $ }}
            - --auto-place-namespace={{ .Values.autoPlaceNamespace }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: control, containerPort: 8421 }
            - { name: metrics, containerPort: 8422 }
            - { name: enrolment, containerPort: 8426 }
          resources: {{ toJson $operator.resources }}
          {{- include "berth.probes" $ | nindent 10 }}
          {{- include "berth.confined" $ | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list $ "operator" "berth-operator") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" "operator" | nindent 4 }}
  ports:
    - { name: control, port: 8421, targetPort: control }
    - { name: enrolment, port: 8426, targetPort: enrolment }
