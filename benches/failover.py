"""From the end of one leader to its successor's yes."""

import random
import select
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import etcd
from lengths import setting
from measure import SETTLE, Caller, report, report_times
from support.agent import Agent, leader
from support.lab import Lab
from support.redis import Redis

LEASE, GROUPS, VISITS, KILLS = 5, 20, 10, setting("KILLS", 4)


@dataclass
class Group:
    agents: list[Agent]
    # When its last agent started.
    changed: float


def pair(lab: Lab) -> tuple[Redis, Agent, Agent]:
    """A Redis, a leader and a follower."""
    redis = lab.redis()
    return redis, leader([lab.agent("a", "--redis", redis.url)]), lab.agent("b", "--redis", redis.url)


def start_group(lab: Lab, name: str, url: str) -> Group:
    return Group([lab.agent(pod, "--redis", url, group=name) for pod in "abc"], time.monotonic())


def settled_groups(lab: Lab, urls: Sequence[str]) -> list[Group]:
    """Several, so that one can be timed while the others settle again."""
    groups = [start_group(lab, f"group-{number}", url) for number, url in enumerate(urls)]
    for group in groups:
        leader(group.agents)
        group.changed = time.monotonic()
    time.sleep(LEASE)
    return groups


def time_handover(group: Group) -> float:
    """Waits until the group has been left alone for a lease, so that its followers' checks have any age."""
    time.sleep(max(0, group.changed + LEASE - time.monotonic()))
    old = leader(group.agents)
    with ExitStack() as stack:
        followers = [stack.enter_context(Caller(agent.port)) for agent in group.agents if agent is not old]
        waiting = [follower.begin("GET /leader?wait=1m") for follower in followers]
        time.sleep(SETTLE * (1 + random.random()))
        start = time.perf_counter()
        old.process.terminate()
        answered = select.select(waiting, [], [])[0][0]
        took = time.perf_counter() - start
        answered.granted()
    old.process.wait()
    old.restart()
    group.changed = time.monotonic()
    return took


def handover(lab: Lab) -> None:
    etcd_handover = etcd.contest(lab, "elect", "bench", "candidate")
    ours, theirs = [], []
    for group in settled_groups(lab, [lab.redis().url] * GROUPS) * VISITS:
        ours.append(time_handover(group))
        theirs.append(etcd_handover())
    report_times("Clean handover: Tenure", ours)
    report_times("Clean handover: etcdctl elect", theirs, ours)


def kill(lab: Lab) -> None:
    redis, old, new = pair(lab)
    gaps, delays = [], []
    for _ in range(KILLS):
        # A follower believes an expiry only once it has watched Redis's clock for a lease.
        time.sleep(LEASE + random.random())
        with Caller(new.port).begin("GET /leader?wait=1m") as waiting:
            killed = time.time()
            old.kill()
            expiry = int(redis.run("HGET", "tenure:{demo}", "leader").split("\t")[2]) / 1e6
            waiting.granted()
            gaps.append(time.time() - killed)
            delays.append(time.time() - expiry)
        old.restart()
        old, new = new, old
    report_times("Leader killed: to the successor's yes", gaps)
    report_times("Leader killed: from the lease's expiry", delays)
    report("Leader killed: longest", f"{max(gaps):.2f} s")
