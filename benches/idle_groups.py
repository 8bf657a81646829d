"""What groups at rest cost the Redis that they share."""

import time
from collections.abc import Callable
from functools import partial

import redis

from lengths import setting
from measure import cpu_seconds
from support.agent import leader
from support.lab import Lab
from support.redis import Redis
from topologies import TOPOLOGIES, Started, tls

GROUPS, SECONDS = setting("GUEST_GROUPS", 300), setting("GUEST_SECONDS", 6)
PODS = 3
# After the first hold-back, in which every pod checks more often.
SETTLE_SECONDS = 2
SERVERS: dict[str, Callable[[Lab], Started]] = {**TOPOLOGIES, "TLS 1.2 only": partial(tls, protocols="TLSv1.2")}


def rates(servers: list[Redis], seconds: int) -> list[float]:
    """Commands, new connections and CPU seconds, for each second, over all of `servers`."""
    clients = [redis.Redis("127.0.0.1", server.port) for server in servers]

    def totals() -> list[float]:
        stats = [client.info("stats") for client in clients]
        counts = [sum(one[f"total_{name}"] for one in stats) for name in ["commands_processed", "connections_received"]]
        return [*counts, sum(map(cpu_seconds, servers))]

    before = totals()
    time.sleep(seconds)
    return [(after - start) / seconds for after, start in zip(totals(), before, strict=True)]


def cost(start: Callable[[Lab], Started]) -> list[float]:
    """The rates for one group, less what the servers do with no group."""
    with Lab() as lab:
        servers, flags = start(lab)
        empty = rates(servers, 2)
        groups = [
            [lab.agent(f"pod-{pod}", *flags, group=f"group-{group}") for pod in range(PODS)] for group in range(GROUPS)
        ]
        for agents in groups:
            leader(agents)
        time.sleep(SETTLE_SECONDS)
        return [max(0, busy - idle) / GROUPS for busy, idle in zip(rates(servers, SECONDS), empty, strict=True)]


def every_topology(_: Lab) -> None:
    print(f"| Redis | A group's commands a second | Its new connections a second | Cores for {GROUPS} groups |")
    for name, start in SERVERS.items():
        commands, connections, cores = cost(start)
        print(f"| {name} | {commands:.1f} | {connections:.2f} | {cores * GROUPS:.2f} |", flush=True)
    print(f"Measured with {GROUPS} groups of {PODS} for {SECONDS} s, over all servers and sentinels.")
