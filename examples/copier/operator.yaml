apiVersion: v1
kind: ServiceAccount
metadata: {name: copier, namespace: copier-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: copier-system}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: copier-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: copier-system}
subjects: [{kind: ServiceAccount, name: copier, namespace: copier-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: copier, namespace: copier-system}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: copier}}
  template:
    metadata: {labels: {app: copier}}
    spec:
      serviceAccountName: copier
      containers:
      - name: operator
        image: ctrlmesh.dev/copier:dev
        args: [--selector=copier=copier-system]
        resources: {requests: {cpu: 10m, memory: 32Mi}}
