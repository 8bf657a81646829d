"""From the end of one leader to its successor's yes."""

import random
import time

import etcd
from measure import SETTLE, Caller, report, report_times, timed
from support import eventually
from support.agent import Agent, leader
from support.lab import Lab
from support.redis import Redis

HANDOVERS, KILLS = 200, 10


def pair(lab: Lab) -> tuple[Redis, Agent, Agent]:
    """A Redis, a leader and a follower."""
    redis = lab.redis()
    return redis, leader([lab.agent("a", "--redis", redis.url)]), lab.agent("b", "--redis", redis.url)


def handover(lab: Lab) -> None:
    (_, old, new), etcd_handover = pair(lab), etcd.contest(lab, "elect", "bench", "candidate")
    ours, theirs = [], []
    for _ in range(HANDOVERS):
        eventually("the follower", new.follows)
        with Caller(new.port).begin("GET /leader?wait=1m") as waiting:
            time.sleep(SETTLE)
            ours.append(timed(old.process.terminate, waiting.granted))
        old.process.wait()
        old.restart()
        old, new = new, old
        theirs.append(etcd_handover())
    report_times("Clean handover: Tenure", ours)
    report_times("Clean handover: etcdctl elect", theirs, ours)


def kill(lab: Lab) -> None:
    redis, old, new = pair(lab)
    gaps, delays = [], []
    for _ in range(KILLS):
        # A follower believes an expiry only once it has watched Redis's clock for a lease.
        time.sleep(5 + random.random())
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
