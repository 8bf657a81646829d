#!/usr/bin/env bash
# Runs a command against a cluster of its own: kind where Docker runs, else a local node.
# The cluster has the image from the Dockerfile. The user's kubeconfig is never read or written.
# With --only-build in place of a command, it builds the images, which a later run finds in the caches.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/tenure
PATH=$TOOLS/helm-4/bin:$TOOLS/kubernetes/bin:$PATH:/usr/sbin
COMMAND=("${@:?give a command}")
# The names that the manifests and the example chart use.
BUSYBOX=docker.io/library/busybox:1.37 REDIS=docker.io/library/redis:8

build_with_docker() {
  docker build -t localhost/tenure:dev .
  docker build -t localhost/app:dev tests/cluster/app
}

on_kind() {
  command -v kind >/dev/null || { echo "with-cluster.sh: this needs kind; see https://kind.sigs.k8s.io" >&2; exit 1; }
  CLUSTER=tenure-e2e-$$
  KUBECONFIG=$(mktemp)
  export KUBECONFIG NODE_SHELL="docker exec $CLUSTER-control-plane"
  trap 'kind delete cluster --name "$CLUSTER"; rm -f "$KUBECONFIG"' EXIT
  kind create cluster --name "$CLUSTER" --config tests/cluster/kind.yaml --wait 3m
  kind load docker-image --name "$CLUSTER" localhost/tenure:dev localhost/app:dev
  "${COMMAND[@]}"
}

# With no registry, the build image is BusyBox with this machine's toolchain mounted in it.
build_without_registry() {
  local node=scripts/node.sh container root folder mounts=()
  local cargo_home=${CARGO_HOME:-$HOME/.cargo} toolchain
  # Cargo goes by file times, so a cache shared with another checkout could yield that one's program.
  local cache=$PWD/target/image
  toolchain=$(rustc --print sysroot)
  container=$($node buildah from localhost/busybox:local) root=$($node buildah mount "$container")
  for folder in lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
  install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
  $node buildah config --env "PATH=$toolchain/bin:/usr/bin:/bin" --env "CARGO_HOME=$cargo_home" \
    --env CARGO_NET_OFFLINE=true --env "CARGO_TARGET_DIR=$cache" "$container"
  $node buildah commit -q --rm "$container" localhost/toolchain:local >/dev/null
  cargo fetch --locked
  mkdir -p "$cache"
  for folder in /usr:ro /etc/alternatives:ro "$toolchain:ro" "$cargo_home:rw" "$cache:rw"; do
    mounts+=(--volume "${folder%:*}:$folder")
  done
  $node buildah build "${mounts[@]}" --build-arg BUILD_IMAGE=localhost/toolchain:local -t localhost/tenure:dev .
  $node buildah build -q --build-arg BASE_IMAGE=localhost/busybox:local -t localhost/app:dev tests/cluster/app
}

build_for_local_node() {
  local node=scripts/node.sh
  scripts/tools.sh redis node
  $node install
  $node make-image redis:local redis-server
  build_without_registry
  $node buildah rmi --prune >/dev/null
}

on_local_node() {
  local node=scripts/node.sh image
  trap 'scripts/node.sh down' EXIT
  $node up
  for image in tenure:dev app:dev redis:local; do $node load-image "$image" >/dev/null; done
  $node exec ctr images tag localhost/busybox:local "$BUSYBOX"
  $node exec ctr images tag localhost/redis:local "$REDIS"
  NODE_SHELL='env' $node exec "${COMMAND[@]}"
}

if docker info &>/dev/null; then
  build=build_with_docker run=on_kind
else
  build=build_for_local_node run=on_local_node
fi
$build
if [[ $1 != --only-build ]]; then $run; fi
