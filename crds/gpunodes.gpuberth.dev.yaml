# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpuberth.dev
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
                  description: How much of the model files to keep in RAM. By default half of the RAM, and never more than programs leave
                    free.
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
