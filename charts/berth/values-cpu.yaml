# Every node that values-nvidia.yaml and values-amd.yaml do not take.
agent:
  pools:
    cpu:
      gpu: none
      tolerations: []
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: nvidia.com/gpu.present, operator: NotIn, values: ["true"] }
                  - { key: feature.node.kubernetes.io/amd-gpu, operator: NotIn, values: ["true"] }
