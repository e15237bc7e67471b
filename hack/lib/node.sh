# shellcheck shell=bash
# The Docker-less provider of hack/cluster: hack/lib/node-init runs as pid 1 of private namespaces.

# node_pid prints the pid of that init. The command line proves that the pid has not been reused.
node_pid() {
  local parent
  parent=$(cat "$CLUSTER_DIR/data/pid" 2>/dev/null) && grep -qzxF "$CLUSTER_DIR" "/proc/$parent/cmdline" 2>/dev/null &&
    pgrep -P "$parent"
}

need_root() { ((EUID == 0)) || die "without Docker the cluster needs root: use sudo, or start a Docker engine for kind"; }

provider_running() { node_pid >/dev/null; }
provider_ctr() { need_root; nsenter -t "$(node_pid)" --net --mount --pid ctr --namespace k8s.io "$@"; }
provider_load() { provider_ctr images import - <"$1"; }

provider_run() {
  need_root
  unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy
  exec nsenter -t "$(node_pid)" --net "$@"
}

provider_kill_apiserver() {
  need_root
  nsenter -t "$(node_pid)" --pid kill -KILL "$(<"$CLUSTER_DIR/data/kube-apiserver.pid")"
}

check_host() {
  local program missing=()
  need_root
  [[ $(stat -fc %T /sys/fs/cgroup) != cgroup2fs ]] ||
    die "this machine uses cgroup v2, and the Docker-less node runs on cgroup v1 only: start a Docker engine, so that kind is used"
  for program in containerd ctr runc iptables conntrack ip pgrep unshare nsenter /usr/lib/cni/bridge; do
    have "$program" || missing+=("$program")
  done
  ((${#missing[@]} == 0)) && return
  have apt-get || die "missing: ${missing[*]}; install them, or start a Docker engine for kind"
  local packages=(containernetworking-plugins iptables conntrack iproute2 procps util-linux)
  # Installing Debian's containerd would remove Docker's.
  have containerd || packages+=(containerd runc)
  say "installing ${packages[*]}"
  quietly "updating apt's lists" apt-get update && DEBIAN_FRONTEND=noninteractive quietly "installing" apt-get install -y --no-install-recommends "${packages[@]}" ||
    die "missing: ${missing[*]}; 'apt-get install ${packages[*]}' failed"
}

# make_cgroups gives the cluster a group of its own below the caller's, in each hierarchy.
make_cgroups() {
  local controllers path group
  while IFS=: read -r _ controllers path; do
    group=/sys/fs/cgroup/${controllers#name=}${path%/}/$CLUSTER_NAME
    [[ -n $controllers && -d ${group%/*} ]] || continue
    mkdir -p "$group"
    echo "$group" >>"$CLUSTER_DIR/data/cgroups"
    case ,$controllers, in
    *,cpuset,*) cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"; cat "$group/../cpuset.mems" >"$group/cpuset.mems" ;;
    # By default the whole cluster would weigh as much as one compiler process, and leases would lapse during a build.
    *,cpu,*) echo 8192 >"$group/cpu.shares" ;;
    esac
  done </proc/self/cgroup
}

booted_or_dead() { [[ -e $CLUSTER_DIR/data/ready ]] || ! kill -0 "$1"; }

provider_up() {
  check_host
  link_tools etcd kubeadm kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy
  make_cgroups
  (
    while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <"$CLUSTER_DIR/data/cgroups"
    exec setsid unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc --kill-child \
      "$ROOT/hack/lib/node-init" "$CLUSTER_DIR"
  ) >"$CLUSTER_DIR/logs/init.log" 2>&1 </dev/null &
  echo $! >"$CLUSTER_DIR/data/pid"
  await 300 booted_or_dead $! || true
  [[ -e $CLUSTER_DIR/data/ready ]] && return
  tail -n 20 "$CLUSTER_DIR/logs/init.log" >&2
  provider_down
  die "the node did not come up: see $CLUSTER_DIR/logs"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

provider_down() {
  local pid group
  # With pid 1 go all the processes and mounts of its namespaces.
  if pid=$(node_pid); then
    need_root
    kill -KILL "$pid"
  fi
  [[ -f $CLUSTER_DIR/data/cgroups ]] || return 0
  while read -r group; do
    await 60 remove_cgroup "$group" || die "processes of the cluster are still in $group"
  done <"$CLUSTER_DIR/data/cgroups"
}
