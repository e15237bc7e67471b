apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notes.java.example.com
spec:
  group: java.example.com
  scope: Namespaced
  names: {kind: Note, plural: notes}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Words, type: integer, jsonPath: .status.words}
    - {name: Reconciled by, type: string, jsonPath: .status.reconciledBy}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [text]
            properties:
              text: {type: string}
          status:
            type: object
            properties:
              words: {type: integer}
              observedGeneration: {type: integer}
              reconciledBy: {type: string}
