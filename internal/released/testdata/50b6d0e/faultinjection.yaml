apiVersion: ctrlmesh.dev/v1alpha1
kind: FaultInjection
metadata:
  creationTimestamp: "2026-12-26T09:29:44Z"
  generation: 1
  name: slow
  namespace: upgrade-q4t68
  resourceVersion: "136663"
  uid: 910c9084-2b55-4b2b-a150-23e2cdeaed0a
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
  - lastTransitionTime: "2026-12-26T09:29:44Z"
    message: Every selected pod has this version.
    observedGeneration: 1
    reason: Enforced
    status: "True"
    type: Ready
  endsAt: "2026-12-26T10:29:44Z"
  enforcing: 4/4
  faults:
  - name: slow
    state: Active
  observedGeneration: 1
  state: Active
