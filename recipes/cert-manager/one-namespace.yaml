# In place of shardingconfig.yaml, where one namespace has most of the Certificates. Not for ACME or annotated Ingresses.
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: cert-manager, namespace: cert-manager}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cert-manager, app.kubernetes.io/component: controller}
  leaderElection: {type: Lease, name: cert-manager-controller, namespace: kube-system}
  resources:
  - {apiGroups: [cert-manager.io], resources: [certificates], shardBy: Name}
  - {apiGroups: [cert-manager.io], resources: [certificaterequests], shardBy: Key, key: {owner: Certificate, missing: Name}}
  # Issuers' Secrets and the temporary ones with a next private key have no such annotation.
  - {apiGroups: [""], resources: [secrets], shardBy: Key, key: {annotation: cert-manager.io/certificate-name, missing: Shared}, sharedNamespaces: [cert-manager]}
  - {apiGroups: [cert-manager.io], resources: [issuers, clusterissuers], read: All, write: Primary}
  root: {shards: 3}
