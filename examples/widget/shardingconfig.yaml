apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: widget, namespace: widget-system}
spec:
  selector: {matchLabels: {app: widget-operator}}
  leaderElection: {type: Lease, name: widget-leader}
  resources:
  - {apiGroups: [example.com], resources: [widgets]}
  - {apiGroups: [apps], resources: [deployments]}
  root: {shards: 3}
