---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: shardingconfigs.ctrlmesh.dev
spec:
  group: ctrlmesh.dev
  names:
    categories:
    - ctrlmesh
    kind: ShardingConfig
    listKind: ShardingConfigList
    plural: shardingconfigs
    shortNames:
    - shardcfg
    singular: shardingconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - description: Shards that are served, of all
      jsonPath: .status.served
      name: Shards
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.rollout.phase
      name: Rollout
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
        description: ShardingConfig splits an operator's work among its pods.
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
            description: ShardingConfigSpec says which operator is sharded, and how.
            properties:
              handoverPolicy:
                default: Restart
                description: HandoverPolicy says whether a pod whose share changes
                  is replaced, or lists again and sees what it loses as deleted.
                enum:
                - Restart
                - Live
                type: string
              labelPolicy:
                default: None
                description: |-
                  LabelPolicy says whether sharded objects get a slot label, by which the apiserver can filter objects that are
                  sharded by name. Operators that copy labels to their children can be harmed by it.
                enum:
                - Managed
                - None
                type: string
              leaderElection:
                description: LeaderElection names the lock that the operator uses.
                  Each shard gets one of its own.
                properties:
                  name:
                    description: Name is the lock's, as the operator names it. No
                      two configs may name the same lock.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Namespace defaults to that of the ShardingConfig.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  type:
                    description: Type is the kind of object that the operator elects
                      with, or None if it has no election.
                    enum:
                    - Lease
                    - ConfigMap
                    - None
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - fieldPath: .name
                  message: is required unless type is None
                  rule: self.type == 'None' || has(self.name)
                - message: type None takes no name and no namespace
                  rule: self.type != 'None' || (!has(self.name) && !has(self.__namespace__))
              limits:
                description: Limits are dedicated shards. The first match wins, ahead
                  of the canary and the root shards.
                items:
                  description: DedicatedShard serves some namespaces or keys, and
                    nothing else.
                  properties:
                    keys:
                      description: Keys adds, in any namespace, the objects whose
                        name or key matches, of the resources that are sharded by
                        one.
                      items:
                        description: KeyPattern is an object's name or key, in which
                          * stands for any run of characters.
                        maxLength: 253
                        minLength: 1
                        pattern: ^\S+$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: 'clashes with a built-in shard name: numbers and
                          canary are taken'
                        rule: self != 'canary' && !self.matches('^[0-9]+$')
                    namespaceSelector:
                      description: NamespaceSelector adds the namespaces whose labels
                        it matches.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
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
                    namespaces:
                      items:
                        description: NamespacePattern is a namespace's name, in which
                          * stands for any run of characters.
                        maxLength: 63
                        pattern: ^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    podSelector:
                      description: PodSelector reserves the pods that it matches for
                        this shard.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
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
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: needs one of namespaces, keys and namespaceSelector
                    rule: has(self.namespaces) || has(self.keys) || has(self.namespaceSelector)
                maxItems: 63
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              resources:
                description: Resources lists what is sharded. Everything else passes
                  through.
                items:
                  description: ShardedResources selects resources and says how they
                    are split. For a resource listed twice, the first entry counts.
                  properties:
                    apiGroups:
                      description: APIGroups are group names without a version; ""
                        is the core group.
                      items:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be one group's name in lower case, such as
                            apps, with no version and no wildcard
                          rule: self.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$')
                      maxItems: 8
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    key:
                      description: 'Key goes with shardBy: Key.'
                      properties:
                        annotation:
                          description: Annotation names the annotation whose value
                            is the key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        label:
                          description: Label names the label whose value is the key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        missing:
                          description: Missing says what becomes of an object without
                            the key. A new key must have it, since neither value suits
                            every operator.
                          enum:
                          - Name
                          - Shared
                          type: string
                        owner:
                          description: Owner is a kind, such as Job. The key is the
                            name in the object's owner reference of that kind.
                          maxLength: 63
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: needs exactly one of owner, label and annotation
                        rule: '[has(self.owner), has(self.label), has(self.annotation)].filter(set,
                          set).size() == 1'
                    read:
                      default: Own
                      description: Read is All for what every shard needs in its cache.
                      enum:
                      - Own
                      - All
                      type: string
                    resources:
                      description: Resources are plural names in lower case. Subresources
                        go with their object. For a resource listed twice, the first
                        entry counts.
                      items:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be one resource's plural name in lower case,
                            such as pods, with no subresource and no wildcard
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                      maxItems: 32
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    shardBy:
                      default: Namespace
                      description: ShardBy is what is hashed. With Namespace, cluster-scoped
                        objects go by name, and a Namespace goes with its contents.
                      enum:
                      - Namespace
                      - Name
                      - Key
                      type: string
                    sharedNamespaces:
                      description: SharedNamespaces are where every shard reads and
                        writes these resources.
                      items:
                        description: NamespacePattern is a namespace's name, in which
                          * stands for any run of characters.
                        maxLength: 63
                        pattern: ^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$
                        type: string
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: set
                    write:
                      default: Own
                      description: 'Write says who may write: the owner, shard "0"
                        alone (which needs read: All), or any shard.'
                      enum:
                      - Own
                      - Primary
                      - Any
                      type: string
                  required:
                  - apiGroups
                  - resources
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .read
                    message: 'write: Primary needs read: All, or shard 0 would not
                      see all that it must write'
                    rule: '!has(self.write) || self.write != ''Primary'' || (has(self.read)
                      && self.read == ''All'')'
                  - fieldPath: .key
                    message: 'key and shardBy: Key go together'
                    rule: has(self.key) == (has(self.shardBy) && self.shardBy == 'Key')
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              rollout:
                description: Rollout makes a changed pod template reach only the listed
                  shards, one at a time.
                properties:
                  checks:
                    description: Checks are what a shard's new leader must meet until
                      its soak is over.
                    properties:
                      lag:
                        description: Lag bounds the time from a new object or generation
                          to the leader's next write to it. Name only what the operator
                          always answers.
                        properties:
                          apiGroups:
                            items:
                              maxLength: 253
                              type: string
                            maxItems: 8
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: set
                          condition:
                            description: |-
                              Condition, such as Ready, must also be True by then. It is for custom resources whose operator writes a status
                              before it has done the work.
                            maxLength: 316
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_./]*$
                            type: string
                          max:
                            description: Max is a duration of up to 10m.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration above zero and up to 10m,
                                such as 30s
                              rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                                && duration(self) > duration('0s') && duration(self)
                                <= duration('10m')
                          resources:
                            description: Resources must be among spec.resources.
                            items:
                              maxLength: 63
                              type: string
                            maxItems: 32
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: set
                        required:
                        - apiGroups
                        - max
                        - resources
                        type: object
                      maxFailedPercent:
                        description: |-
                          MaxFailedPercent is the share of a new pod's writes that may fail, once 5 have. What the old leader failed at too
                          does not count. Conflicts and NotFound count once a resource has had nothing else for 10 seconds.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      prometheus:
                        description: Prometheus needs the manager's flag --prometheus-url.
                        items:
                          description: PrometheusCheck bounds the result of a query.
                          properties:
                            max:
                              description: Max is a number in quotes, such as "0.1".
                              maxLength: 32
                              pattern: ^-?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?$
                              type: string
                            name:
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            query:
                              description: |-
                                Query is PromQL, in which $pods stands for a regular expression that matches the shard's new pods. Of several
                                series, the highest counts.
                              maxLength: 4096
                              minLength: 1
                              type: string
                          required:
                          - max
                          - name
                          - query
                          type: object
                        maxItems: 8
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    type: object
                  onFailure:
                    description: OnFailure says whether a failed revision's template
                      is left, which is the default, or put back. Either way its shard
                      is given back.
                    enum:
                    - Halt
                    - Undo
                    type: string
                  paused:
                    description: Paused holds the rollout where it is. Pausing and
                      resuming retries a halted rollout.
                    type: boolean
                  shards:
                    description: |-
                      Shards get the new revision, in this order. "*" stands for all that are not named before it, the canary first.
                      An empty list holds every shard.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 65
                    type: array
                    x-kubernetes-list-type: atomic
                  soak:
                    description: Soak is how long a shard must run well on the new
                      revision before the next one starts. Checks need one.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 30s or 2m
                      rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')
                required:
                - shards
                type: object
                x-kubernetes-validations:
                - fieldPath: .soak
                  message: is required with checks, which need time to see the new
                    revision at work
                  rule: '!has(self.checks) || has(self.soak)'
                - fieldPath: .soak
                  message: must be longer than checks.lag.max, or that could never
                    be exceeded
                  rule: '!has(self.checks) || !has(self.checks.lag) || !has(self.soak)
                    || duration(self.soak) > duration(self.checks.lag.max)'
              root:
                description: Root spreads everything that no dedicated shard takes.
                properties:
                  canary:
                    description: Canary adds a shard named "canary".
                    properties:
                      keys:
                        description: Keys adds, in any namespace, the objects whose
                          name or key matches, of the resources that are sharded by
                          one.
                        items:
                          description: KeyPattern is an object's name or key, in which
                            * stands for any run of characters.
                          maxLength: 253
                          minLength: 1
                          pattern: ^\S+$
                          type: string
                        maxItems: 256
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                      namespaceSelector:
                        description: NamespaceSelector adds the namespaces whose labels
                          it matches.
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector
                              requirements. The requirements are ANDed.
                            items:
                              description: |-
                                A label selector requirement is a selector that contains values, a key, and an operator that
                                relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector
                                    applies to.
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
                      namespaces:
                        items:
                          description: NamespacePattern is a namespace's name, in
                            which * stands for any run of characters.
                          maxLength: 63
                          pattern: ^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$
                          type: string
                        maxItems: 256
                        type: array
                        x-kubernetes-list-type: set
                      percent:
                        description: Percent is the canary's share of everything else.
                          Raising it only adds to the canary.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      podSelector:
                        description: PodSelector reserves the pods that it matches
                          for this shard.
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector
                              requirements. The requirements are ANDed.
                            items:
                              description: |-
                                A label selector requirement is a selector that contains values, a key, and an operator that
                                relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector
                                    applies to.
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
                  podsPerShard:
                    description: PodsPerShard makes their number follow the workload's
                      replicas instead.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  shards:
                    description: Shards is how many there are. They are named "0",
                      "1" and so on.
                    format: int32
                    maximum: 64
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: needs exactly one of shards and podsPerShard
                  rule: has(self.shards) != has(self.podsPerShard)
              selector:
                description: Selector picks the operator's pods in this namespace.
                  It cannot be changed, and a pod has one config at most.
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
                x-kubernetes-validations:
                - message: is immutable
                  rule: self == oldSelf
                - message: must not be empty
                  rule: (has(self.matchLabels) && self.matchLabels.size() > 0) ||
                    (has(self.matchExpressions) && self.matchExpressions.size() >
                    0)
              serving:
                description: Serving is for an operator that answers webhooks or other
                  calls from its cache.
                properties:
                  pods:
                    description: Pods defaults to 1 if there are ports, and otherwise
                      to 0. Write 0 if the answers need no cache, and 2 to ride out
                      the loss of one.
                    format: int32
                    maximum: 16
                    minimum: 0
                    type: integer
                  ports:
                    description: |-
                      Ports are the container ports whose connections go to a serving pod. They default to those that a webhook configuration,
                      an APIService or a CRD's conversion reaches through a Service.
                    items:
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                type: object
            required:
            - leaderElection
            - resources
            - root
            - selector
            type: object
            x-kubernetes-validations:
            - fieldPath: .root.shards
              message: 'at most 64 shards in all: root.shards, the canary, limits
                and serving'
              rule: '(has(self.root.shards) ? self.root.shards : 1) + (has(self.root.canary)
                ? 1 : 0) + (has(self.limits) ? self.limits.size() : 0) + (has(self.serving)
                && (!has(self.serving.pods) || self.serving.pods > 0) ? 1 : 0) <=
                64'
            - fieldPath: .rollout.shards
              message: names a shard that this config does not have
              rule: '!has(self.rollout) || self.rollout.shards.all(s, s == ''*'' ||
                s == ''serving'' || (s == ''canary'' && has(self.root.canary)) ||
                (s.matches(''^(0|[1-9][0-9]?)$'') && (!has(self.root.shards) || int(s)
                < self.root.shards)) || (has(self.limits) && self.limits.exists(l,
                l.name == s)))'
            - fieldPath: .serving
              message: needs leader election, since only a lock keeps a serving pod's
                controllers idle
              rule: '!has(self.serving) || (has(self.serving.pods) && self.serving.pods
                == 0) || self.leaderElection.type != ''None'''
            - fieldPath: .limits
              message: 'the serving pods need the shard name serving: rename that
                entry of limits'
              rule: '!has(self.serving) || (has(self.serving.pods) && self.serving.pods
                == 0) || !has(self.limits) || !self.limits.exists(l, l.name == ''serving'')'
          status:
            description: ShardingConfigStatus is what the manager last saw.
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
              observedGeneration:
                format: int64
                type: integer
              pods:
                description: Pods counts the pods that belong to a shard.
                format: int32
                type: integer
              rollout:
                description: RolloutStatus describes the rollout. With several workloads,
                  it describes the one that most needs attention.
                properties:
                  failure:
                    description: Failure is that of the newest revision, or of the
                      one that was undone last.
                    properties:
                      cause:
                        description: FailureCause is the way in which a revision failed.
                        type: string
                      limit:
                        type: string
                      message:
                        type: string
                      pod:
                        type: string
                      revision:
                        type: string
                      shard:
                        type: string
                      subject:
                        description: Subject is the resource, query or breaker's rule
                          that the failure is about.
                        type: string
                      undone:
                        description: 'Undone means that the workload has left the
                          revision under onFailure: Undo.'
                        type: boolean
                      value:
                        description: Value is the figure that exceeded Limit.
                        type: string
                    required:
                    - cause
                    - message
                    - revision
                    - shard
                    type: object
                  message:
                    type: string
                  phase:
                    description: RolloutPhase sums up a rollout.
                    type: string
                  revision:
                    description: Revision is the hash of the newest pod template.
                    type: string
                  startedAt:
                    description: StartedAt is when the manager first saw it.
                    format: date-time
                    type: string
                  waitingFor:
                    description: WaitingFor is the sample that the shard in turn lacks
                      although its soak is over. A promotion goes on without it.
                    type: string
                required:
                - phase
                type: object
              served:
                description: Served counts the shards that have a working leader,
                  as in "2/3".
                type: string
              serving:
                description: ServingStatus describes the serving pods in force. They
                  are also listed as the shard "serving".
                properties:
                  ports:
                    items:
                      format: int32
                      type: integer
                    type: array
                    x-kubernetes-list-type: atomic
                  ready:
                    description: Ready are the pods that connections go to.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              shards:
                items:
                  description: ShardStatus describes one shard.
                  properties:
                    keys:
                      description: Keys are the patterns on names and keys that the
                        shard serves besides its slots.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    leader:
                      description: Leader is the pod that may write for this shard.
                      type: string
                    load:
                      description: Load is what the leader's sidecar measured over
                        the last 30 s.
                      properties:
                        eventsPerMinute:
                          format: int64
                          type: integer
                        heaviest:
                          description: Heaviest are the namespaces or keys with most
                            of the shard's objects, events and writes of late.
                          items:
                            description: LoadShare is one namespace's or one key's
                              part of a shard's load.
                            properties:
                              key:
                                description: Key is the name or key of objects that
                                  are sharded by one.
                                type: string
                              namespace:
                                type: string
                              percent:
                                format: int32
                                type: integer
                            required:
                            - percent
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        objects:
                          format: int64
                          type: integer
                        writesPerMinute:
                          format: int64
                          type: integer
                      required:
                      - eventsPerMinute
                      - objects
                      - writesPerMinute
                      type: object
                    name:
                      type: string
                    namespaces:
                      description: Namespaces are the patterns that the shard serves
                        besides its slots.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    phase:
                      description: Phase is the shard's place in the rollout.
                      type: string
                    pods:
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    revision:
                      description: Revision is the hash of the leader's pod template.
                      type: string
                    slots:
                      description: Slots is the shard's share of the 256 hash slots.
                      format: int32
                      type: integer
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              unlistedLocks:
                description: UnlistedLocks are locks that the operator uses but spec.leaderElection
                  does not name.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              unlistedWrites:
                description: UnlistedWrites are resources that the operator writes
                  but spec.resources does not list. They are not fenced.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
