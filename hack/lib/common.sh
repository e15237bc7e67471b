# shellcheck shell=bash
# Settings and helpers that every script in hack/ shares. The scripts that `make demo` runs with Docker keep to bash 3.2,
# which macOS has, and to programs that both BusyBox and macOS have.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${CTRLMESH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ctrlmesh}
# One flavour for every build, so that Go compiles the Kubernetes libraries only once.
export CGO_ENABLED=0

say() { echo "==> $*" >&2; }
die() { echo "${0##*/}: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
portable() { GOOS='' GOARCH='' go -C "$ROOT/hack" run ./cmd/portable "$@"; }
is_debian() { have apt-get && grep -qx ID=debian /etc/os-release; }

# lock FILE waits for any other script that has it, and keeps it until this one ends or locks another.
lock() {
  mkdir -p "$(dirname "$1")"
  exec 7>"$1"
  portable lock <&7
}

# quietly WHAT COMMAND... shows a command's output only if it fails, and meanwhile says how long it has taken.
quietly() {
  local log ticker code=0 start=$SECONDS
  log=$(mktemp)
  (
    next=3
    while sleep 0.5 && kill -0 $$ 2>/dev/null; do
      ((SECONDS - start < next)) || { say "$1 ($((SECONDS - start))s so far)"; next=$((next + 30)); }
    done
  ) >&2 7>&- &
  ticker=$!
  "${@:2}" >"$log" 2>&1 || code=$?
  { kill "$ticker" && wait "$ticker"; } 2>/dev/null || true
  ((code == 0)) || { say "$1 failed:"; grep -v '^go: downloading' "$log" | tail -n 40 >&2; }
  rm -f "$log"
  return "$code"
}

case ${K8S_VERSION:=1.34} in
1.37) K8S_VERSION=1.37.2 ;;
1.34) K8S_VERSION=1.34.3 ;;
1.30) K8S_VERSION=1.30.3 ;;
esac
[[ $K8S_VERSION =~ ^1\.[0-9]+\.[0-9]+$ ]] || die "K8S_VERSION is '$K8S_VERSION': use 1.30, 1.34, 1.37 or a full version such as 1.33.4"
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
