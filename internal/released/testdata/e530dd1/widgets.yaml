apiVersion: v1
items:
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "167"
    name: upgrade-h8rq8
    namespace: tenant-0
    resourceVersion: "96637"
    uid: fc6bbaf9-26f0-4189-a9d0-7e785d1afa8c
  spec:
    message: "1798599404489363913"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v2
    reconciledBy: widget-operator-7d68b44cf-p8gp7
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "213"
    name: upgrade-h8rq8
    namespace: tenant-11
    resourceVersion: "96650"
    uid: cfed89fd-b120-4a54-a22a-5a24d24bdd71
  spec:
    message: "1798599404519679577"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "113"
    name: upgrade-h8rq8
    namespace: tenant-2
    resourceVersion: "96655"
    uid: 47c5ad42-9668-4a57-bbbc-a523527bf9f1
  spec:
    message: "1798599404546788895"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "107"
    name: upgrade-h8rq8
    namespace: tenant-3
    resourceVersion: "96660"
    uid: 4624117d-95b0-4ee1-b587-8801d5bb8532
  spec:
    message: "1798599404563746645"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "243"
    name: upgrade-h8rq8
    namespace: tenant-4
    resourceVersion: "96665"
    uid: 95e2c636-13ba-4b7f-b02b-e1ca074be7f7
  spec:
    message: "1798599404580644693"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "241"
    name: upgrade-h8rq8
    namespace: tenant-5
    resourceVersion: "96674"
    uid: 712f606a-7949-439d-a46c-6d9849e428d1
  spec:
    message: "1798599404597223150"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "180"
    name: upgrade-h8rq8
    namespace: tenant-6
    resourceVersion: "96675"
    uid: a9588414-a59d-4237-aa9f-ee09e9f39092
  spec:
    message: "1798599404612238746"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-p4lls
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "102"
    name: upgrade-h8rq8
    namespace: tenant-7
    resourceVersion: "96682"
    uid: 1a6cb8a4-f6c6-485e-a493-4d6bbe586849
  spec:
    message: "1798599404640151712"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-p4lls
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "174"
    name: upgrade-h8rq8
    namespace: tenant-8
    resourceVersion: "96686"
    uid: b067f517-2d52-40a5-a1a6-1236dba52897
  spec:
    message: "1798599404653057488"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-p4lls
- apiVersion: upgrade-h8rq8.example.com/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-30T02:56:29Z"
    generation: 2
    labels:
      ctrlmesh.dev/namespace-slot: "1"
    name: upgrade-h8rq8
    namespace: tenant-9
    resourceVersion: "96681"
    uid: 34273d93-3b17-4d79-a945-1ec497f12603
  spec:
    message: "1798599404660689218"
    replicas: 0
  status:
    observedGeneration: 2
    operatorVersion: v1
    reconciledBy: widget-operator-f995979cd-vb95s
kind: List
metadata:
  resourceVersion: ""
