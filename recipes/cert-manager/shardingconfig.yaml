apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: cert-manager, namespace: cert-manager}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cert-manager, app.kubernetes.io/component: controller}
  leaderElection: {type: Lease, name: cert-manager-controller, namespace: kube-system}
  resources:
  - {apiGroups: [cert-manager.io], resources: [certificates, certificaterequests, issuers]}
  - {apiGroups: [acme.cert-manager.io], resources: [orders, challenges]}
  # Certificates of every shard refer to them.
  - {apiGroups: [cert-manager.io], resources: [clusterissuers], read: All, write: Primary}
  # The Secrets of ClusterIssuers are in --cluster-resource-namespace.
  - {apiGroups: [""], resources: [secrets], sharedNamespaces: [cert-manager]}
  - {apiGroups: [""], resources: [pods, services]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses]}
  root: {shards: 3}
