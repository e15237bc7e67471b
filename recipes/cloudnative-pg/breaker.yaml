apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: cnpg-controller-manager, namespace: cnpg-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cloudnative-pg}
  rules:
  - name: restarts
    action: Hold
    match: {effects: [Restart], unprompted: true}
    release: {concurrent: 2}
