apiVersion: v2
name: ctrlmesh
description: Sharding, circuit breakers and fault injection for unmodified Kubernetes operators
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
