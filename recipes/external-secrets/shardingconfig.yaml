apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: external-secrets, namespace: external-secrets}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: external-secrets, app.kubernetes.io/instance: external-secrets}
  leaderElection: {type: Lease, name: external-secrets-controller}
  resources:
  - {apiGroups: [external-secrets.io], resources: [externalsecrets, pushsecrets, secretstores]}
  - {apiGroups: [generators.external-secrets.io], resources: [generatorstates]}
  - {apiGroups: [external-secrets.io], resources: [clustersecretstores], read: All, write: Primary}
  - {apiGroups: [""], resources: [secrets], sharedNamespaces: [external-secrets]}
  root: {shards: 3}
