# The sweeper as three shards. It can touch only the namespace that this is applied to.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sweeper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sweeper}
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [owners], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, delete, deletecollection]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sweeper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sweeper}
subjects: [{kind: ServiceAccount, name: sweeper}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: owners}
data: {shop: ""}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: sweeper}
spec:
  selector: {matchLabels: {app: sweeper}}
  leaderElection: {type: Lease, name: sweeper-leader}
  resources:
  - {apiGroups: [""], resources: [pods], shardBy: Name}
  labelPolicy: None
  root: {shards: 3}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sweeper}
spec:
  replicas: 3
  selector: {matchLabels: {app: sweeper}}
  template:
    metadata:
      labels: {app: sweeper}
      annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: sweeper}
    spec:
      serviceAccountName: sweeper
      containers:
      - name: operator
        image: ctrlmesh.dev/sweeper:dev
        resources: {requests: {cpu: 10m, memory: 32Mi}}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
