apiVersion: v1
items:
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/budgets: '{"rules":{"farewells":{"spent":1,"at":"2026-12-26T09:29:44.346456495Z","openedAt":"2026-12-26T09:29:44.362475497Z","openedBy":"widget-operator-8496c5f888-j8frv"}}}'
      ctrlmesh.dev/rounds: ""
    creationTimestamp: "2026-12-26T09:29:43Z"
    labels:
      ctrlmesh.dev/managed: budgets
    name: ctrlmesh-breaker-1c5a748c-08cd-4bbb-8dd9-656f2b29b50c
    namespace: upgrade-q4t68
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      controller: true
      kind: CircuitBreaker
      name: guard
      uid: 1c5a748c-08cd-4bbb-8dd9-656f2b29b50c
    resourceVersion: "136643"
    uid: 3365c5a3-50fc-48c3-b696-496176822d56
  spec: {}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798277382126,"started":"2026-12-26T09:29:43.131696108Z","version":"dev","traffic":{"sources":{"1c5a748c-08cd-4bbb-8dd9-656f2b29b50c":{"version":"1/"},"910c9084-2b55-4b2b-a150-23e2cdeaed0a":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-26T09:29:42Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-4832018c-20f8-41b9-865e-07170e4839c7
    namespace: upgrade-q4t68
    resourceVersion: "136659"
    uid: 357c39dd-3e97-4bcd-aeff-6ef75dd89b82
  spec:
    renewTime: "2026-12-26T09:29:44.636872Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798277372371,"config":"widget","viewed":["deployments.apps","widgets.upgrade-q4t68.example.com"],"leadingSince":"2026-12-26T09:29:34.353238134Z","started":"2026-12-26T09:29:32.204474298Z","version":"dev","traffic":{"tripped":["guard/farewells"],"sources":{"1c5a748c-08cd-4bbb-8dd9-656f2b29b50c":{"version":"1/","rules":{"farewells":{"matched":7,"refused":6}}},"910c9084-2b55-4b2b-a150-23e2cdeaed0a":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-26T09:29:30Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-6733de78-62c3-47d5-8167-3d315ce8d808
    namespace: upgrade-q4t68
    resourceVersion: "136656"
    uid: 80af0c33-c719-4e55-8986-7796978aa5de
  spec:
    renewTime: "2026-12-26T09:29:44.623279Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798277377143,"config":"widget","viewed":["deployments.apps","widgets.upgrade-q4t68.example.com"],"leadingSince":"2026-12-26T09:29:43.41641432Z","started":"2026-12-26T09:29:37.092842198Z","version":"dev","traffic":{"sources":{"1c5a748c-08cd-4bbb-8dd9-656f2b29b50c":{"version":"1/"},"910c9084-2b55-4b2b-a150-23e2cdeaed0a":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-26T09:29:35Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-dae25b94-d82e-45b0-b4b4-d5914a0d81bb
    namespace: upgrade-q4t68
    resourceVersion: "136658"
    uid: 517a2c14-853a-4933-b77d-786c6ece1954
  spec:
    renewTime: "2026-12-26T09:29:44.639164Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798277372371,"config":"widget","viewed":["deployments.apps","widgets.upgrade-q4t68.example.com"],"leadingSince":"2026-12-26T09:29:34.35152932Z","started":"2026-12-26T09:29:32.198606026Z","version":"dev","traffic":{"sources":{"1c5a748c-08cd-4bbb-8dd9-656f2b29b50c":{"version":"1/","rules":{"farewells":{"matched":6,"refused":6}}},"910c9084-2b55-4b2b-a150-23e2cdeaed0a":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-26T09:29:30Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-e7938b28-7476-4376-bd97-a4d4705b1eb7
    namespace: upgrade-q4t68
    resourceVersion: "136657"
    uid: 3ec443b1-e5f7-4faf-95ab-ea657c30d635
  spec:
    renewTime: "2026-12-26T09:29:44.622963Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-26T09:29:30Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.0
    namespace: upgrade-q4t68
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: 4f3d186e-e020-421c-b2f6-9bec551e1727
    resourceVersion: "136651"
    uid: 6c085c17-7f6d-440d-bfd6-030dfb7a99a6
  spec:
    acquireTime: "2026-12-26T09:29:34.336944Z"
    holderIdentity: widget-operator-8496c5f888-j8frv_e7d9b57c-4a8d-441c-983c-53ae309080b9
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-26T09:29:44.421800Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-26T09:29:30Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.1
    namespace: upgrade-q4t68
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: 4f3d186e-e020-421c-b2f6-9bec551e1727
    resourceVersion: "136652"
    uid: 60e47fda-d0ac-4ab5-be3e-acf80626ea71
  spec:
    acquireTime: "2026-12-26T09:29:34.331439Z"
    holderIdentity: widget-operator-8496c5f888-x568q_955f8280-3c7a-40c5-bc80-096b007e2f8d
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-26T09:29:44.459923Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-26T09:29:30Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.canary
    namespace: upgrade-q4t68
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: 4f3d186e-e020-421c-b2f6-9bec551e1727
    resourceVersion: "136558"
    uid: 9ed32b90-66ad-4ef2-adc1-0e18f29cf974
  spec:
    acquireTime: "2026-12-26T09:29:43.402883Z"
    holderIdentity: widget-operator-745586d445-fpw27_a8f889e4-2dec-4eb5-ae49-87fecd87ebaf
    leaseDurationSeconds: 15
    leaseTransitions: 1
    renewTime: "2026-12-26T09:29:43.423985Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-26T09:29:30Z"
    name: widget-leader
    namespace: upgrade-q4t68
    resourceVersion: "136224"
    uid: dcd58458-31a8-476c-960d-a4641db93a97
  spec:
    acquireTime: "2026-12-26T09:29:30.540984Z"
    holderIdentity: ctrlmesh.dev/upgrade-q4t68/widget/1798277369983
    leaseDurationSeconds: 315360000
    renewTime: "2026-12-26T09:29:30.540984Z"
kind: List
metadata:
  resourceVersion: ""
