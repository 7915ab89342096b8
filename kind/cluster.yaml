# Three nodes that all take pods, with the gateway's NodePort at 127.0.0.1:8420.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: berth
# Until Kubernetes 1.36, the policy that records who made a change must be switched on.
featureGates:
  MutatingAdmissionPolicy: true
runtimeConfig:
  admissionregistration.k8s.io/v1beta1: "true"
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration:
          taints: []
    extraPortMappings:
      - { containerPort: 30420, hostPort: 8420, listenAddress: 127.0.0.1 }
  - role: worker
  - role: worker
