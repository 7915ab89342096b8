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
                  description: Load keeps other models where they fit. Switch unloads the other unpinned ones on its devices.
                model:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: A ModelPlacement in this namespace. Unload without one means all of them.
                node:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: "must be a Kubernetes name: lower-case letters, digits, - and ."
                  description: Acts only on the homes that this node heads. Without a model, on those of every namespace.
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
              required:
                - action
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a GpuTask cannot be edited; delete it and create another
                - rule: self.action == 'Unload' || has(self.model)
                  message: Load and Switch need a model
                - rule: self.action == 'Unload' || !has(self.force)
                  message: force applies to Unload only
                - rule: self.action != 'Unload' || !has(self.keepAlive)
                  message: keepAlive applies to Load and Switch only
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
                      description: What happened at each home.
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
