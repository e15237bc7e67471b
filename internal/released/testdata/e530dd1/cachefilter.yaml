apiVersion: ctrlmesh.dev/v1alpha1
kind: CacheFilter
metadata:
  creationTimestamp: "2026-12-30T02:57:05Z"
  generation: 1
  name: other
  namespace: upgrade-h8rq8
  resourceVersion: "96881"
  uid: 76504c2f-ab91-447f-94c3-37ddf6a8438e
spec:
  rules:
  - apiGroups:
    - ""
    fieldSelector: type != helm.sh/release.v1
    resources:
    - secrets
  - apiGroups:
    - '*'
    resources:
    - '*'
    stripManagedFields: true
  selector:
    matchLabels:
      app: other
status:
  conditions:
  - lastTransitionTime: "2026-12-30T02:57:05Z"
    message: 'The selector matches no meshed pod in this namespace. Check it, and
      that the workload has ctrlmesh.dev/inject: "true".'
    observedGeneration: 1
    reason: NoPods
    status: "False"
    type: Ready
  enforcing: 0/0
  observedGeneration: 1
