# Generated from the kustomize base in manifests/ by `make generate`. Do not edit.
# docs/security.md gives the reason for each permission.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ctrlmesh-manager
  namespace: ctrlmesh-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-manager
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [limitranges, services]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leasecandidates]
  verbs: [list]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [get, list, watch, patch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, list, patch]
- apiGroups: [apps]
  resources: [controllerrevisions, daemonsets]
  verbs: [get, list]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [ctrlmesh.dev]
  resources: [shardingconfigs, circuitbreakers, faultinjections, cachefilters]
  verbs: [get, list, watch, update, patch]
- apiGroups: [ctrlmesh.dev]
  resources:
  - shardingconfigs/status
  - shardingconfigs/finalizers
  - circuitbreakers/status
  - circuitbreakers/finalizers
  - faultinjections/status
  - faultinjections/finalizers
  - cachefilters/status
  verbs: [get, update, patch]
# To ask whether the apiserver accepts a CacheFilter's selector. It reads only objects of this name.
- apiGroups: ["*"]
  resources: ["*"]
  resourceNames: [ctrlmesh-selector-probe]
  verbs: [list]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  verbs: [get, list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [ctrlmesh-inject, ctrlmesh-slots]
  verbs: [get, list, watch, update, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [ctrlmesh-validate]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ctrlmesh-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctrlmesh-manager}
subjects:
- {kind: ServiceAccount, name: ctrlmesh-manager, namespace: ctrlmesh-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ctrlmesh-manager
  namespace: ctrlmesh-system
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [ctrlmesh-webhook]
  verbs: [get, list, watch, update]
# RBAC cannot limit create to a name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ctrlmesh-manager
  namespace: ctrlmesh-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ctrlmesh-manager}
subjects:
- {kind: ServiceAccount, name: ctrlmesh-manager, namespace: ctrlmesh-system}
