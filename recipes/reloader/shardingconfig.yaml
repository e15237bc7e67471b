apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: reloader}
spec:
  selector:
    matchLabels: {app: reloader-reloader}
  # With --enable-ha.
  leaderElection: {type: Lease, name: stakater-reloader-lock}
  resources:
  # Every pod keeps a ConfigMap about itself in Reloader's own namespace: name that here.
  - {apiGroups: [""], resources: [configmaps, secrets], sharedNamespaces: [reloader]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets]}
  - {apiGroups: [batch], resources: [cronjobs, jobs]}
  root: {shards: 3}
