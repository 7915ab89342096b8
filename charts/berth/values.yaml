# Berth's image, which `npm run image` builds. Push it where your nodes can pull it.
image:
  repository: localhost/berth
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

logLevel: info
# "::" on a cluster whose pods have only IPv6 addresses.
listenAddress: 0.0.0.0

crds:
  # Off if you apply crds/ yourself. An uninstall never removes them.
  install: true

# Where a bare model name is looked up after the caller's own namespace. By default, `default` and Berth's own.
sharedNamespaces: []
# Where the operator may read the Secrets that placements name in tokenSecretRef, besides Berth's own namespace.
tokenNamespaces: [default]
# Where the files of model folders with autoPlace get their ModelPlacements.
autoPlaceNamespace: default

operator:
  replicas: 1
  # Each is renewed after a third of this, so the operator may be away for the other two.
  certificateLifetime: 7d
  resources:
    requests: { cpu: 50m, memory: 128Mi }
  nodeSelector: { kubernetes.io/os: linux }
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

gateway:
  replicas: 2
  service:
    type: ClusterIP
    port: 8420
    # With the type NodePort or LoadBalancer; 0 takes a free one.
    nodePort: 0
    annotations: {}
  # Browser origins that may call it, besides loopback and the Ingress's own.
  allowedOrigins: []
  maxConnections: 4096
  maxBodyMemory: 1Gi
  keepAlive: 10s
  # How long answers may go on once a pod is told to stop.
  shutdownGraceSeconds: 120
  resources:
    requests: { cpu: 100m, memory: 192Mi }
  nodeSelector: { kubernetes.io/os: linux }
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

agent:
  # A DaemonSet for each pool. A setting in a pool replaces, whole, the one of the same name below.
  # With no pools there is one, named default. No node may be in two.
  pools: {}

  # nvidia, amd or intel: a node without such a working GPU takes no models, and its GpuNode says why.
  # auto: any GPU, else the CPU. none: the CPU.
  gpu: auto
  # The memory that models may take on a node that uses its CPU. By default half of its RAM, or of the memory limit.
  cpuMemory: ""
  # Where engines are started ahead of their requests: cpu, or all once `npm run test:gpu` has passed on such a card.
  prime: cpu
  # An image with llama-server, which the agent then runs in. By default Berth's own.
  engineImage: ""
  # Refuses to install until engineImage is named.
  requireEngineImage: false
  # The program's path in engineImage. Upstream's images have it here.
  llamaServer: /app/llama-server

  # By name. Each is mounted read-only at /models/NAME, unless it has a mountPath.
  #   shared:
  #     volume: { hostPath: { path: /srv/models, type: DirectoryOrCreate } }
  #     autoPlace: true
  modelFolders: {}
  # On each node, for downloads, history, conversations and the certificate. It outlives pods and uninstalls.
  stateDir: /var/lib/berth
  # The most disk that downloads take on each node, such as 200Gi. By default, only the disk limits them.
  downloadCache: ""
  # The disk for the conversations of unloaded models on each node. By default 8Gi; 0 keeps none.
  conversationCache: ""
  # Download hosts besides Hugging Face, such as models.example.com or *.example.com.
  allowedHosts: []
  # Such as HF_ENDPOINT, HTTPS_PROXY or CUDA_VISIBLE_DEVICES.
  env: []
  # Further flags of `berth agent`, such as --max-wait=10s.
  extraArgs: []

  # The agent serves on this port of its node, and the next.
  port: 8423
  # For a network plugin that has no host ports. The agent's metrics are then on the node's address too.
  hostNetwork: false
  # Lets the agent match the driver's process ids to its engines.
  hostPID: false
  # Gives the container the node's devices. It still runs as runAsUser.
  privileged: false
  runtimeClassName: ""
  # With hostPID, choose one that nothing else on the node runs as.
  runAsUser: 48420
  # Groups that may read the model folders or open /dev/dri.
  supplementalGroups: []

  shutdownGraceSeconds: 120
  # Nodes that an upgrade takes at a time.
  maxUnavailable: 1
  # A memory limit also caps the page cache that keeps models warm, so there is none by default.
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  nodeSelector: { kubernetes.io/os: linux }
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists }
    - { key: amd.com/gpu, operator: Exists }
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with its certificate. Without one, callers' tokens cross the network in the clear.
  tlsSecretName: ""
  # Your proxy must pass bodies of 32 MiB, stream answers, and wait minutes for a first byte.
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

networkPolicy:
  enabled: true
  # Who may reach the gateway, as NetworkPolicy peers. By default anyone; a token is needed all the same.
  gatewayFrom: []
  # Who may read the metrics, which need no token and name every model. By default no one.
  metricsFrom: []
