apiVersion: v1
kind: Namespace
metadata:
  name: ruby-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ruby-operator
  namespace: ruby-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ruby-operator
rules:
- {apiGroups: [ruby.example.com], resources: [notes], verbs: [list, watch]}
- {apiGroups: [ruby.example.com], resources: [notes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ruby-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ruby-operator}
subjects:
- {kind: ServiceAccount, name: ruby-operator, namespace: ruby-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ruby-operator
  namespace: ruby-system
spec:
  replicas: 2
  # Without an election a shard has one pod, so a new pod must wait for the old one to go.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: ruby-operator}
  template:
    metadata:
      labels: {app: ruby-operator}
      annotations:
        ctrlmesh.dev/inject: "true"
        ctrlmesh.dev/sharding-config: ruby-operator
    spec:
      serviceAccountName: ruby-operator
      containers:
      - name: operator
        image: ctrlmesh.dev/ruby-operator:dev
        imagePullPolicy: IfNotPresent
        resources: {requests: {cpu: 10m, memory: 32Mi}}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  name: ruby-operator
  namespace: ruby-system
spec:
  selector:
    matchLabels: {app: ruby-operator}
  leaderElection: {type: None}
  resources:
  - {apiGroups: [ruby.example.com], resources: [notes]}
  root:
    shards: 2
  # The operator does nothing when a Note goes away, so it need not restart when its share changes.
  handoverPolicy: Live
