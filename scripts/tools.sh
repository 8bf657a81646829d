#!/usr/bin/env bash
# Installs what a make target lacks. Each argument names a set of tools.
# Programs come from the machine's package manager, or from conda-forge where a version matters.
set -euo pipefail

ROOT=$(dirname "$(realpath "$0")")/..
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/tenure
PATH=$PATH:/usr/sbin
# The last release, which this checkout's agent must be able to share a group with.
RELEASED_COMMIT=dbb9b47
NODE_MAJOR=26

die() { echo "tools.sh: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null || [[ -e $1 ]]; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Each argument is PROGRAM[:APT-PACKAGE[:DNF-PACKAGE]].
system() {
  local entry program apt dnf missing=()
  for entry; do
    IFS=: read -r program apt dnf <<<"$entry"
    if has "$program"; then continue; fi
    if has apt-get; then missing+=("${apt:-$program}"); else missing+=("${dnf:-${apt:-$program}}"); fi
  done
  ((${#missing[@]})) || return 0
  if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  elif has dnf; then
    as_root dnf install -y "${missing[@]}"
  else
    die "install these with your package manager: ${missing[*]}"
  fi
  # Debian starts a server as it installs it. Tests start their own.
  for entry in "${missing[@]}"; do
    if [[ -d /run/systemd/system && $entry =~ ^(redis-server|prometheus|haproxy|nginx|containerd) ]]; then
      as_root systemctl disable --now "${BASH_REMATCH[1]}"
    fi
  done
}

# conda FOLDER PROGRAM PACKAGE...
conda() {
  [[ ! -x $TOOLS/$1/bin/$2 ]] || return 0
  has micromamba || die "this needs micromamba; see https://mamba.readthedocs.io"
  micromamba create -y -q -p "$TOOLS/$1" -c conda-forge "${@:3}"
}

# Distributions package an older Node.js, so this installs none.
need_node() {
  local found
  found=$(node --version 2>/dev/null) || found=none
  [[ $found =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= NODE_MAJOR)) && return 0
  die "this needs Node.js $NODE_MAJOR or later on PATH, and found $found; see https://nodejs.org"
}

# Builds the released agent from this repository's history, once for each RELEASED_COMMIT.
released() {
  local folder=$TOOLS/released
  if [[ -x $folder/tenure && $(cat "$folder/commit" 2>/dev/null) == "$RELEASED_COMMIT" ]]; then return 0; fi
  git -C "$ROOT" cat-file -e "$RELEASED_COMMIT^{commit}" 2>/dev/null ||
    die "the released agent is built from commit $RELEASED_COMMIT, which this checkout lacks;" \
      "in a shallow clone, run: git fetch --unshallow"
  rm -rf "$folder/source" "$folder/commit"
  mkdir -p "$folder/source"
  # With the commit's own file times, cargo could take another release's build for this one's.
  git -C "$ROOT" archive "$RELEASED_COMMIT" | tar --extract --touch --directory "$folder/source"
  cargo build --locked --manifest-path "$folder/source/Cargo.toml" --target-dir "$folder/target"
  install "$folder/target/debug/tenure" "$folder/tenure"
  echo "$RELEASED_COMMIT" >"$folder/commit"
  rm -rf "$folder/source" "$folder/target"
}

for set; do
  case $set in
    build)
      has cargo || die "this needs Rust; see https://rustup.rs"
      system cc:gcc make
      ;;
    redis) system redis-server:redis-server:redis python3 ;;
    test) system promtool:prometheus haproxy openssl git curl ;;
    clients)
      need_node
      system javac:default-jdk-headless:java-devel /usr/share/zoneinfo/UTC:tzdata \
        /usr/share/java/spring3-context.jar:libspring-context-java
      conda go go go-nocgo=1.26
      ;;
    released)
      system git
      released
      ;;
    python)
      if ! cmp -s "$ROOT/tests/requirements.txt" "$TOOLS/python/requirements.txt"; then
        python3 -c 'import ensurepip' 2>/dev/null || system python3-venv
        python3 -m venv "$TOOLS/python"
        "$TOOLS/python/bin/pip" install -q -r "$ROOT/tests/requirements.txt"
        cp "$ROOT/tests/requirements.txt" "$TOOLS/python/"
      fi
      ;;
    lint)
      need_node
      system shellcheck luacheck:lua-check
      conda actionlint actionlint actionlint
      typescript=(typescript@7 "@types/node@$NODE_MAJOR")
      for package in "${typescript[@]}"; do
        npm ls --prefix "$TOOLS/npm" --depth 0 "$package" &>/dev/null ||
          npm install --silent --prefix "$TOOLS/npm" "${typescript[@]}"
      done
      ;;
    versions)
      for version in ${REDIS_VERSIONS:-6.2 8}; do conda "redis-$version" redis-server "redis-server=$version"; done
      conda valkey valkey-server valkey-server
      conda kvrocks kvrocks kvrocks=2.14
      ;;
    helm)
      conda helm-3 helm kubernetes-helm=3
      conda helm-4 helm kubernetes-helm=4
      conda kubernetes kubelet kubernetes-{server,node,client}=1.34 etcd coredns
      ;;
    node)
      system containerd runc /usr/lib/cni/bridge:containernetworking-plugins iptables nft:nftables ip:iproute2 \
        busybox:busybox-static buildah openssl pgrep:procps
      ;;
    bench)
      system nginx:nginx-light:nginx wrk openssl
      conda temporal temporal temporalio-cli
      ;;
    *) die "no such set: $set" ;;
  esac
done
