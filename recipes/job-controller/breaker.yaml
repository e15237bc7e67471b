apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: job-controller}
spec:
  selector:
    matchLabels: {app: job-controller}
  rules:
  # It deletes pods only when a Job is suspended, scaled down or past its deadline.
  - name: deletes
    action: Trip
    rate: {requests: 500, interval: 10m}
    match:
      resources: [{resources: [pods], verbs: [delete]}]
