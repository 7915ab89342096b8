# Stays loaded beside the chat models that swap. Berth reads from the file that it is an embedding model.
apiVersion: gpuberth.dev/v1alpha1
kind: ModelPlacement
metadata:
  name: embeddings
spec:
  source: hf://nomic-ai/nomic-embed-text-v1.5-GGUF:Q8_0
  residency: Pinned
  aliases: [text-embedding-3-small]
