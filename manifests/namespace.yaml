apiVersion: v1
kind: Namespace
metadata:
  name: ctrlmesh-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
