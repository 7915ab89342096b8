# Generated from src/ by `npm run generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apikeys.gpuberth.dev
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
          description: A key for the gateway. `berth keys create` makes one, and `berth keys list` shows the user that RBAC knows
            it as.
