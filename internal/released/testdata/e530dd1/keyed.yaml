apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  creationTimestamp: "2026-12-30T02:57:05Z"
  finalizers:
  - ctrlmesh.dev/sharding
  generation: 1
  name: keyed
  namespace: upgrade-h8rq8
  resourceVersion: "96889"
  uid: 67b7da5c-d58f-4961-a592-5fe4964aa134
spec:
  handoverPolicy: Restart
  labelPolicy: None
  leaderElection:
    name: other
    type: Lease
  resources:
  - apiGroups:
    - batch
    read: Own
    resources:
    - jobs
    shardBy: Name
    write: Own
  - apiGroups:
    - ""
    key:
      missing: Name
      owner: Job
    read: Own
    resources:
    - pods
    shardBy: Key
    write: Own
  rollout:
    checks:
      maxFailedPercent: 5
    onFailure: Undo
    shards:
    - '*'
    soak: 1h
  root:
    canary:
      keys:
      - test-*
    shards: 2
  selector:
    matchLabels:
      app: other
status:
  conditions:
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: No meshed pod in this namespace matches spec.selector (app=other).
    observedGeneration: 1
    reason: NoPods
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: No shard's writes are being refused.
    observedGeneration: 1
    reason: Working
    status: "True"
    type: Working
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: ""
    observedGeneration: 1
    reason: WorkloadSupported
    status: "True"
    type: WorkloadSupported
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: ""
    observedGeneration: 1
    reason: RolloutSupported
    status: "True"
    type: RolloutSupported
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: labelPolicy is None, so no object is labelled.
    observedGeneration: 1
    reason: Disabled
    status: "True"
    type: Labelled
  observedGeneration: 1
  pods: 0
  served: 0/3
  shards:
  - keys:
    - test-*
    name: canary
    slots: 0
  - name: "0"
    slots: 128
  - name: "1"
    slots: 128
