# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelplacements.gpuberth.dev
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
                      message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or
                        file:///PATH
                  description: "The GGUF file: hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH, or file:///PATH inside a
                    model folder."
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
                      message: must be none, hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or
                        file:///PATH
                  description: The source of its vision or audio projector, or none. By default it is looked for beside the model.
                draft:
                  type: string
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                      message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or
                        file:///PATH
                  description: The source of a small model for speculative decoding.
                adapters:
                  maxItems: 8
                  type: array
                  items:
                    type: string
                    maxLength: 4096
                    x-kubernetes-validations:
                      - rule: self.matches(r'^(file:\/\/\/[^\x00-\x1f\x7f]+|https:\/\/[\w.:\[\]-]+\/[^\x00-\x1f\x7f]+|hf:\/\/[\w.-]+\/[\w.-]+(:[\w.-]+|\/[^\x00-\x1f\x7f]+)?)$')
                        message: must be hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or
                          file:///PATH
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
                      - rule: self.matches(r'^((--seed|--temp|--top-k|--top-p|--min-p|--typical|--repeat-last-n|--repeat-penalty|--presence-penalty|--frequency-penalty|--dry-multiplier|--dry-base|--dry-allowed-length|--n-predict|--rope-scaling|--rope-scale|--rope-freq-base|--rope-freq-scale|--yarn-orig-ctx|--jinja|--no-jinja|--chat-template|--reasoning|--reasoning-format|--reasoning-budget|--direct-io)([
                          =](-?[0-9.]+(e-?[0-9]+)?|[a-z][a-z0-9_.-]*))?|--load-mode[
                          =]dio|(-?[0-9.]+(e-?[0-9]+)?|[a-z][a-z0-9_.-]*))$')
                        message: must be a number, a plain word, or one of --seed, --temp, --top-k, --top-p, --min-p, --typical,
                          --repeat-last-n, --repeat-penalty, --presence-penalty, --frequency-penalty, --dry-multiplier,
                          --dry-base, --dry-allowed-length, --n-predict, --rope-scaling, --rope-scale, --rope-freq-base,
                          --rope-freq-scale, --yarn-orig-ctx, --jinja, --no-jinja, --chat-template, --reasoning,
                          --reasoning-format, --reasoning-budget, --direct-io, --load-mode=dio
                  description: Further arguments for the engine, from an allow-list.
              required:
                - source
              x-kubernetes-validations:
                - rule: "!self.source.startsWith('file://') || !(has(self.sha256) || has(self.tokenSecretRef))"
                  message: sha256 and tokenSecretRef apply to downloads, not to a file:// source
                - rule: "!has(self.devices) || !has(self.tensorSplit) || size(self.devices) == size(self.tensorSplit)"
                  message: tensorSplit must have one value for each of the devices
                - rule: self.split != 'Never' || !(has(self.devices) && size(self.devices) > 1 || has(self.tensorSplit) &&
                    size(self.tensorSplit) > 1)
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
