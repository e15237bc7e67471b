# Generated from the kustomize base in manifests/ by `make generate`. Do not edit.
# The manager fills in each caBundle.
# Without admissions.enforcer/disabled, AKS edits each namespaceSelector, and the next server-side apply conflicts with it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: ctrlmesh-inject
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
- name: inject.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /inject}
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [ctrlmesh-system]}
  matchConditions:
  # A pod with one of the mesh's keys, however it is spelt, or with a copy of the sidecar.
  # Slot labels do not count: any pod may carry them.
  - name: mentions-the-mesh
    expression: |-
      [object.metadata].exists(m,
        [has(m.labels) ? m.labels : {}, has(m.annotations) ? m.annotations : {}].exists(keys, keys.exists(k,
          k.matches('(?i)^(ctrl|controller)-?mesh([.][a-z]+)?/') && !k.endsWith('-slot') &&
          !(k == 'ctrlmesh.dev/inject' && keys[k] == 'false')))) ||
      (has(object.spec.initContainers) && object.spec.initContainers.exists(c, c.name == 'ctrlmesh-proxy'))
# The manager moves here the pods whose own webhooks it needs in order to start, by filling in the rules and conditions.
- name: needed-by-the-manager.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /inject-if-led}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  reinvocationPolicy: IfNeeded
# Pods in the mesh's own namespace never wait for the webhook. This only tells them that they cannot be meshed.
- name: own-namespace.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /inject}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 2
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: [ctrlmesh-system]}
  matchConditions:
  - name: asks-for-injection
    expression: |-
      (has(object.metadata.labels) && 'ctrlmesh.dev/inject' in object.metadata.labels) ||
      (has(object.metadata.annotations) && 'ctrlmesh.dev/inject' in object.metadata.annotations)
---
# The manager fills in the rules, from the resources that ShardingConfigs list.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: ctrlmesh-slots
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
- name: namespace-slot.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /stamp-namespace}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 1
- name: name-slot.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /stamp-name}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 1
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: ctrlmesh-validate
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
- name: shardingconfigs.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /validate-shardingconfig}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  rules:
  - {apiGroups: [ctrlmesh.dev], apiVersions: [v1alpha1], resources: [shardingconfigs], operations: [CREATE, UPDATE]}
  matchConditions:
  # Finalizers and annotations can change while the webhook is down.
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
- name: circuitbreakers.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /validate-circuitbreaker}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  rules:
  - {apiGroups: [ctrlmesh.dev], apiVersions: [v1alpha1], resources: [circuitbreakers], operations: [CREATE, UPDATE]}
  matchConditions:
  # Finalizers and annotations can change while the webhook is down.
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
- name: faultinjections.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /validate-faultinjection}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  rules:
  - {apiGroups: [ctrlmesh.dev], apiVersions: [v1alpha1], resources: [faultinjections], operations: [CREATE, UPDATE]}
  matchConditions:
  # Finalizers and annotations can change while the webhook is down.
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
- name: cachefilters.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /validate-cachefilter}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  rules:
  - {apiGroups: [ctrlmesh.dev], apiVersions: [v1alpha1], resources: [cachefilters], operations: [CREATE, UPDATE]}
  matchConditions:
  # Finalizers and annotations can change while the webhook is down.
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
# Keeps a new revision from the shards that a rollout holds. Scaling, meshing and unmeshing do not come here.
- name: pacing.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /validate-pacing}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [UPDATE]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [ctrlmesh-system]}
  matchConditions:
  - name: stays-meshed
    expression: |-
      [object, oldObject].all(o, [o.spec.template.metadata].exists(m,
        [has(m.labels) ? m.labels : {}, has(m.annotations) ? m.annotations : {}].exists(keys,
          'ctrlmesh.dev/inject' in keys && keys['ctrlmesh.dev/inject'].matches('(?i)^ *(true|enabled?|yes|on|1) *$'))))
  - name: template-or-strategy-changed
    expression: |-
      object.spec.template != oldObject.spec.template || (has(object.spec.strategy) ?
        object.spec.strategy != oldObject.spec.strategy : object.spec.updateStrategy != oldObject.spec.updateStrategy)
# Only warns, so that a mistake shows where it is typed.
- name: workloads.ctrlmesh.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service: {name: ctrlmesh-webhook, namespace: ctrlmesh-system, path: /advise}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 2
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: mentions-the-mesh
    expression: |-
      [object.metadata, object.spec.template.metadata].exists(m,
        [has(m.labels) ? m.labels : {}, has(m.annotations) ? m.annotations : {}].exists(keys, keys.exists(k,
          k.matches('(?i)^(ctrl|controller)-?mesh([.][a-z]+)?/') && !k.endsWith('-slot'))))
