"""Measures Tenure beside its peers. docs/performance.md gives the method."""

import argparse
import subprocess
import sys
from collections.abc import Callable

import client_overhead
import endurance
import failover
import footprint
import idle_groups
import jobs
import locking
import network
import peers
import pods
import shards
import wide
from support import ROOT
from support.lab import Lab


def in_cluster(_: Lab) -> None:
    """The cluster runs only now, so that it takes no CPU from the other parts."""
    subprocess.run([ROOT / "scripts/with-cluster.sh", sys.executable, pods.__file__], check=True)


PARTS: dict[str, Callable[[Lab], None]] = {
    "handover": failover.handover,
    "kill": failover.kill,
    "http": footprint.http,
    "idle": footprint.idle,
    "hold-memory": footprint.holds,
    "guest": idle_groups.every_topology,
    "locks": locking.handoff,
    "throughput": locking.throughput,
    "hot-lock": locking.hot_lock,
    "network-handover": network.handover,
    "network-grants": network.grants,
    "network-holds": network.holds,
    "network-claims": network.claims,
    "network-restart": network.restart,
    "claim-memory": network.memory,
    "jobs": jobs.every_part,
    "temporal": peers.temporal,
    "shards": shards.fifty_agents,
    "network-shards": shards.far_from_redis,
    "clients": client_overhead.every_client,
    "wide": wide.every_interface,
    "pods": in_cluster,
    "crowd": endurance.crowd,
    "churn": endurance.churn,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {' '.join(PARTS)}")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {' '.join(unknown)}")
    for name in chosen:
        print(f"\n## {name}", flush=True)
        with Lab() as lab:
            PARTS[name](lab)
