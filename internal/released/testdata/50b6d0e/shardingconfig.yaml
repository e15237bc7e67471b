apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  creationTimestamp: "2026-12-26T09:29:29Z"
  finalizers:
  - ctrlmesh.dev/sharding
  generation: 1
  name: widget
  namespace: upgrade-q4t68
  resourceVersion: "136561"
  uid: 4f3d186e-e020-421c-b2f6-9bec551e1727
spec:
  handoverPolicy: Restart
  labelPolicy: Managed
  leaderElection:
    name: widget-leader
    type: Lease
  resources:
  - apiGroups:
    - upgrade-q4t68.example.com
    read: Own
    resources:
    - widgets
    shardBy: Namespace
    write: Own
  - apiGroups:
    - apps
    read: Own
    resources:
    - deployments
    shardBy: Namespace
    write: Own
  rollout:
    shards:
    - canary
  root:
    canary:
      namespaces:
      - tenant-0
    shards: 2
  selector:
    matchLabels:
      app: widget-operator
status:
  conditions:
  - lastTransitionTime: "2026-12-26T09:29:43Z"
    message: Every shard has a leader.
    observedGeneration: 1
    reason: Ready
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-26T09:29:29Z"
    message: ""
    observedGeneration: 1
    reason: WorkloadSupported
    status: "True"
    type: WorkloadSupported
  - lastTransitionTime: "2026-12-26T09:29:29Z"
    message: ""
    observedGeneration: 1
    reason: RolloutSupported
    status: "True"
    type: RolloutSupported
  - lastTransitionTime: "2026-12-26T09:29:30Z"
    message: Every sharded object carries its slot label.
    observedGeneration: 1
    reason: Labelled
    status: "True"
    type: Labelled
  observedGeneration: 1
  pods: 3
  rollout:
    message: 'Holding shards "0", "1" at the old revision: extend spec.rollout.shards
      to go on.'
    phase: Held
    revision: 745586d445
  served: 3/3
  shards:
  - leader: widget-operator-745586d445-fpw27
    name: canary
    namespaces:
    - tenant-0
    phase: Updated
    pods:
    - widget-operator-745586d445-fpw27
    revision: 745586d445
    slots: 0
  - leader: widget-operator-8496c5f888-j8frv
    name: "0"
    phase: Held
    pods:
    - widget-operator-8496c5f888-j8frv
    revision: 8496c5f888
    slots: 128
  - leader: widget-operator-8496c5f888-x568q
    name: "1"
    phase: Held
    pods:
    - widget-operator-8496c5f888-x568q
    revision: 8496c5f888
    slots: 128
