# For labelPolicy: Managed only. Add list, watch and patch on the resources that the manager is to put slot labels on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-backfill
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ctrlmesh-backfill
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctrlmesh-backfill}
subjects:
- {kind: ServiceAccount, name: ctrlmesh-manager, namespace: ctrlmesh-system}
