apiVersion: v2
name: berth
description: Lets a few GPUs serve many more models than fit on them
type: application
version: 0.2.0
appVersion: 0.2.0
# For admission policies, and for tokens that name their pod's node.
kubeVersion: ">=1.30.0-0"
keywords: [llm, gpu, llama.cpp, mcp]
