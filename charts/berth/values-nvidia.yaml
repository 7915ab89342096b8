# Nodes with NVIDIA's driver and Container Toolkit. NVIDIA's GPU Operator installs both, and sets this label.
agent:
  pools:
    nvidia:
      gpu: nvidia
      nodeSelector: { nvidia.com/gpu.present: "true" }
      # "" where NVIDIA's runtime is the default one.
      runtimeClassName: nvidia
      hostPID: true
      # Berth's own image has no CUDA. Name one that has, such as upstream's ggml-org/llama.cpp:server-cuda.
      requireEngineImage: true
