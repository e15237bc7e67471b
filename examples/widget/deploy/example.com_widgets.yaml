---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: widgets.example.com
spec:
  group: example.com
  names:
    kind: Widget
    listKind: WidgetList
    plural: widgets
    singular: widget
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.reconciledBy
      name: Reconciled-By
      type: string
    - jsonPath: .status.operatorVersion
      name: Version
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Widget asks for a Deployment of the same name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: WidgetSpec is the wanted state.
            properties:
              message:
                description: Message becomes an annotation of the Deployment.
                type: string
              replicas:
                format: int32
                minimum: 0
                type: integer
            required:
            - replicas
            type: object
          status:
            description: WidgetStatus says who last reconciled the Widget.
            properties:
              observedGeneration:
                format: int64
                type: integer
              operatorVersion:
                type: string
              reconciledBy:
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
