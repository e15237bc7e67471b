apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: sweeper}
spec:
  selector: {matchLabels: {app: sweeper}}
  rules:
  - name: pod-deletes
    match:
      resources: [{apiGroups: [""], resources: [pods], verbs: [delete]}]
    action: Trip
    rate: {requests: 10, interval: 1h}
