# The token comes from: kubectl create secret generic model-host --from-literal=token=…
# The host must be allowed with: berth up --allow-host models.example.com
apiVersion: gpuberth.dev/v1alpha1
kind: ModelPlacement
metadata:
  name: in-house
spec:
  source: https://models.example.com/in-house-Q4_K_M.gguf
  sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  tokenSecretRef: { name: model-host, key: token }
  engine: LlamaCpp
  aliases: ["in-house:latest"]
  contextLength: 32768
  parallel: 8
  kvCache: q8_0
  residency: OnDemand
  prewarm: Always
  idleTimeout: 2h
  priority: 10
  replicas: 2
  nodeSelector: { tier: large }
  split: WithinNode
  cpuOffload: Experts
  projector: https://models.example.com/mmproj-in-house-F16.gguf
  draft: https://models.example.com/in-house-small-Q8_0.gguf
  adapters: [https://models.example.com/house-style-lora.gguf]
  devices: [Vulkan0, Vulkan1]
  tensorSplit: [3, 1]
  mlock: true
  args: ["--temp", "0.6", "--reasoning-budget=0"]
