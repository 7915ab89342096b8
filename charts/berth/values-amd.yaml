# Nodes with an AMD card and the amdgpu driver, through the Vulkan backend of Berth's own image.
# For ROCm, set engineImage to a build for it, such as upstream's ggml-org/llama.cpp:server-rocm.
agent:
  pools:
    amd:
      gpu: amd
      nodeSelector: { feature.node.kubernetes.io/amd-gpu: "true" }
      # The way to /dev/dri that needs no device plugin. With AMD's, turn this off and give resources a limit of amd.com/gpu.
      privileged: true
      # The group of /dev/dri/renderD128, which differs between systems. The GpuNode's message names it.
      supplementalGroups: []
