---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: circuitbreakers.ctrlmesh.dev
spec:
  group: ctrlmesh.dev
  names:
    categories:
    - ctrlmesh
    kind: CircuitBreaker
    listKind: CircuitBreakerList
    plural: circuitbreakers
    shortNames:
    - breaker
    - breakers
    singular: circuitbreaker
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.state
      name: State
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
        description: CircuitBreaker limits what an operator may do.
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
            description: CircuitBreakerSpec says which pods are limited, and how.
            properties:
              mode:
                default: Enforce
                description: 'BreakerMode is Enforce, or Audit: count and report,
                  but neither refuse nor delay.'
                enum:
                - Enforce
                - Audit
                type: string
              ownerLabel:
                description: |-
                  OwnerLabel is for an operator that sets no owner references. Objects of a namespace that have the same value of this label
                  have the same owner, which is named by that value.
                maxLength: 317
                type: string
              rules:
                description: 'Rules apply in order: each that matches, until an Allow
                  or a refusal.'
                items:
                  description: BreakerRule is one limit.
                  properties:
                    action:
                      description: Action is what a rule does to the requests that
                        it matches.
                      enum:
                      - Trip
                      - Throttle
                      - Deny
                      - Allow
                      - Hold
                      type: string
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
                    rate:
                      description: Rate is a budget that holds Burst requests and
                        regains Requests of them, evenly, in each Interval.
                      properties:
                        burst:
                          description: Burst defaults to Requests.
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        interval:
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 500ms,
                              30s, 5m or 24h
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                              && duration(self) > duration('0s')
                        requests:
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                      required:
                      - interval
                      - requests
                      type: object
                    recoverAfter:
                      description: RecoverAfter closes an open rule after this long.
                        Without it, the rule stays open until it is reset.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration above zero, such as 500ms, 30s,
                          5m or 24h
                        rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                          && duration(self) > duration('0s')
                    release:
                      description: Release says when a Hold lets an owner go. Without
                        it, owners go one at a time, at any hour and with no approval.
                      properties:
                        approval:
                          description: Approval defaults to Automatic. Under Manual,
                            an owner waits for `ctrlmesh hold approve`.
                          enum:
                          - Automatic
                          - Manual
                          type: string
                        concurrent:
                          description: Concurrent is how many owners may roll at once.
                            It defaults to 1, and a breaker's rules may have 100 together.
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        settle:
                          description: Settle is how long an owner must have been
                            ready, with no matching write, before the next may go.
                            It defaults to 1m.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 500ms,
                              30s, 5m or 24h
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                              && duration(self) > duration('0s')
                        timeout:
                          description: Timeout is how long an owner may roll before
                            the breaker's Working condition turns false. It defaults
                            to 30m, or to twice Settle if that is more.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration above zero, such as 500ms,
                              30s, 5m or 24h
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                              && duration(self) > duration('0s')
                        windows:
                          description: Windows are when an owner may begin to roll.
                            None means at any time.
                          items:
                            description: Window is a span of time that comes again
                              and again.
                            properties:
                              duration:
                                description: Duration is how long it stays open.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration above zero, such as
                                    500ms, 30s, 5m or 24h
                                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                                    && duration(self) > duration('0s')
                              schedule:
                                description: Schedule is when it opens, in cron's
                                  five fields, such as "0 2 * * SAT".
                                maxLength: 128
                                type: string
                              timeZone:
                                description: TimeZone is a name such as Europe/Berlin.
                                  It defaults to UTC.
                                maxLength: 64
                                type: string
                            required:
                            - duration
                            - schedule
                            type: object
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    scope:
                      description: Scope defaults to Operator for Trip, and to Pod
                        for Throttle. Object gives each object a budget of its own.
                      enum:
                      - Operator
                      - Pod
                      - Object
                      type: string
                  required:
                  - action
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .rate
                    message: is required for Trip and Throttle
                    rule: '!(self.action in [''Trip'', ''Throttle'']) || has(self.rate)'
                  - fieldPath: .rate
                    message: 'Allow, Deny and Hold take no rate: remove it, or use
                      Trip or Throttle'
                    rule: self.action in ['Trip', 'Throttle'] || !has(self.rate)
                  - fieldPath: .scope
                    message: Allow, Deny and Hold take no scope
                    rule: self.action in ['Trip', 'Throttle'] || !has(self.scope)
                  - fieldPath: .release
                    message: is only for Hold
                    rule: self.action == 'Hold' || !has(self.release)
                  - fieldPath: .recoverAfter
                    message: is only for Trip
                    rule: self.action == 'Trip' || !has(self.recoverAfter)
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
            - rules
            - selector
            type: object
          status:
            description: CircuitBreakerStatus is what the manager last saw.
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
              enforcing:
                description: Enforcing counts the selected pods that have the current
                  rules, as in "2/3".
                type: string
              holds:
                description: Holds lists up to 200 owners that are rolling, and after
                  them up to 50 that are held. `ctrlmesh hold list` shows all.
                items:
                  description: Hold is an owner that a Hold rule holds, or has released
                    and waits for.
                  properties:
                    edited:
                      description: Edited means that somebody has edited the owner
                        since it was held. That edit waits with it.
                      type: boolean
                    fields:
                      description: Fields are up to 5 that the write would change.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    owner:
                      description: Owner names one.
                      properties:
                        kind:
                          description: Kind is written as Cluster.postgresql.cnpg.io.
                            It is empty for the objects that spec.ownerLabel groups.
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      type: object
                    rule:
                      type: string
                    since:
                      description: Since is when it was first held or, if it rolls,
                        when it was released.
                      format: date-time
                      type: string
                    state:
                      description: State is AwaitingApproval, AwaitingWindow, AwaitingPlace,
                        Rolling, Stuck or, in Audit mode, WouldHold.
                      type: string
                    waitingFor:
                      description: WaitingFor says why an owner that rolls has not
                        finished.
                      type: string
                    write:
                      description: Write is the last one that was refused, as in "update
                        statefulsets.apps/db".
                      type: string
                  required:
                  - owner
                  - rule
                  - since
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                format: int64
                type: integer
              observedReset:
                description: ObservedReset is the value of the annotation ctrlmesh.dev/reset
                  that this status reflects.
                type: string
              rules:
                items:
                  description: |-
                    BreakerRuleStatus describes one rule. Its counts are sums over the pods that run now, up to 10 seconds old. In Audit
                    mode they say what would have happened.
                  properties:
                    delayed:
                      format: int64
                      type: integer
                    lastRefused:
                      description: LastRefused are the objects of the latest refused
                        requests, up to 5 and oldest first.
                      items:
                        description: RefusedRequest is a request that a rule has refused.
                        properties:
                          name:
                            type: string
                          namespace:
                            type: string
                          resource:
                            description: Resource is written as deployments.apps.
                              For an outbound call it is the host.
                            type: string
                          time:
                            format: date-time
                            type: string
                          verb:
                            type: string
                        required:
                        - resource
                        - time
                        - verb
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    matched:
                      format: int64
                      type: integer
                    name:
                      type: string
                    openedAt:
                      format: date-time
                      type: string
                    openedBy:
                      description: OpenedBy is the pod whose request opened the rule.
                      type: string
                    recoversAt:
                      format: date-time
                      type: string
                    refused:
                      format: int64
                      type: integer
                    release:
                      description: Release is set for a Hold rule.
                      properties:
                        held:
                          description: Held counts the owners that wait.
                          format: int32
                          type: integer
                        nextWindow:
                          description: NextWindow is set while no window is open.
                          format: date-time
                          type: string
                        released:
                          description: Released counts those that the present waves
                            have let go, the rolling ones too.
                          format: int32
                          type: integer
                        rolling:
                          description: Rolling counts those that have a place.
                          format: int32
                          type: integer
                        waves:
                          description: Waves has one for each revision of the operator
                            that has had writes held.
                          items:
                            description: Wave is one run of releases. An approval
                              is for one wave.
                            properties:
                              id:
                                description: ID is random.
                                type: string
                              revision:
                                description: Revision names the operator's workload
                                  and pod template.
                                type: string
                            required:
                            - id
                            - revision
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - held
                      - released
                      - rolling
                      type: object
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
              spent:
                description: Spent lists the last 50 requests that a Trip rule let
                  through, oldest first. A reset does not clear it.
                items:
                  description: SpentRequest is a request that spent a Trip rule's
                    budget.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    pod:
                      type: string
                    resource:
                      description: Resource is written as deployments.apps. For an
                        outbound call it is the host.
                      type: string
                    result:
                      description: Result is OK, or the answer's HTTP status in words.
                        It is empty until the pod has reported it.
                      type: string
                    rule:
                      type: string
                    time:
                      format: date-time
                      type: string
                    verb:
                      type: string
                  required:
                  - pod
                  - resource
                  - rule
                  - time
                  - verb
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              state:
                description: State is Open, WouldOpen, Holding or WouldHold if any
                  rule is, and otherwise Closed.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
