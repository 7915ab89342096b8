# A model needs only a name and a source. If they do not all fit, they take turns.
apiVersion: gpuberth.dev/v1alpha1
kind: ModelPlacement
metadata: { name: smol }
spec: { source: "hf://HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:Q8_0" }
---
apiVersion: gpuberth.dev/v1alpha1
kind: ModelPlacement
metadata: { name: qwen }
spec: { source: "hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q4_K_M" }
---
apiVersion: gpuberth.dev/v1alpha1
kind: ModelPlacement
metadata: { name: coder }
spec: { source: "hf://Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF:Q4_K_M" }
