# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gputasks.gpuberth.dev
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
                  description: Load keeps other models where they fit. Switch unloads the other unpinned ones on its devices. Prewarm
                    reads files into RAM. Benchmark alternates two models.
                model:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: A ModelPlacement in this namespace. Without one, Unload means all of them, and Prewarm all that the warm
                    plan has.
                node:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: Acts only on the homes that this node heads. Unload and Prewarm without a model then act on every
                    namespace.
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
