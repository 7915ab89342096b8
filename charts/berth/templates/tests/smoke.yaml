apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list $ "test" "berth-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-test
  labels:
    {{- include "berth.labels" (list $ "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-viewer }
subjects:
  - { kind: ServiceAccount, name: berth-test, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "berth.metadata" (list $ "test" "berth-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  serviceAccountName: berth-test
  restartPolicy: Never
  {{- include "berth.podSpec" (list $ .Values.gateway 48422) | nindent 2 }}
  containers:
    - name: smoke
      image: {{ include "berth.image" $ }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      workingDir: /opt/berth
      command: [node, --input-type=module, --eval, {{ .Files.Get "files/smoke.mjs" | quote }}]
      env:
        - { name: BERTH_URL, value: "http://berth.{{ .Release.Namespace }}.svc:{{ .Values.gateway.service.port }}" }
      {{- include "berth.confined" $ | nindent 6 }}
