apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  name: job-controller
spec:
  selector:
    matchLabels: {app: job-controller}
  leaderElection: {type: Lease, name: kube-controller-manager}
  resources:
  - {apiGroups: [batch], resources: [jobs], shardBy: Name}
  # The label outlasts the owner reference, so the shard that made a pod also removes its finalizer.
  - {apiGroups: [""], resources: [pods], shardBy: Key, key: {label: batch.kubernetes.io/job-name, missing: Name}}
  root:
    shards: 3
