apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: external-secrets, namespace: external-secrets}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: external-secrets, app.kubernetes.io/instance: external-secrets}
  rules:
  - name: secrets
    action: Trip
    rate: {requests: 7, interval: 10m}
    match:
      resources: [{resources: [secrets], verbs: [delete]}]
