# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-viewer
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gpunodes
      - gputasks
    verbs:
      - get
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-user
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gpunodes
      - gputasks
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-operator
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gpunodes
      - gputasks
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - use
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gputasks
    verbs:
      - create
      - update
      - patch
      - delete
      - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-admin
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gpunodes
      - gputasks
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - use
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
      - gputasks
    verbs:
      - create
      - update
      - patch
      - delete
      - deletecollection
  - apiGroups:
      - gpuberth.dev
    resources:
      - gpunodes
      - apikeys
    verbs:
      - create
      - update
      - patch
      - delete
      - deletecollection
  - apiGroups:
      - gpuberth.dev
    resources:
      - apikeys
    verbs:
      - get
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-system-gateway
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - get
      - list
      - watch
      - create
      - patch
      - delete
  - apiGroups:
      - gpuberth.dev
    resources:
      - gpunodes
    verbs:
      - get
      - list
      - watch
      - patch
      - update
  - apiGroups:
      - gpuberth.dev
    resources:
      - gputasks
    verbs:
      - get
      - list
      - watch
      - create
      - delete
  - apiGroups:
      - gpuberth.dev
    resources:
      - apikeys
    verbs:
      - list
      - watch
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
  - apiGroups:
      - authentication.k8s.io
    resources:
      - tokenreviews
    verbs:
      - create
  - apiGroups:
      - authorization.k8s.io
    resources:
      - subjectaccessreviews
    verbs:
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-system-operator
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - gpuberth.dev
    resources:
      - gpunodes
    verbs:
      - get
      - list
      - watch
      - create
      - delete
  - apiGroups:
      - gpuberth.dev
    resources:
      - gputasks
    verbs:
      - get
      - list
      - watch
      - delete
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements/status
      - gpunodes/status
      - gputasks/status
    verbs:
      - patch
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - list
      - watch
  - apiGroups:
      - authentication.k8s.io
    resources:
      - tokenreviews
    verbs:
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-system-own-namespace
rules:
  - apiGroups:
      - ""
    resources:
      - secrets
    verbs:
      - get
      - create
      - patch
  - apiGroups:
      - ""
    resources:
      - configmaps
    resourceNames:
      - berth-authority
    verbs:
      - create
      - patch
  - apiGroups:
      - ""
    resources:
      - pods
      - events
    verbs:
      - list
      - watch
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
      - create
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-system-token-reader
rules:
  - apiGroups:
      - ""
    resources:
      - secrets
    verbs:
      - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-system-folder-placer
rules:
  - apiGroups:
      - gpuberth.dev
    resources:
      - modelplacements
    verbs:
      - create
      - delete
