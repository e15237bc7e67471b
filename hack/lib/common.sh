# shellcheck shell=bash
# Settings and helpers that every script in hack/ shares.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${CTRLMESH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ctrlmesh}
# One flavour for every build, so that Go compiles the Kubernetes libraries only once.
export CGO_ENABLED=0

say() { echo "==> $*" >&2; }
die() { echo "${0##*/}: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

case ${K8S_VERSION:=1.34} in
1.34) K8S_VERSION=1.34.3 ;;
1.30) K8S_VERSION=1.30.3 ;;
esac
[[ $K8S_VERSION =~ ^1\.[0-9]+\.[0-9]+$ ]] || die "K8S_VERSION is '$K8S_VERSION': use 1.30, 1.34 or a full version such as 1.33.4"
export K8S_VERSION

# await SECONDS COMMAND... repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.5
  done
}
