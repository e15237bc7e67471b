apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: rabbitmq-cluster-operator, namespace: rabbitmq-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rabbitmq-cluster-operator}
  rules:
  - name: restarts
    action: Hold
    match: {effects: [Restart], unprompted: true}
    release: {concurrent: 2}
