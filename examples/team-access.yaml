# An application that may ask the models of its own namespace, and do nothing else.
# Its API key comes from: kubectl create token app --namespace team --audience berth --duration 720h
apiVersion: v1
kind: Namespace
metadata: { name: team }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: app, namespace: team }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: use-models, namespace: team }
rules:
  - apiGroups: [gpuberth.dev]
    resources: [modelplacements]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: app-uses-models, namespace: team }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: use-models }
subjects:
  - { kind: ServiceAccount, name: app, namespace: team }
