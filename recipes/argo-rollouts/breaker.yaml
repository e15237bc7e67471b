apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: argo-rollouts, namespace: argo-rollouts}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argo-rollouts}
  rules:
  # It deletes one old ReplicaSet for each update beyond revisionHistoryLimit, and evicts pods to restart a Rollout.
  - name: deletes
    action: Trip
    rate: {requests: 200, interval: 10m}
    match:
      resources: [{resources: [replicasets, pods], verbs: [delete]}]
