# This looks right, and would delete most copies. Preview it, and do not apply it.
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: copier, namespace: copier-system}
spec:
  selector: {matchLabels: {app: copier}}
  leaderElection: {type: None}
  resources:
  - {apiGroups: [""], resources: [configmaps]}
  root: {shards: 3}
