apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: ctrlmesh
resources:
- namespace.yaml
- crds/ctrlmesh.dev_cachefilters.yaml
- crds/ctrlmesh.dev_circuitbreakers.yaml
- crds/ctrlmesh.dev_faultinjections.yaml
- crds/ctrlmesh.dev_shardingconfigs.yaml
- rbac.yaml
- backfill-rbac.yaml
- manager.yaml
- webhooks.yaml
