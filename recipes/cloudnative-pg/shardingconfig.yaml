# It needs four replicas: one for each shard, and one to answer the webhooks.
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: cnpg-controller-manager, namespace: cnpg-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cloudnative-pg}
  leaderElection: {type: Lease, name: db9c8771.cnpg.io}
  resources:
  - {apiGroups: [postgresql.cnpg.io], resources: [backups, clusters, databaseroles, failoverquorums, imagecatalogs, poolers, scheduledbackups]}
  # The operator's settings, its CA and its plugins' Services are in its own namespace.
  - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims, pods, secrets, serviceaccounts, services], sharedNamespaces: [cnpg-system]}
  - {apiGroups: [apps], resources: [deployments], sharedNamespaces: [cnpg-system]}
  - {apiGroups: [batch], resources: [jobs], sharedNamespaces: [cnpg-system]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], sharedNamespaces: [cnpg-system]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], sharedNamespaces: [cnpg-system]}
  # Each Cluster owns a Lease. A shard that saw another's go would try to clean up that namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], sharedNamespaces: [cnpg-system]}
  # Every pod writes the CA into them when it starts.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], read: All, write: Any}
  root: {shards: 3}
  serving: {pods: 1, ports: [9443]}
