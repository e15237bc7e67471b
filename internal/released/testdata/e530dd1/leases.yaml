apiVersion: v1
items:
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/budgets: '{"rules":{"farewells":{"spent":1,"at":"2026-12-30T02:56:44.824618576Z","openedAt":"2026-12-30T02:56:44.842722747Z","openedBy":"widget-operator-f995979cd-vb95s","openedByUID":"5699a5b7-8b86-4c77-a807-13f055c203e0"}}}'
      ctrlmesh.dev/rounds: ""
      ctrlmesh.dev/spent: '[{"time":"2026-12-30T02:56:44.824529Z","rule":"farewells","pod":"widget-operator-f995979cd-p4lls","verb":"create","resource":"events","namespace":"upgrade-h8rq8","name":"widget-deleted-"}]'
    creationTimestamp: "2026-12-30T02:56:44Z"
    labels:
      ctrlmesh.dev/managed: budgets
    name: ctrlmesh-breaker-3b697d09-cc03-4a1e-aa67-546c6c77d8ee
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      controller: true
      kind: CircuitBreaker
      name: guard
      uid: 3b697d09-cc03-4a1e-aa67-546c6c77d8ee
    resourceVersion: "96699"
    uid: 2d5c8d93-7199-49f0-a711-6542ee590d0f
  spec: {}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798599396728,"config":"widget","viewed":["deployments.apps","widgets.upgrade-h8rq8.example.com"],"leadingSince":"2026-12-30T02:56:44.111782047Z","started":"2026-12-30T02:56:36.594061033Z","version":"dev","features":["refusals","keys","checks","objectSelector","cacheFilters"],"traffic":{"sources":{"3b697d09-cc03-4a1e-aa67-546c6c77d8ee":{"version":"1/"},"c787af9a-7338-46cd-a0ad-e3d3ca04d0c3":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-30T02:56:35Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-23e99bbb-9641-4b29-85a1-2a84071b63c5
    namespace: upgrade-h8rq8
    resourceVersion: "96874"
    uid: f604798f-59a0-45c0-a888-57a07981fedc
  spec:
    renewTime: "2026-12-30T02:57:04.805293Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798599391822,"config":"widget","viewed":["deployments.apps","widgets.upgrade-h8rq8.example.com"],"leadingSince":"2026-12-30T02:56:33.816106932Z","started":"2026-12-30T02:56:31.684541436Z","version":"dev","features":["refusals","keys","checks","objectSelector","cacheFilters"],"load":{"objects":12,"eventsPerMinute":118,"writesPerMinute":67,"heaviest":[{"name":"tenant-10","percent":16},{"name":"tenant-3","percent":15},{"name":"tenant-4","percent":15}]},"traffic":{"tripped":["guard/farewells"],"sources":{"3b697d09-cc03-4a1e-aa67-546c6c77d8ee":{"version":"1/","rules":{"farewells":{"matched":12,"refused":12}}},"c787af9a-7338-46cd-a0ad-e3d3ca04d0c3":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-30T02:56:30Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-5699a5b7-8b86-4c77-a807-13f055c203e0
    namespace: upgrade-h8rq8
    resourceVersion: "96873"
    uid: ccf8718a-0f83-49c8-bf2e-0937cfecc2c7
  spec:
    renewTime: "2026-12-30T02:57:04.812532Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798599391822,"config":"widget","viewed":["deployments.apps","widgets.upgrade-h8rq8.example.com"],"leadingSince":"2026-12-30T02:56:33.789126385Z","started":"2026-12-30T02:56:31.644492127Z","version":"dev","features":["refusals","keys","checks","objectSelector","cacheFilters"],"load":{"objects":6,"eventsPerMinute":69,"writesPerMinute":33,"heaviest":[{"name":"tenant-1","percent":27},{"name":"tenant-7","percent":25},{"name":"tenant-8","percent":25}]},"traffic":{"sources":{"3b697d09-cc03-4a1e-aa67-546c6c77d8ee":{"version":"1/","rules":{"farewells":{"matched":13,"refused":12}}},"c787af9a-7338-46cd-a0ad-e3d3ca04d0c3":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-30T02:56:30Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-5dea9554-8900-4772-92f4-34f20cc03bc7
    namespace: upgrade-h8rq8
    resourceVersion: "96875"
    uid: 3aabdd2c-39c1-4b1a-877e-e796f4945520
  spec:
    renewTime: "2026-12-30T02:57:04.812623Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/ack: '{"epoch":1798599401644,"started":"2026-12-30T02:56:42.697183561Z","version":"dev","features":["refusals","keys","checks","objectSelector","cacheFilters"],"traffic":{"sources":{"3b697d09-cc03-4a1e-aa67-546c6c77d8ee":{"version":"1/"},"c787af9a-7338-46cd-a0ad-e3d3ca04d0c3":{"version":"1/"}}}}'
    creationTimestamp: "2026-12-30T02:56:41Z"
    labels:
      ctrlmesh.dev/managed: ack
    name: ctrlmesh-pod-d5c1eeea-dd8a-48db-8704-49a8fe0ee3d4
    namespace: upgrade-h8rq8
    resourceVersion: "96872"
    uid: ea1400b1-2139-4d2d-8441-9b3a112dfb3d
  spec:
    renewTime: "2026-12-30T02:57:04.805229Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:57:05Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.keyed.0
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: keyed
      uid: 67b7da5c-d58f-4961-a592-5fe4964aa134
    resourceVersion: "96887"
    uid: 20fd24e9-c1fd-43eb-87fa-ac8d9c2396be
  spec: {}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:57:05Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.keyed.1
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: keyed
      uid: 67b7da5c-d58f-4961-a592-5fe4964aa134
    resourceVersion: "96888"
    uid: 285bf6fe-37df-4940-bd2d-2f489cc420a4
  spec: {}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:57:05Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.keyed.canary
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: keyed
      uid: 67b7da5c-d58f-4961-a592-5fe4964aa134
    resourceVersion: "96886"
    uid: 3c272546-2dd3-4413-914d-a3493e6b215b
  spec: {}
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.0
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: fbaa4d43-001e-45ce-bcdb-0fc5567079c2
    resourceVersion: "96902"
    uid: 5cda3a68-583d-42b8-81b4-457f3a1cd74c
  spec:
    acquireTime: "2026-12-30T02:56:33.773348Z"
    holderIdentity: widget-operator-f995979cd-p4lls_2889f160-bcd1-4621-bb29-5cd61f95a07d
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-30T02:57:09.936133Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.1
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: fbaa4d43-001e-45ce-bcdb-0fc5567079c2
    resourceVersion: "96903"
    uid: db98188a-e85c-4623-b864-da7a9f48e482
  spec:
    acquireTime: "2026-12-30T02:56:33.764516Z"
    holderIdentity: widget-operator-f995979cd-vb95s_bf89ff81-c575-49a2-a86c-f8ac6bbf5d70
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-30T02:57:09.947702Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    labels:
      ctrlmesh.dev/managed: lock
    name: ctrlmesh.widget.canary
    namespace: upgrade-h8rq8
    ownerReferences:
    - apiVersion: ctrlmesh.dev/v1alpha1
      kind: ShardingConfig
      name: widget
      uid: fbaa4d43-001e-45ce-bcdb-0fc5567079c2
    resourceVersion: "96904"
    uid: 820aa2b0-0e56-4267-8bbc-11ce7df4a0b9
  spec:
    acquireTime: "2026-12-30T02:56:44.102039Z"
    holderIdentity: widget-operator-7d68b44cf-p8gp7_d802f9a7-af9e-4393-ad0c-7fd8b1091638
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-30T02:57:10.200274Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      ctrlmesh.dev/held: ControllerMesh holds this lock while ShardingConfig upgrade-h8rq8/widget
        shards its operator, and frees it when that is deleted. If the mesh is gone,
        stop the sharded pods and delete this Lease; the operator then makes it anew.
    creationTimestamp: "2026-12-30T02:56:29Z"
    name: widget-leader
    namespace: upgrade-h8rq8
    resourceVersion: "96901"
    uid: de7d1a65-b383-4771-a258-ceb966c3bec9
  spec:
    acquireTime: "2026-12-30T02:56:29.923253Z"
    holderIdentity: ctrlmesh.dev/upgrade-h8rq8/widget/1798599389777
    leaseDurationSeconds: 315360000
    renewTime: "2036-12-27T02:57:09.930231Z"
kind: List
metadata:
  resourceVersion: ""
