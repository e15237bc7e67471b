apiVersion: ctrlmesh.dev/v1alpha1
kind: FaultInjection
metadata:
  creationTimestamp: "2026-12-30T02:57:04Z"
  generation: 1
  name: slow
  namespace: upgrade-h8rq8
  resourceVersion: "96877"
  uid: c787af9a-7338-46cd-a0ad-e3d3ca04d0c3
spec:
  duration: 1h
  faults:
  - delay: 1ms
    match:
      resources:
      - resources:
        - deployments
    name: slow
    percent: 1
  selector: {}
status:
  conditions:
  - lastTransitionTime: "2026-12-30T02:57:04Z"
    message: Every selected pod has this version.
    observedGeneration: 1
    reason: Enforced
    status: "True"
    type: Ready
  endsAt: "2026-12-30T03:57:04Z"
  enforcing: 4/4
  faults:
  - name: slow
    state: Active
  observedGeneration: 1
  state: Active
