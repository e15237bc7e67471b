apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: argo-rollouts, namespace: argo-rollouts}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argo-rollouts}
  leaderElection: {type: Lease, name: argo-rollouts-controller-lock}
  # ClusterAnalysisTemplates are only read, and are left out so that every shard has them all.
  resources:
  - {apiGroups: [argoproj.io], resources: [rollouts, experiments, analysisruns, analysistemplates]}
  - {apiGroups: [apps], resources: [replicasets, deployments]}
  - {apiGroups: [""], resources: [pods, services]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses]}
  - {apiGroups: [batch], resources: [jobs]}
  root: {shards: 3}
