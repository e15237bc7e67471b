apiVersion: v1
kind: Namespace
metadata:
  name: java-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: java-operator
  namespace: java-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: java-operator
rules:
- {apiGroups: [java.example.com], resources: [notes], verbs: [get, list, watch]}
- {apiGroups: [java.example.com], resources: [notes/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: java-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: java-operator}
subjects:
- {kind: ServiceAccount, name: java-operator, namespace: java-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: java-operator
  namespace: java-system
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [java-operator], verbs: [get, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: java-operator
  namespace: java-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: java-operator}
subjects:
- {kind: ServiceAccount, name: java-operator, namespace: java-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: java-operator
  namespace: java-system
spec:
  replicas: 2
  selector:
    matchLabels: {app: java-operator}
  template:
    metadata:
      labels: {app: java-operator}
      annotations:
        ctrlmesh.dev/inject: "true"
        ctrlmesh.dev/sharding-config: java-operator
    spec:
      serviceAccountName: java-operator
      containers:
      - name: operator
        image: ctrlmesh.dev/java-operator:dev
        imagePullPolicy: IfNotPresent
        resources: {requests: {cpu: 10m, memory: 32Mi}}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  name: java-operator
  namespace: java-system
spec:
  selector:
    matchLabels: {app: java-operator}
  leaderElection: {type: Lease, name: java-operator}
  resources:
  - {apiGroups: [java.example.com], resources: [notes]}
  root:
    shards: 2
  # The operator does nothing when a Note goes away, so it need not restart when its share changes.
  handoverPolicy: Live
