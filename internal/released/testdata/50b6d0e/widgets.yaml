apiVersion: v1
items:
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "167"
    name: upgrade-q4t68
    namespace: tenant-0
    resourceVersion: "136583"
    uid: ab7c4747-a5b3-446a-a951-1b57173460ba
  spec:
    message: "1798277384016745910"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v2
    reconciledBy: widget-operator-745586d445-fpw27
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "213"
    name: upgrade-q4t68
    namespace: tenant-11
    resourceVersion: "136597"
    uid: 98d55725-d219-4ddd-a2b1-201f072edeed
  spec:
    message: "1798277384060538540"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "113"
    name: upgrade-q4t68
    namespace: tenant-2
    resourceVersion: "136602"
    uid: c21ba11e-1ce2-4bf7-8c1f-aa45ea3a01a5
  spec:
    message: "1798277384090597054"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "107"
    name: upgrade-q4t68
    namespace: tenant-3
    resourceVersion: "136609"
    uid: db8a1440-da58-48d0-8d79-65c704a4deaf
  spec:
    message: "1798277384112417847"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "243"
    name: upgrade-q4t68
    namespace: tenant-4
    resourceVersion: "136613"
    uid: e1bacfe7-e764-499c-9758-c506ce9ebaf3
  spec:
    message: "1798277384134253895"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "241"
    name: upgrade-q4t68
    namespace: tenant-5
    resourceVersion: "136624"
    uid: 87c07751-295e-487a-8683-6b72ab912b59
  spec:
    message: "1798277384154598656"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "180"
    name: upgrade-q4t68
    namespace: tenant-6
    resourceVersion: "136617"
    uid: 34f4b6f5-c1d8-485b-89cb-2540de0088bf
  spec:
    message: "1798277384167929362"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-j8frv
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "102"
    name: upgrade-q4t68
    namespace: tenant-7
    resourceVersion: "136621"
    uid: 33c0f65f-46cb-4e5d-912a-790646eaa639
  spec:
    message: "1798277384183370931"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-j8frv
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "174"
    name: upgrade-q4t68
    namespace: tenant-8
    resourceVersion: "136631"
    uid: 3d870b6a-9c10-475b-9ff2-6e576c3cd792
  spec:
    message: "1798277384205576907"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-j8frv
- apiVersion: upgrade-q4t68.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-26T09:29:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "1"
    name: upgrade-q4t68
    namespace: tenant-9
    resourceVersion: "136636"
    uid: 321b52dd-c250-4e32-b7e4-89afaaf0a8c6
  spec:
    message: "1798277384242514730"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-8496c5f888-x568q
kind: List
metadata:
  resourceVersion: ""
