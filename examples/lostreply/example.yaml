# A reconciler that loses the replies to half of its creates. docs/faultinjection.md goes through it.
apiVersion: ctrlmesh.dev/v1alpha1
kind: FaultInjection
metadata: {name: lost-replies}
spec:
  selector: {matchLabels: {app: invoicer}}
  duration: 1h
  faults:
  - name: creates
    match:
      resources: [{resources: [configmaps], verbs: [create]}]
    percent: 50
    dropResponse: true
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: invoicer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: invoicer}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: invoicer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: invoicer}
subjects: [{kind: ServiceAccount, name: invoicer}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: invoicer}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: invoicer}}
  template:
    metadata:
      labels: {app: invoicer}
      annotations: {ctrlmesh.dev/inject: "true"}
    spec:
      serviceAccountName: invoicer
      containers:
      - name: operator
        image: ctrlmesh.dev/lostreply:dev
        args: [--fixed=$(FIXED)]
        env:
        - {name: FIXED, value: "false"}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
