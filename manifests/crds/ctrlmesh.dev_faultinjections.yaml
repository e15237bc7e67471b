---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: faultinjections.ctrlmesh.dev
spec:
  group: ctrlmesh.dev
  names:
    categories:
    - ctrlmesh
    kind: FaultInjection
    listKind: FaultInjectionList
    plural: faultinjections
    shortNames:
    - fault
    - faults
    singular: faultinjection
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.endsAt
      name: Ends
      type: string
    - description: Pods that enforce it, of all selected
      jsonPath: .status.enforcing
      name: Pods
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: FaultInjection makes some of an operator's calls go wrong, for
          a time.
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
            description: FaultInjectionSpec says which pods get which faults, and
              for how long.
            properties:
              duration:
                description: Duration counts from the object's creation. The proxies
                  end the faults by themselves.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 500ms, 30s, 5m or
                    24h
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                    && duration(self) > duration('0s')
              faults:
                description: Faults apply in order, each by its own chance, until
                  one aborts the request.
                items:
                  description: Fault is one effect on a share of some requests.
                  properties:
                    abort:
                      description: Abort answers with an error. The request is not
                        sent.
                      properties:
                        httpStatus:
                          format: int32
                          maximum: 599
                          minimum: 400
                          type: integer
                      required:
                      - httpStatus
                      type: object
                    delay:
                      description: Delay holds the request before it is sent.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration above zero, such as 500ms, 30s,
                          5m or 24h
                        rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                          && duration(self) > duration('0s')
                    dropResponse:
                      description: DropResponse sends the request and loses its answer.
                      type: boolean
                    match:
                      description: |-
                        Match selects requests: those that fit any entry of Resources or HTTP. With no entry at all it selects every request for an
                        API resource. Effects, Unprompted and Owners each narrow that.
                      properties:
                        effects:
                          description: Effects selects only writes that have one of
                            these.
                          items:
                            description: 'Effect is what a write does beyond its own
                              object: Restart, ScaleDown or DeleteData.'
                            enum:
                            - Restart
                            - ScaleDown
                            - DeleteData
                            type: string
                          maxItems: 3
                          type: array
                          x-kubernetes-list-type: set
                        http:
                          description: 'HTTP selects outbound calls. The pod needs
                            ctrlmesh.dev/egress: "true".'
                          items:
                            description: HTTPMatch selects outbound calls.
                            properties:
                              methods:
                                description: Methods are HTTP methods; none means
                                  any.
                                items:
                                  maxLength: 32
                                  type: string
                                maxItems: 16
                                type: array
                                x-kubernetes-list-type: atomic
                              url:
                                description: |-
                                  URL is http or https, a host, and optionally a port and a path. In host and path, * stands for any run of
                                  characters. With no path and no methods, an HTTPS rule sees connections rather than requests.
                                maxLength: 2048
                                type: string
                            required:
                            - url
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        owners:
                          description: Owners selects only requests for objects whose
                            owner fits one of these.
                          items:
                            description: |-
                              OwnerMatch selects owners. An object's owner is the top of its chain of owner references, or itself. A list that is omitted
                              or empty means any.
                            properties:
                              kinds:
                                description: Kinds are written as Cluster, or with
                                  their group as Cluster.postgresql.cnpg.io.
                                items:
                                  maxLength: 317
                                  type: string
                                maxItems: 16
                                type: array
                                x-kubernetes-list-type: atomic
                              names:
                                description: Names are owners' names, in which * stands
                                  for any run of characters.
                                items:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                maxItems: 256
                                type: array
                                x-kubernetes-list-type: atomic
                              selector:
                                description: Selector is matched against the owner's
                                  labels.
                                properties:
                                  matchExpressions:
                                    description: matchExpressions is a list of label
                                      selector requirements. The requirements are
                                      ANDed.
                                    items:
                                      description: |-
                                        A label selector requirement is a selector that contains values, a key, and an operator that
                                        relates the key and values.
                                      properties:
                                        key:
                                          description: key is the label key that the
                                            selector applies to.
                                          type: string
                                        operator:
                                          description: |-
                                            operator represents a key's relationship to a set of values.
                                            Valid operators are In, NotIn, Exists and DoesNotExist.
                                          type: string
                                        values:
                                          description: |-
                                            values is an array of string values. If the operator is In or NotIn,
                                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                            the values array must be empty. This array is replaced during a strategic
                                            merge patch.
                                          items:
                                            type: string
                                          type: array
                                          x-kubernetes-list-type: atomic
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: |-
                                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                                    type: object
                                type: object
                                x-kubernetes-map-type: atomic
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        resources:
                          description: Resources select calls to the apiserver.
                          items:
                            description: ResourceMatch selects calls to the apiserver.
                              A list that is omitted or empty means any.
                            properties:
                              apiGroups:
                                description: APIGroups are group names without a version;
                                  "" is the core group.
                                items:
                                  maxLength: 253
                                  type: string
                                maxItems: 32
                                type: array
                                x-kubernetes-list-type: atomic
                              names:
                                description: Names are objects' names, in which *
                                  stands for any run of characters.
                                items:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                maxItems: 256
                                type: array
                                x-kubernetes-list-type: atomic
                              namespaces:
                                items:
                                  description: NamespacePattern is a namespace's name,
                                    in which * stands for any run of characters.
                                  maxLength: 63
                                  pattern: ^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$
                                  type: string
                                maxItems: 256
                                type: array
                                x-kubernetes-list-type: atomic
                              objectSelector:
                                description: |-
                                  ObjectSelector is matched against the labels of the stored object, or for a create those in the body. It matches
                                  no list or watch.
                                properties:
                                  matchExpressions:
                                    description: matchExpressions is a list of label
                                      selector requirements. The requirements are
                                      ANDed.
                                    items:
                                      description: |-
                                        A label selector requirement is a selector that contains values, a key, and an operator that
                                        relates the key and values.
                                      properties:
                                        key:
                                          description: key is the label key that the
                                            selector applies to.
                                          type: string
                                        operator:
                                          description: |-
                                            operator represents a key's relationship to a set of values.
                                            Valid operators are In, NotIn, Exists and DoesNotExist.
                                          type: string
                                        values:
                                          description: |-
                                            values is an array of string values. If the operator is In or NotIn,
                                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                            the values array must be empty. This array is replaced during a strategic
                                            merge patch.
                                          items:
                                            type: string
                                          type: array
                                          x-kubernetes-list-type: atomic
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: |-
                                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                                    type: object
                                type: object
                                x-kubernetes-map-type: atomic
                              resources:
                                description: 'Resources are plural names as in RBAC:
                                  pods, pods/eviction, pods/*, */scale or *.'
                                items:
                                  maxLength: 127
                                  type: string
                                maxItems: 64
                                type: array
                                x-kubernetes-list-type: atomic
                              verbs:
                                description: Verbs are as in RBAC, but delete also
                                  covers evictions and deletecollection.
                                items:
                                  description: Verb is a verb as RBAC names it, or
                                    * for all.
                                  enum:
                                  - get
                                  - list
                                  - watch
                                  - create
                                  - update
                                  - patch
                                  - delete
                                  - deletecollection
                                  - '*'
                                  type: string
                                maxItems: 9
                                type: array
                                x-kubernetes-list-type: atomic
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        unprompted:
                          description: Unprompted selects only writes that answer
                            no edit or deletion of their object's owner.
                          type: boolean
                      type: object
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    percent:
                      description: Percent is the chance that a matching request is
                        hit. 0 means never.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    watch:
                      description: Watch disturbs watches, also those that are already
                        open.
                      properties:
                        expireAfter:
                          description: ExpireAfter ends the watch after this long
                            with a 410 event, so that the client must list again.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 500ms,
                              30s, 5m or 24h
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                              && duration(self) > duration('0s')
                        lag:
                          description: Lag delivers each event this much later.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 500ms,
                              30s, 5m or 24h
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                              && duration(self) > duration('0s')
                      type: object
                      x-kubernetes-validations:
                      - message: needs exactly one of lag and expireAfter
                        rule: has(self.lag) != has(self.expireAfter)
                  required:
                  - name
                  - percent
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one effect: abort, delay, dropResponse
                      or watch'
                    rule: '(has(self.abort) ? 1 : 0) + (has(self.delay) ? 1 : 0) +
                      (has(self.dropResponse) && self.dropResponse ? 1 : 0) + (has(self.watch)
                      ? 1 : 0) == 1'
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              selector:
                description: Selector picks meshed pods in this namespace. An empty
                  one picks them all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
            required:
            - duration
            - faults
            - selector
            type: object
          status:
            description: FaultInjectionStatus is what the manager last saw.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endsAt:
                format: date-time
                type: string
              enforcing:
                description: Enforcing counts the selected pods that have the current
                  rules, as in "2/3".
                type: string
              faults:
                items:
                  description: FaultStatus describes one fault. Its counts are sums
                    over the pods that run now, up to 10 seconds old.
                  properties:
                    injected:
                      format: int64
                      type: integer
                    matched:
                      format: int64
                      type: integer
                    name:
                      type: string
                    state:
                      description: RuleState is where a breaker's rule or a fault
                        stands.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                format: int64
                type: integer
              state:
                description: State is Active or Expired.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
