# For the time of an upgrade only: it also holds the rotation of a Secret.
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: upgrade, namespace: external-secrets}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: external-secrets}
  rules:
  - name: secrets
    action: Hold
    match:
      resources: [{resources: [secrets], verbs: [update, patch, delete]}]
      unprompted: true
    release: {concurrent: 2, approval: Manual}
