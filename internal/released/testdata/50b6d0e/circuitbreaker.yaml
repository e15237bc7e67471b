apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata:
  creationTimestamp: "2026-12-26T09:29:43Z"
  generation: 1
  name: guard
  namespace: upgrade-q4t68
  resourceVersion: "136662"
  uid: 1c5a748c-08cd-4bbb-8dd9-656f2b29b50c
spec:
  mode: Enforce
  rules:
  - action: Trip
    match:
      resources:
      - names:
        - widget-deleted-*
        resources:
        - events
        verbs:
        - create
    name: farewells
    rate:
      interval: 24h
      requests: 1
  selector: {}
status:
  conditions:
  - lastTransitionTime: "2026-12-26T09:29:43Z"
    message: Every selected pod has this version.
    observedGeneration: 1
    reason: Enforced
    status: "True"
    type: Ready
  enforcing: 4/4
  observedGeneration: 1
  rules:
  - matched: 13
    name: farewells
    openedAt: "2026-12-26T09:29:44Z"
    openedBy: widget-operator-8496c5f888-j8frv
    refused: 12
    state: Open
  state: Open
