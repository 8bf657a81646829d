"""Locks, beside etcd's and redis-py's."""

import random
import select
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import redis

import etcd
from failover import pair
from measure import SETTLE, Caller, cycles_of_each, cycles_per_second, lock_cycle, report, report_times, timed
from support.lab import Lab

HANDOFFS, ROUNDS, SECONDS = 200, 5, 4


def redis_py_handoff(client: redis.Redis) -> float:
    holder, waiter = (client.lock("bench", timeout=30, thread_local=False) for _ in range(2))
    holder.acquire()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(waiter.acquire)
        # The waiter polls, so the release must fall anywhere in its period.
        time.sleep(random.uniform(0.01, 0.01 + waiter.sleep))
        took = timed(holder.release, waiting.result)
    waiter.release()
    return took


def handoff(lab: Lab) -> None:
    (server, one, other), etcd_handoff = pair(lab), etcd.contest(lab, "lock", "bench")
    holder, waiter, client = Caller(one.port), Caller(other.port), redis.Redis("127.0.0.1", server.port)
    token = holder.ask("POST /locks/bench?ttl=30s")
    ours, etcds, redis_pys = [], [], []
    for _ in range(HANDOFFS):
        waiter.begin("POST /locks/bench?ttl=30s&wait=1m")
        time.sleep(SETTLE)
        start = time.perf_counter()
        holder.begin(f"DELETE /locks/bench?token={token}")
        select.select([waiter], [], [])
        ours.append(time.perf_counter() - start)
        token = waiter.granted()
        holder.granted()
        holder, waiter = waiter, holder
        etcds.append(etcd_handoff())
        redis_pys.append(redis_py_handoff(client))
    report_times("Lock to a waiter: Tenure", ours)
    report_times("Lock to a waiter: etcdctl lock", etcds, ours)
    report_times("Lock to a waiter: redis-py", redis_pys, ours)


def redis_py_cycle(port: int, name: str) -> Callable[[], object]:
    lock = redis.Redis("127.0.0.1", port).lock(name, timeout=30)

    def cycle() -> None:
        with lock:
            pass

    return cycle


def throughput(lab: Lab) -> None:
    server, agent, _ = pair(lab)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(cycles_per_second(partial(lock_cycle, agent.port), SECONDS))
        theirs.append(cycles_per_second(partial(redis_py_cycle, server.port), SECONDS))
    rate, peer = statistics.median(ours), statistics.median(theirs)
    report("Lock and unlock, 32 callers: Tenure", f"{rate:,.0f}/s, {rate / peer:.1f}x redis-py")
    report("Lock and unlock, 32 callers: redis-py", f"{peer:,.0f}/s")


def hot_cycle(ports: list[int], caller_name: str) -> Callable[[], object]:
    """The callers are shared evenly among `ports`."""
    caller = Caller(ports[int(caller_name.rpartition("-")[2]) % len(ports)])
    return lambda: caller.ask(f"DELETE /locks/hot?token={caller.ask('POST /locks/hot?ttl=30s&wait=1m')}")


def redis_py_hot_cycle(port: int, _: str) -> Callable[[], object]:
    return redis_py_cycle(port, "hot")


def hot_lock(lab: Lab) -> None:
    server, one, other = pair(lab)
    contenders = {
        "Tenure, one agent": partial(hot_cycle, [one.port]),
        "Tenure, two agents": partial(hot_cycle, [one.port, other.port]),
        "redis-py": partial(redis_py_hot_cycle, server.port),
    }
    rounds = [[cycles_of_each(prepare, SECONDS) for prepare in contenders.values()] for _ in range(3)]
    for name, results in zip(contenders, zip(*rounds, strict=True), strict=True):
        turns = sorted(results, key=sum)[len(results) // 2]
        figure = f"{sum(turns) / SECONDS:,.0f}/s; each had {min(turns):,} to {max(turns):,} turns"
        report(f"One hot lock, 32 callers: {name}", figure)
