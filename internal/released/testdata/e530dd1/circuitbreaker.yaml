apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata:
  creationTimestamp: "2026-12-30T02:56:44Z"
  generation: 1
  name: guard
  namespace: upgrade-h8rq8
  resourceVersion: "96838"
  uid: 3b697d09-cc03-4a1e-aa67-546c6c77d8ee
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
  - lastTransitionTime: "2026-12-30T02:56:44Z"
    message: Every selected pod has this version.
    observedGeneration: 1
    reason: Enforced
    status: "True"
    type: Ready
  enforcing: 4/4
  observedGeneration: 1
  rules:
  - matched: 25
    name: farewells
    openedAt: "2026-12-30T02:56:44Z"
    openedBy: widget-operator-f995979cd-vb95s
    refused: 24
    state: Open
  spent:
  - name: widget-deleted-
    namespace: upgrade-h8rq8
    pod: widget-operator-f995979cd-p4lls
    resource: events
    rule: farewells
    time: "2026-12-30T02:56:44.824529Z"
    verb: create
  state: Open
