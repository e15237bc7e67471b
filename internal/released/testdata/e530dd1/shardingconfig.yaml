apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  creationTimestamp: "2026-12-30T02:56:29Z"
  finalizers:
  - ctrlmesh.dev/sharding
  generation: 1
  name: widget
  namespace: upgrade-h8rq8
  resourceVersion: "96879"
  uid: fbaa4d43-001e-45ce-bcdb-0fc5567079c2
spec:
  handoverPolicy: Restart
  labelPolicy: Managed
  leaderElection:
    name: widget-leader
    type: Lease
  resources:
  - apiGroups:
    - upgrade-h8rq8.example.com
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
  - lastTransitionTime: "2026-12-30T02:56:44Z"
    message: Every shard has a leader.
    observedGeneration: 1
    reason: Ready
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-30T02:56:29Z"
    message: No shard's writes are being refused.
    observedGeneration: 1
    reason: Working
    status: "True"
    type: Working
  - lastTransitionTime: "2026-12-30T02:56:29Z"
    message: ""
    observedGeneration: 1
    reason: WorkloadSupported
    status: "True"
    type: WorkloadSupported
  - lastTransitionTime: "2026-12-30T02:56:29Z"
    message: ""
    observedGeneration: 1
    reason: RolloutSupported
    status: "True"
    type: RolloutSupported
  - lastTransitionTime: "2026-12-30T02:56:29Z"
    message: The sharded objects carry their slot labels.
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
    revision: 7d68b44cf
  served: 3/3
  shards:
  - leader: widget-operator-7d68b44cf-p8gp7
    name: canary
    namespaces:
    - tenant-0
    phase: Updated
    pods:
    - widget-operator-7d68b44cf-p8gp7
    revision: 7d68b44cf
    slots: 0
  - leader: widget-operator-f995979cd-p4lls
    load:
      eventsPerMinute: 69
      heaviest:
      - namespace: tenant-1
        percent: 27
      - namespace: tenant-7
        percent: 25
      - namespace: tenant-8
        percent: 25
      objects: 6
      writesPerMinute: 33
    name: "0"
    phase: Held
    pods:
    - widget-operator-f995979cd-p4lls
    revision: f995979cd
    slots: 128
  - leader: widget-operator-f995979cd-vb95s
    load:
      eventsPerMinute: 118
      heaviest:
      - namespace: tenant-10
        percent: 16
      - namespace: tenant-3
        percent: 15
      - namespace: tenant-4
        percent: 15
      objects: 12
      writesPerMinute: 67
    name: "1"
    phase: Held
    pods:
    - widget-operator-f995979cd-vb95s
    revision: f995979cd
    slots: 128
