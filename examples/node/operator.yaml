apiVersion: v1
kind: Namespace
metadata:
  name: node-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-operator
  namespace: node-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-operator
rules:
- {apiGroups: [node.example.com], resources: [notes], verbs: [list, watch]}
- {apiGroups: [node.example.com], resources: [notes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-operator}
subjects:
- {kind: ServiceAccount, name: node-operator, namespace: node-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-operator
  namespace: node-system
spec:
  replicas: 2
  # Without an election a shard has one pod, so a new pod must wait for the old one to go.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: node-operator}
  template:
    metadata:
      labels: {app: node-operator}
      annotations:
        ctrlmesh.dev/inject: "true"
        ctrlmesh.dev/sharding-config: node-operator
    spec:
      serviceAccountName: node-operator
      containers:
      - name: operator
        image: ctrlmesh.dev/node-operator:dev
        imagePullPolicy: IfNotPresent
        resources: {requests: {cpu: 10m, memory: 32Mi}}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  name: node-operator
  namespace: node-system
spec:
  selector:
    matchLabels: {app: node-operator}
  leaderElection: {type: None}
  resources:
  - {apiGroups: [node.example.com], resources: [notes]}
  root:
    shards: 2
  # The operator does nothing when a Note goes away, so it need not restart when its share changes.
  handoverPolicy: Live
