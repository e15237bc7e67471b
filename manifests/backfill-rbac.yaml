# Lets the manager put slot labels on existing objects. Narrow it to the resources that you shard.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-backfill
rules:
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ctrlmesh-backfill
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctrlmesh-backfill}
subjects:
- {kind: ServiceAccount, name: ctrlmesh-manager, namespace: ctrlmesh-system}
