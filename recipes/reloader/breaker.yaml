apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: reloader}
spec:
  selector:
    matchLabels: {app: reloader-reloader}
  rules:
  # Each of these writes restarts a workload's pods.
  - name: restarts
    action: Trip
    rate: {requests: 100, interval: 10m}
    match:
      resources: [{apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [update, patch]}]
