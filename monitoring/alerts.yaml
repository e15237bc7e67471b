# Prometheus rules. With the Prometheus Operator, this document is the spec of a PrometheusRule.
groups:
- name: ctrlmesh
  rules:
  - alert: CtrlMeshShardHasNoLeader
    expr: max by (config_namespace, config, shard) (ctrlmesh_manager_shard_has_leader) == 0
    for: 15s
    labels: {severity: critical}
    annotations:
      summary: Shard {{ $labels.shard }} of {{ $labels.config_namespace }}/{{ $labels.config }} has no leader, so nothing reconciles its objects.
      description: Run `ctrlmesh status -n {{ $labels.config_namespace }}`. The usual causes are too few pods, a pod that is frozen or crashing, and a wrong lock name.
  - alert: CtrlMeshNoServingPod
    expr: max by (config_namespace, config) (ctrlmesh_manager_serving_pods_ready) == 0
    for: 15s
    labels: {severity: critical}
    annotations:
      summary: No serving pod of {{ $labels.config_namespace }}/{{ $labels.config }} is ready, so the operator's webhooks do not answer.
      description: Run `ctrlmesh status -n {{ $labels.config_namespace }}`. With spec.serving.pods set to 2, one can be lost.
  - alert: CtrlMeshConfigNotReady
    expr: max by (config_namespace, config) (ctrlmesh_manager_config_ready) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: ShardingConfig {{ $labels.config_namespace }}/{{ $labels.config }} is not Ready.
      description: Its Ready condition gives the reason.
  - alert: CtrlMeshConfigNotWorking
    expr: max by (config_namespace, config) (ctrlmesh_manager_config_working) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The operator that {{ $labels.config_namespace }}/{{ $labels.config }} shards does something that the config does not fit.
      description: Its Working condition names the resource, the shard, an example and the likely fix.
  - alert: CtrlMeshRolloutHalted
    expr: max by (config_namespace, config) (ctrlmesh_manager_rollout_halted) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: The rollout of {{ $labels.config_namespace }}/{{ $labels.config }} has halted at a bad revision.
      description: Run `ctrlmesh rollout status` for the reason, and `kubectl rollout undo` to go back.
  - alert: CtrlMeshRevisionUndone
    expr: max by (config_namespace, config) (ctrlmesh_manager_rollout_failed) == 1 unless on (config_namespace, config) ctrlmesh_manager_rollout_halted == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A revision of {{ $labels.config_namespace }}/{{ $labels.config }} failed, and was undone.
      description: Run `ctrlmesh rollout status` for the figure that failed. This ends with the next revision.
  - alert: CtrlMeshCacheFilterRejected
    expr: sum by (namespace, group, resource) (rate(ctrlmesh_proxy_cache_filter_reads_total{accepted="false"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The apiserver rejects a CacheFilter's selector for {{ $labels.resource }} in {{ $labels.namespace }}, so the operator gets them all.
      description: Correct the filter's fieldSelector, and replace the operator's pods.
  - alert: CtrlMeshRulesNearlyFull
    expr: max by (config_namespace) (ctrlmesh_manager_rules_bytes) > 800000
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The ledger of namespace {{ $labels.config_namespace }} is close to its limit of 1,024,000 bytes.
      description: Spread the meshed operators over more namespaces.
  - alert: CtrlMeshBreakerOpen
    expr: max by (namespace, breaker, rule) (ctrlmesh_proxy_breaker_open{mode="Enforce"}) == 1
    labels: {severity: critical}
    annotations:
      summary: Rule {{ $labels.rule }} of CircuitBreaker {{ $labels.namespace }}/{{ $labels.breaker }} is open and refuses requests.
      description: Find out why the operator spent its budget, then run `ctrlmesh breaker reset {{ $labels.breaker }} -n {{ $labels.namespace }}`.
  - alert: CtrlMeshReleaseStuck
    expr: max by (config_namespace, breaker, rule) (ctrlmesh_manager_released_owners{state="Stuck"}) > 0
    labels: {severity: critical}
    annotations:
      summary: Rule {{ $labels.rule }} of CircuitBreaker {{ $labels.config_namespace }}/{{ $labels.breaker }} has released an owner that is not ready in time.
      description: Run `ctrlmesh hold list -n {{ $labels.config_namespace }}`. If the operator's new version is at fault, roll it back.
  - alert: CtrlMeshWritesFenced
    expr: sum by (namespace, group, resource) (rate(ctrlmesh_proxy_fenced_requests_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: An operator in {{ $labels.namespace }} keeps writing {{ $labels.resource }} that its pod does not own.
      description: The operator's log has the refusals. If it has to write across shards, set sharedNamespaces or write for that resource.
  - alert: CtrlMeshLoopOrFight
    expr: ctrlmesh_proxy_findings > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The operator in {{ $labels.namespace }}/{{ $labels.pod }} keeps rewriting an object ({{ $labels.kind }}).
      description: "`ctrlmesh check` names the object and its fields. A Throttle with scope Object calms it."
  - alert: CtrlMeshProxyHasNoValidRules
    expr: ctrlmesh_proxy_rules_valid == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The proxy of {{ $labels.namespace }}/{{ $labels.pod }} has no rules, or cannot read the latest.
      description: Check that the manager runs, and that it is at most one release away from the proxy.
  - alert: CtrlMeshProxyCannotAcknowledge
    expr: rate(ctrlmesh_proxy_acknowledgement_failures_total[2m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The proxy of {{ $labels.namespace }}/{{ $labels.pod }} cannot write its Lease, so the next handover will delete the pod.
      description: The log of the container ctrlmesh-proxy has the cause.
  - alert: CtrlMeshClientRejectsProxy
    expr: rate(ctrlmesh_proxy_rejected_handshakes_total[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A client in {{ $labels.namespace }}/{{ $labels.pod }} does not trust the pod's CA, so it cannot reach the apiserver.
      description: Make it use the in-cluster configuration rather than a kubeconfig.
  - alert: CtrlMeshRequestsFailing
    expr: |
      sum by (namespace, shard) (rate(ctrlmesh_proxy_requests_total{code=~"5.."}[5m]))
        / sum by (namespace, shard) (rate(ctrlmesh_proxy_requests_total[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: More than a tenth of the apiserver requests from {{ $labels.namespace }} fail.
      description: Look for a FaultInjection, then at the log of the container ctrlmesh-proxy and at the apiserver.
