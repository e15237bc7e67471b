apiVersion: v1
kind: Namespace
metadata:
  name: python-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: python-operator
  namespace: python-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: python-operator
rules:
- {apiGroups: [python.example.com], resources: [notes], verbs: [list, watch]}
- {apiGroups: [python.example.com], resources: [notes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: python-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: python-operator}
subjects:
- {kind: ServiceAccount, name: python-operator, namespace: python-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: python-operator
  namespace: python-system
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [python-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: python-operator
  namespace: python-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: python-operator}
subjects:
- {kind: ServiceAccount, name: python-operator, namespace: python-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: python-operator
  namespace: python-system
spec:
  replicas: 2
  selector:
    matchLabels: {app: python-operator}
  template:
    metadata:
      labels: {app: python-operator}
      annotations:
        ctrlmesh.dev/inject: "true"
        ctrlmesh.dev/sharding-config: python-operator
    spec:
      serviceAccountName: python-operator
      containers:
      - name: operator
        image: ctrlmesh.dev/python-operator:dev
        imagePullPolicy: IfNotPresent
        resources: {requests: {cpu: 10m, memory: 32Mi}}
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata:
  name: python-operator
  namespace: python-system
spec:
  selector:
    matchLabels: {app: python-operator}
  leaderElection: {type: ConfigMap, name: python-operator}
  resources:
  - {apiGroups: [python.example.com], resources: [notes]}
  root:
    shards: 2
  # The operator does nothing when a Note goes away, so it need not restart when its share changes.
  handoverPolicy: Live
