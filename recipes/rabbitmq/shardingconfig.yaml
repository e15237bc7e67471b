apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: rabbitmq-cluster-operator, namespace: rabbitmq-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rabbitmq-cluster-operator}
  leaderElection: {type: Lease, name: rabbitmq-cluster-operator-leader-election}
  resources:
  - {apiGroups: [rabbitmq.com], resources: [rabbitmqclusters]}
  - {apiGroups: [""], resources: [configmaps, secrets, serviceaccounts, services], sharedNamespaces: [rabbitmq-system]}
  - {apiGroups: [apps], resources: [statefulsets], sharedNamespaces: [rabbitmq-system]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], sharedNamespaces: [rabbitmq-system]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], sharedNamespaces: [rabbitmq-system]}
  root: {shards: 3}
