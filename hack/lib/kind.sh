# shellcheck shell=bash
# The kind provider of hack/cluster.

KIND_NODE=$CLUSTER_NAME-control-plane

provider_running() { [[ $(docker inspect -f '{{.State.Running}}' "$KIND_NODE" 2>/dev/null) == true ]]; }
provider_run() { exec "$@"; }
provider_ctr() { docker exec -i "$KIND_NODE" ctr --namespace k8s.io "$@"; }
provider_load() { kind load image-archive --name "$CLUSTER_NAME" "$1"; }
provider_down() { [[ ! -x $CLUSTER_DIR/bin/kind ]] || kind delete cluster --name "$CLUSTER_NAME"; }

provider_kill_apiserver() {
  docker exec "$KIND_NODE" sh -c 'crictl stop --timeout 0 $(crictl ps --quiet --name kube-apiserver)' >/dev/null
}

provider_up() {
  docker info >/dev/null 2>&1 || die "kind needs a Docker engine, and 'docker info' fails: start one, or set CLUSTER_PROVIDER=node"
  link_tools kind
  # Made here so that it belongs to the user rather than to the apiserver's root.
  touch "$CLUSTER_DIR/audit.log"
  quietly "starting kind" kind create cluster --name "$CLUSTER_NAME" --image "kindest/node:v$K8S_VERSION" --wait 3m --config - <<Y
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
- role: control-plane
  extraMounts:
  - {hostPath: "$ROOT/hack/lib/audit-policy.yaml", containerPath: /audit/policy.yaml, readOnly: true}
  - {hostPath: "$CLUSTER_DIR/audit.log", containerPath: /audit/audit.log}
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer:
    extraArgs: {audit-policy-file: /audit/policy.yaml, audit-log-path: /audit/audit.log, audit-log-maxsize: "100000"}
    extraVolumes: [{name: audit, hostPath: /audit, mountPath: /audit}]
  controllerManager:
    extraArgs:
      controllers: "*,bootstrapsigner,tokencleaner,-replicationcontroller-controller"
      kube-api-qps: "500"
      kube-api-burst: "1000"
- |
  kind: KubeletConfiguration
  maxPods: 250
Y
}
