# Generated from src/ by `npm run generate`. Do not edit.
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelplacements.gpuberth.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: gpuberth.dev
  scope: Namespaced
  names:
    kind: ModelPlacement
    plural: modelplacements
    singular: modelplacement
    shortNames:
      - mp
    categories:
      - berth
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Phase
          type: string
          jsonPath: .status.phase
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Residency
          type: string
          jsonPath: .spec.residency
        - name: Node
          type: string
          jsonPath: .status.homes[0].head
        - name: Memory
          type: string
          jsonPath: .status.size
        - name: Context
          type: integer
          jsonPath: .status.model.contextLength
          priority: 1
        - name: Quant
          type: string
          jsonPath: .status.model.quantization
          priority: 1
        - name: Source
          type: string
          jsonPath: .spec.source
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].message
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                source:
                  type: string
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                      message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or file:///PATH
                  description: "The GGUF file: hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH, or file:///PATH inside a model folder."
                sha256:
                  type: string
                  maxLength: 64
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[0-9a-fA-F]{64}$')
                      message: must be 64 hexadecimal digits
                  description: The hash that a download must have. Hugging Face supplies its own.
                tokenSecretRef:
                  type: object
                  properties:
                    name:
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                        - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                          message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                      description: A Secret in this namespace.
                    key:
                      default: token
                      description: The key that holds the token.
                      type: string
                      minLength: 1
                      maxLength: 253
                  required:
                    - name
                  description: A bearer token for the source's host.
                engine:
                  type: string
                  enum:
                    - LlamaCpp
                  description: The program that runs the model. By default it follows from the source.
                aliases:
                  maxItems: 32
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 253
                  description: Further names for the model field of a request, exactly as clients write them.
                contextLength:
                  type: integer
                  minimum: 16
                  maximum: 16777216
                  description: Tokens that one request may use. By default 8192, or the trained length if less.
                parallel:
                  default: 4
                  description: Requests at once, sharing that context. Those that would overfill it wait.
                  type: integer
                  minimum: 1
                  maximum: 256
                kvCache:
                  default: f16
                  description: The type of the KV cache.
                  type: string
                  enum:
                    - f16
                    - q8_0
                    - q4_0
                residency:
                  default: OnDemand
                  description: OnDemand loads on request, Pinned stays loaded, and Suspended is unloaded and refuses requests.
                  type: string
                  enum:
                    - OnDemand
                    - Pinned
                    - Suspended
                prewarm:
                  default: Auto
                  description: Whether to keep its files in RAM. Always is first in line for the node's budget.
                  type: string
                  enum:
                    - Auto
                    - Always
                    - Never
                idleTimeout:
                  default: 30m
                  description: How long it stays loaded with no request, such as 90s or 30m.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: self.matches(r'^([0-9]+([.][0-9]+)?(ms|s|m|h))+$')
                      message: must be a duration such as 90s, 30m or 1h30m
                priority:
                  default: 0
                  description: Higher is loaded sooner and evicted later.
                  type: integer
                  minimum: -1000000
                  maximum: 1000000
                replicas:
                  default: 1
                  description: The number of homes, each on another device.
                  type: integer
                  minimum: 1
                  maximum: 1000
                nodeSelector:
                  type: object
                  additionalProperties:
                    type: string
                  description: Labels that a GpuNode, or the Node of its name, must have.
                split:
                  default: Auto
                  description: Auto splits it over devices, then nodes, only when needed. WithinNode and Never allow less.
                  type: string
                  enum:
                    - Auto
                    - WithinNode
                    - Never
                cpuOffload:
                  default: Never
                  description: "What may stay in RAM if a node's GPUs are too small: Experts, or those and then whole Layers."
                  type: string
                  enum:
                    - Never
                    - Experts
                    - Layers
                projector:
                  type: string
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches(r'^none$|^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                      message: must be none, hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or file:///PATH
                  description: The source of its vision or audio projector, or none. By default it is looked for beside the model.
                draft:
                  type: string
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                      message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or file:///PATH
                  description: The source of a small model for speculative decoding.
                adapters:
                  maxItems: 8
                  type: array
                  items:
                    type: string
                    maxLength: 4096
                    x-kubernetes-validations:
                      - rule: self.matches(r'^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                        message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or file:///PATH
                  description: The sources of LoRA adapters, all of which are applied.
                devices:
                  minItems: 1
                  maxItems: 16
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 384
                  description: "The devices to use, in layer order: NODE/DEVICE, or DEVICE for those of any one node."
                tensorSplit:
                  minItems: 1
                  maxItems: 16
                  type: array
                  items:
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1000000000000
                  description: Each device's proportion of the layers. Without `devices`, it applies to a node's first devices.
                mlock:
                  type: boolean
                  description: Locks the weights that are in RAM, so that the system cannot drop them.
                args:
                  maxItems: 64
                  type: array
                  items:
                    type: string
                    maxLength: 64
                    x-kubernetes-validations:
                      - rule: self.matches(r'^((--seed|--temp|--top-k|--top-p|--min-p|--typical|--repeat-last-n|--repeat-penalty|--presence-penalty|--frequency-penalty|--dry-multiplier|--dry-base|--dry-allowed-length|--n-predict|--rope-scaling|--rope-scale|--rope-freq-base|--rope-freq-scale|--yarn-orig-ctx|--jinja|--no-jinja|--chat-template|--reasoning|--reasoning-format|--reasoning-budget|--direct-io)([ =](-?[0-9.]+(e-?[0-9]+)?|[a-z][a-z0-9_.-]*))?|--load-mode[ =]dio|(-?[0-9.]+(e-?[0-9]+)?|[a-z][a-z0-9_.-]*))$')
                        message: must be a number, a plain word, or one of --seed, --temp, --top-k, --top-p, --min-p, --typical, --repeat-last-n, --repeat-penalty, --presence-penalty, --frequency-penalty, --dry-multiplier, --dry-base, --dry-allowed-length, --n-predict, --rope-scaling, --rope-scale, --rope-freq-base, --rope-freq-scale, --yarn-orig-ctx, --jinja, --no-jinja, --chat-template, --reasoning, --reasoning-format, --reasoning-budget, --direct-io, --load-mode=dio
                  description: Further arguments for the engine, from an allow-list.
              required:
                - source
              x-kubernetes-validations:
                - rule: "!self.source.startsWith('file://') || !(has(self.sha256) || has(self.tokenSecretRef))"
                  message: sha256 and tokenSecretRef apply to downloads, not to a file:// source
                - rule: "!has(self.devices) || !has(self.tensorSplit) || size(self.devices) == size(self.tensorSplit)"
                  message: tensorSplit must have one value for each of the devices
                - rule: self.split != 'Never' || !(has(self.devices) && size(self.devices) > 1 || has(self.tensorSplit) && size(self.tensorSplit) > 1)
                  message: split is Never, so devices and tensorSplit may name only one device
              description: The model and how to run it.
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                  description: The generation that this status describes.
                phase:
                  type: string
                  enum:
                    - Pending
                    - Downloading
                    - Cold
                    - Warm
                    - Loading
                    - Resident
                    - Suspended
                    - Failed
                  description: A summary for people, which may lag a swap by a second.
                model:
                  type: object
                  properties:
                    kind:
                      type: string
                      enum:
                        - Chat
                        - Embedding
                        - Rerank
                      description: What it answers.
                    family:
                      type: string
                      description: Its architecture.
                    quantization:
                      type: string
                      description: How most of its weights are stored.
                    parameters:
                      type: integer
                      description: The number of weights.
                    fileBytes:
                      type: integer
                      minimum: 0
                      description: The size of its files.
                    contextLength:
                      type: integer
                      description: Tokens that one request may use.
                  required:
                    - kind
                    - family
                    - quantization
                    - parameters
                    - fileBytes
                    - contextLength
                  description: What its header says.
                memory:
                  type: object
                  properties:
                    weightsBytes:
                      type: integer
                      minimum: 0
                      description: The tensors.
                    kvBytes:
                      type: integer
                      minimum: 0
                      description: The KV cache.
                    computeBytes:
                      type: integer
                      minimum: 0
                      description: Working buffers, and the overhead of the engine and driver.
                    totalBytes:
                      type: integer
                      minimum: 0
                      description: Their sum.
                    hostBytes:
                      type: integer
                      minimum: 0
                      description: The part of the sum that is RAM beside GPUs.
                    extras:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                            description: projector or draft.
                          weightsBytes:
                            type: integer
                            minimum: 0
                            description: Its tensors.
                          workingBytes:
                            type: integer
                            minimum: 0
                            description: Its cache and buffers.
                        required:
                          - name
                          - weightsBytes
                          - workingBytes
                      description: The parts of the sum that further files take.
                    uncertain:
                      type: boolean
                      description: Its architecture is unfamiliar, and the engine has not confirmed the figures.
                  required:
                    - weightsBytes
                    - kvBytes
                    - computeBytes
                    - totalBytes
                  description: The estimated memory of one home.
                size:
                  type: string
                  description: memory.totalBytes, for people.
                download:
                  type: object
                  properties:
                    receivedBytes:
                      type: integer
                      minimum: 0
                      description: Bytes so far.
                    totalBytes:
                      type: integer
                      minimum: 0
                      description: Bytes in all.
                  required:
                    - receivedBytes
                    - totalBytes
                  description: The progress of a download.
                homes:
                  type: array
                  items:
                    type: object
                    properties:
                      head:
                        type: string
                        description: The node that takes the requests.
                      shards:
                        type: array
                        items:
                          type: object
                          properties:
                            node:
                              type: string
                              description: The GpuNode.
                            device:
                              type: string
                              description: The id of a device of that node.
                            layers:
                              type: integer
                              description: How many layers, the output layer included.
                            bytes:
                              type: integer
                              minimum: 0
                              description: The estimated memory that they take.
                            hostBytes:
                              type: integer
                              minimum: 0
                              description: The node's RAM that goes with them, if the device is a GPU.
                          required:
                            - node
                            - device
                            - layers
                            - bytes
                        description: The parts of the model, in layer order.
                      cpuExperts:
                        type: integer
                        description: How many of the first layers keep their experts in the head's RAM.
                    required:
                      - head
                      - shards
                  description: Where it runs when loaded.
                move:
                  type: object
                  properties:
                    phase:
                      type: string
                      enum:
                        - Preparing
                        - Done
                        - Abandoned
                      description: While it is Preparing, the new home fetches and loads the model, and the old one serves.
                    from:
                      type: string
                      description: The device that it leaves, as NODE/DEVICE.
                    to:
                      type: object
                      properties:
                        head:
                          type: string
                          description: The node that takes the requests.
                        shards:
                          type: array
                          items:
                            type: object
                            properties:
                              node:
                                type: string
                                description: The GpuNode.
                              device:
                                type: string
                                description: The id of a device of that node.
                              layers:
                                type: integer
                                description: How many layers, the output layer included.
                              bytes:
                                type: integer
                                minimum: 0
                                description: The estimated memory that they take.
                              hostBytes:
                                type: integer
                                minimum: 0
                                description: The node's RAM that goes with them, if the device is a GPU.
                            required:
                              - node
                              - device
                              - layers
                              - bytes
                          description: The parts of the model, in layer order.
                        cpuExperts:
                          type: integer
                          description: How many of the first layers keep their experts in the head's RAM.
                      required:
                        - head
                        - shards
                      description: The new home.
                    reason:
                      type: string
                      description: The swaps that led to it.
                    since:
                      type: string
                      format: date-time
                      description: When it reached this phase.
                    problem:
                      type: string
                      description: Why it was abandoned.
                    failures:
                      type: integer
                      description: Moves that have failed in a row. Each doubles the wait for the next.
                    failedOn:
                      type: array
                      items:
                        type: string
                      description: Their latest destinations, as NODE/DEVICE. These are tried last.
                  required:
                    - phase
                    - from
                    - to
                    - reason
                    - since
                  description: The latest move of a home away from a device that thrashed.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: What the condition is about.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether it holds.
                      reason:
                        type: string
                        description: The cause, as one word for programs.
                      message:
                        type: string
                        description: The cause and its fix, for people.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the status last changed.
                      observedGeneration:
                        type: integer
                        description: The generation that this was decided for.
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                      - observedGeneration
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: Ready is true when a request would be served, loaded or not.
              required:
                - observedGeneration
                - phase
                - homes
                - conditions
              description: What the operator observed.
          required:
            - spec
          description: A model that Berth serves, loading it on request.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpuberth.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: gpuberth.dev
  scope: Cluster
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
    shortNames:
      - gn
    categories:
      - berth
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Cordoned
          type: boolean
          jsonPath: .spec.cordoned
        - name: Devices
          type: string
          jsonPath: .status.summary.devices
        - name: Memory
          type: string
          jsonPath: .status.summary.memory
        - name: Resident
          type: string
          jsonPath: .status.summary.resident
        - name: Engine
          type: string
          jsonPath: .status.engines[0].version
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].message
          priority: 1
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                cordoned:
                  default: false
                  description: Moves models off this node and keeps new ones away.
                  type: boolean
                reserve:
                  x-kubernetes-int-or-string: true
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches(r'^([0-9]+(?:[.][0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$')"
                      message: must be a size such as 512Mi, 1.5Gi or 8G
                  description: Memory left free on each device. By default 512Mi on a GPU, and none on a CPU.
                prewarmBudget:
                  x-kubernetes-int-or-string: true
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches(r'^([0-9]+(?:[.][0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$')"
                      message: must be a size such as 512Mi, 1.5Gi or 8G
                  description: How much of the model files to keep in RAM. By default half of the RAM, and never more than programs leave free.
                address:
                  type: string
                  maxLength: 260
                  x-kubernetes-validations:
                    - rule: self.matches(r'^([a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:.]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}))?$')
                      message: must be a host, or host:port with a port below 65000, such as studio.lan, 192.168.1.20:9000 or [fd00::2]
                  description: Where pods reach an agent outside the cluster, on this port (by default 8423) and the next.
                membership:
                  type: string
                  maxLength: 16
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[0-9a-f]{16}$')
                      message: must be what `berth invite` set
                  description: Names the invitation under which an agent outside the cluster serves. `berth invite` sets it.
              description: How Berth may use the machine.
              default: {}
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                  description: The generation that this status describes.
                endpoints:
                  type: object
                  properties:
                    control:
                      type: string
                      description: host:port of the gRPC service.
                    inference:
                      type: string
                      description: host:port for requests from the gateway.
                  required:
                    - control
                    - inference
                  description: Where the agent listens, with mutual TLS.
                devices:
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: The UUID of an NVIDIA GPU, the engine's name for another GPU, or cpu.
                      name:
                        type: string
                        description: The product name.
                      kind:
                        type: string
                        enum:
                          - Gpu
                          - Cpu
                        description: A Cpu device is a quota of the node's RAM.
                      totalBytes:
                        type: integer
                        minimum: 0
                        description: All of its memory.
                      allocatableBytes:
                        type: integer
                        minimum: 0
                        description: Its memory less the reserve.
                      bytesPerSecond:
                        type: integer
                        minimum: 0
                        description: How fast it reads weights while generating. Measured when a plan first needs it.
                    required:
                      - id
                      - name
                      - kind
                      - totalBytes
                      - allocatableBytes
                  description: What models can be placed on.
                ram:
                  type: object
                  properties:
                    id:
                      type: string
                      description: cpu, or the id of a GPU that shares the node's RAM.
                    allocatableBytes:
                      type: integer
                      minimum: 0
                      description: How much of it models may take.
                    lockableBytes:
                      type: integer
                      minimum: 0
                      description: How much an engine may lock. Absent if there is no limit.
                  required:
                    - id
                    - allocatableBytes
                  description: What a model's needs of RAM are charged to.
                links:
                  type: array
                  items:
                    type: object
                    properties:
                      node:
                        type: string
                        description: The other node.
                      latencyMicroseconds:
                        type: integer
                        description: The time of a round trip.
                      bytesPerSecond:
                        type: integer
                        minimum: 0
                        description: Its bandwidth.
                      problem:
                        type: string
                        description: Why it cannot be used.
                    required:
                      - node
                  description: Connections to other agents. Measured when a split first needs them.
                engines:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The engine.
                      version:
                        type: string
                        description: Its build.
                      splitsOverNodes:
                        type: boolean
                        description: Whether the build has RPC and its worker program.
                    required:
                      - name
                      - version
                  description: The engines that the agent can run.
                summary:
                  type: object
                  properties:
                    devices:
                      type: string
                      description: The devices' names.
                    memory:
                      type: string
                      description: Their allocatable memory.
                    resident:
                      type: string
                      description: The loaded models.
                  required:
                    - devices
                    - memory
                    - resident
                  description: The columns of kubectl get.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: What the condition is about.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether it holds.
                      reason:
                        type: string
                        description: The cause, as one word for programs.
                      message:
                        type: string
                        description: The cause and its fix, for people.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the status last changed.
                      observedGeneration:
                        type: integer
                        description: The generation that this was decided for.
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                      - observedGeneration
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: Ready is true while the agent answers and has a working device.
              required:
                - observedGeneration
                - devices
                - engines
                - conditions
              description: What the operator observed.
          description: A machine whose agent runs models. It is created when its agent appears.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gputasks.gpuberth.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: gpuberth.dev
  scope: Namespaced
  names:
    kind: GpuTask
    plural: gputasks
    singular: gputask
    shortNames:
      - gt
    categories:
      - berth
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Action
          type: string
          jsonPath: .spec.action
        - name: Model
          type: string
          jsonPath: .spec.model
        - name: Phase
          type: string
          jsonPath: .status.phase
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Progress
          type: string
          jsonPath: .status.progress
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                action:
                  type: string
                  enum:
                    - Load
                    - Unload
                    - Switch
                    - Prewarm
                    - Benchmark
                  description: Load keeps other models where they fit. Switch unloads the other unpinned ones on its devices. Prewarm reads files into RAM. Benchmark alternates two models.
                model:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: A ModelPlacement in this namespace. Without one, Unload means all of them, and Prewarm all that the warm plan has.
                node:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: Acts only on the homes that this node heads. Unload and Prewarm without a model then act on every namespace.
                device:
                  type: string
                  maxLength: 128
                  description: "Benchmark: uses only the homes on this device."
                force:
                  type: boolean
                  description: "Unload: cuts answers in progress instead of waiting for them."
                keepAlive:
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: self.matches(r'^([0-9]+([.][0-9]+)?(ms|s|m|h))+$')
                      message: must be a duration such as 90s, 30m or 1h30m
                  description: "Load and Switch: replaces idleTimeout until the model is next unloaded."
                path:
                  type: string
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[/].+$')
                      message: must be an absolute path
                  description: "Prewarm: a file in a model folder of the node, in place of a model."
                models:
                  minItems: 2
                  maxItems: 2
                  type: array
                  items:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                      - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                        message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: "Benchmark: two ModelPlacements in this namespace. By default it chooses."
                iterations:
                  type: integer
                  minimum: 1
                  maximum: 20
                  description: "Benchmark: how often each model is loaded. By default 2."
              required:
                - action
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a GpuTask cannot be edited; delete it and create another
                - rule: "!(self.action in ['Load', 'Switch']) || has(self.model)"
                  message: Load and Switch need a model
                - rule: self.action == 'Unload' || !has(self.force)
                  message: force applies to Unload only
                - rule: self.action in ['Load', 'Switch'] || !has(self.keepAlive)
                  message: keepAlive applies to Load and Switch only
                - rule: "!has(self.path) || (self.action == 'Prewarm' && has(self.node) && !has(self.model))"
                  message: path applies to Prewarm only, with a node and no model
                - rule: self.action == 'Benchmark' || !(has(self.models) || has(self.iterations) || has(self.device))
                  message: models, iterations and device apply to Benchmark only
                - rule: "!has(self.models) || (!has(self.model) && self.models[0] != self.models[1])"
                  message: models must be two different ones, and replaces model
              description: What to do.
            status:
              type: object
              properties:
                phase:
                  type: string
                  enum:
                    - Pending
                    - Running
                    - Succeeded
                    - Failed
                  description: How far it has come.
                progress:
                  type: string
                  description: What it is doing or waiting for, or how it ended.
                finishedAt:
                  type: string
                  format: date-time
                  description: It is deleted an hour after this.
                result:
                  type: object
                  properties:
                    homes:
                      type: array
                      items:
                        type: object
                        properties:
                          node:
                            type: string
                            description: The head node.
                          device:
                            type: string
                            description: Its first device.
                          model:
                            type: string
                            description: The model, as namespace/name.
                          error:
                            type: string
                            description: Why this home failed.
                          swapMilliseconds:
                            type: number
                            description: "Load and Switch: the time until it could answer."
                          ramHit:
                            nullable: true
                            description: Whether the weights came from RAM; null if not measured.
                            type: boolean
                          tokensPerSecond:
                            nullable: true
                            description: "Switch: the speed of a short answer; null if it gives none."
                            type: number
                          unloaded:
                            type: array
                            items:
                              type: string
                            description: The models that this task unloaded.
                        required:
                          - node
                          - device
                          - model
                          - unloaded
                      description: "Load, Switch and Unload: what happened at up to 50 homes, with failures first."
                    warmed:
                      type: array
                      items:
                        type: object
                        properties:
                          node:
                            type: string
                            description: The node.
                          model:
                            type: string
                            description: The model, as namespace/name.
                          path:
                            type: string
                            description: The file, if one was asked for.
                          bytes:
                            type: number
                            description: The size of its files.
                          residentBytes:
                            nullable: true
                            description: How much is now in RAM; null if that cannot be measured.
                            type: number
                          skipped:
                            type: string
                            description: Why it was not read.
                          error:
                            type: string
                            description: Why it failed.
                        required:
                          - node
                      description: "Prewarm: up to 50 models, with failures first and then those skipped."
                    rounds:
                      type: array
                      items:
                        type: object
                        properties:
                          model:
                            type: string
                            description: The model that was loaded, as namespace/name.
                          node:
                            type: string
                            description: Its head node.
                          latencyMilliseconds:
                            type: number
                            description: The time until it could answer, the other's eviction included.
                          loadMilliseconds:
                            type: number
                            description: The engine's part of that.
                          ramHit:
                            nullable: true
                            description: Whether the weights came from RAM; null if not measured.
                            type: boolean
                          primed:
                            type: boolean
                            description: Whether its engine had been started ahead of time.
                        required:
                          - model
                          - node
                          - latencyMilliseconds
                          - loadMilliseconds
                          - ramHit
                          - primed
                      description: "Benchmark: each swap, in order."
                    meanLatencyMilliseconds:
                      type: number
                      description: "Benchmark: the mean over the rounds."
                  required:
                    - homes
                  description: The outcome.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: What the condition is about.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether it holds.
                      reason:
                        type: string
                        description: The cause, as one word for programs.
                      message:
                        type: string
                        description: The cause and its fix, for people.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the status last changed.
                      observedGeneration:
                        type: integer
                        description: The generation that this was decided for.
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                      - observedGeneration
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: Complete or Failed, once it has ended.
              required:
                - phase
                - progress
                - conditions
              description: What the operator observed.
          required:
            - spec
          description: Something done once to the models of its namespace. Deleting it cancels it.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apikeys.gpuberth.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: gpuberth.dev
  scope: Cluster
  names:
    kind: ApiKey
    plural: apikeys
    singular: apikey
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Namespace
          type: string
          jsonPath: .spec.namespace
        - name: Expires
          type: string
          jsonPath: .spec.expiresAt
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                sha256:
                  type: string
                  maxLength: 64
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[0-9a-f]{64}$')
                      message: must be 64 lower-case hexadecimal digits
                  description: The hash of the key.
                namespace:
                  default: default
                  description: Where its bare model names are looked up first.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                expiresAt:
                  type: string
                  format: date-time
                  description: When it stops working. By default, never.
              required:
                - sha256
              description: What the gateway needs to recognise the key, which is not itself stored.
          required:
            - spec
          description: A key for the gateway. `berth keys create` makes one, and `berth keys list` shows the user that RBAC knows it as.
{{- end }}
