apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: prometheus-operator, namespace: monitoring}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: prometheus-operator, app.kubernetes.io/component: controller}
  rules:
  - name: restarts
    action: Hold
    match: {effects: [Restart], unprompted: true}
    release: {concurrent: 2}
  - name: secrets
    action: Trip
    rate: {requests: 8, interval: 10m}
    match:
      resources: [{resources: [secrets], verbs: [delete]}]
  - name: statefulsets
    action: Trip
    rate: {requests: 1, interval: 10m}
    match:
      resources: [{apiGroups: [apps], resources: [statefulsets], verbs: [delete]}]
