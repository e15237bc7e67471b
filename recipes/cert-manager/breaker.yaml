apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: cert-manager, namespace: cert-manager}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cert-manager, app.kubernetes.io/component: controller}
  rules:
  # Each issuance ends with the deletion of one of these.
  - name: temporary-keys
    action: Allow
    match:
      resources:
      - resources: [secrets]
        verbs: [delete]
        objectSelector: {matchLabels: {cert-manager.io/next-private-key: "true"}}
  - name: deletes
    action: Trip
    rate: {requests: 10, interval: 1h}
    match:
      resources: [{resources: [secrets, certificates], verbs: [delete]}]
