gateway:
  service: { type: NodePort, nodePort: 30420 }
agent:
  # The nodes are containers, and each would otherwise count on half of the one machine's RAM.
  gpu: none
  cpuMemory: 2Gi
