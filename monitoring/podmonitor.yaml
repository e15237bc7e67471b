# For the Prometheus Operator: scrapes every proxy, and the manager.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: ctrlmesh-proxy, namespace: ctrlmesh-system}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {ctrlmesh.dev/meshed: "true"}
  podMetricsEndpoints:
  - port: ctrlmesh-admin
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: ctrlmesh-manager, namespace: ctrlmesh-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ctrlmesh}
  podMetricsEndpoints:
  - port: metrics
