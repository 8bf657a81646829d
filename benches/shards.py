"""Shards over many agents: how soon they are even, how many move, and what they cost Redis at rest."""

import json
import os
import selectors
import socket
import time
from collections import defaultdict

from measure import Caller, cpu_seconds, report, report_times
from network import distant
from support.agent import Agent, leader
from support.lab import Lab
from support.redis import Redis

AGENTS = 50
SHARDS = 1000
CONFIRMED_AT_ONCE = 1000
REST_SECONDS = int(os.environ.get("SHARD_REST_SECONDS", 10))


class Worker:
    """A stream that confirms each move at once."""

    def __init__(self, agent: Agent, name: str, count: int) -> None:
        self.name, self.unread = name, b""
        self.stream = Caller(agent.port).begin(f"POST /shards/{name}?count={count}&hold=true")
        self.confirmations = Caller(agent.port)
        self.shards: set[tuple[int, int]] = set()

    def read(self) -> int:
        """Returns how many shards it has been given."""
        data = self.stream.recv(1 << 20)
        if not data:
            raise RuntimeError("the stream ended")
        *lines, self.unread = (self.unread + data).split(b"\n")
        return sum(self.follow(json.loads(line)["shards"]) for line in lines if line.startswith(b"{"))

    def follow(self, listed: list[dict[str, int]]) -> int:
        before, self.shards = self.shards, {(entry["shard"], entry["token"]) for entry in listed}
        gone = defaultdict(list)
        for shard, token in before - self.shards:
            gone[token].append(str(shard))
        for token, shards in gone.items():
            for first in range(0, len(shards), CONFIRMED_AT_ONCE):
                numbers = ",".join(shards[first : first + CONFIRMED_AT_ONCE])
                self.confirmations.ask(f"DELETE /shards/{self.name}?token={token}&shards={numbers}")
        return len(self.shards - before)


class Workers:
    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count
        self.of: dict[Agent, Worker] = {}
        self.selector = selectors.DefaultSelector()

    def add(self, agent: Agent) -> None:
        self.of[agent] = worker = Worker(agent, self.name, self.count)
        self.selector.register(worker.stream, selectors.EVENT_READ, worker)

    def remove(self, agent: Agent) -> None:
        worker = self.of.pop(agent)
        self.selector.unregister(worker.stream)
        worker.stream.shutdown(socket.SHUT_RDWR)

    def is_even(self) -> bool:
        shares = [len(worker.shards) for worker in self.of.values()]
        return sum(shares) == self.count and max(shares) - min(shares) <= 1

    def read(self) -> int:
        return sum(key.data.read() for key, _ in self.selector.select(0.1))

    def even_out(self) -> tuple[float, int]:
        """Returns how long that takes, and how many shards move."""
        start, moved = time.perf_counter(), 0
        while not self.is_even():
            moved += self.read()
        return time.perf_counter() - start, moved

    def rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.read()


def report_moves(what: str, trials: list[tuple[float, int]]) -> None:
    times, moved = zip(*trials, strict=True)
    report_times(f"{what}: until even", times)
    report(f"{what}: shards moved", f"{min(moved)} to {max(moved)}")


def report_rest(what: str, redis: Redis, workers: Workers) -> None:
    workers.rest(2)
    cpu, commands = cpu_seconds(redis), redis.commands()
    workers.rest(REST_SECONDS)
    load = f"{(cpu_seconds(redis) - cpu) / REST_SECONDS:.1%} of a core"
    report(f"Redis at rest, {what}", f"{load}, {(redis.commands() - commands) / REST_SECONDS:,.0f} commands a second")


def come_and_go(workers: Workers, agents: list[Agent]) -> None:
    """The first agent has asked longest, so it starts as the coordinator."""
    trials: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for trial, agent in enumerate(agents[:13]):
        is_clean = trial < 10
        if not is_clean:
            agent.kill()
        workers.remove(agent)
        agent.process.terminate()
        trials["A clean exit" if is_clean else "A kill"].append(workers.even_out())
        agent.process.wait()
        agent.restart()
        workers.add(agent)
        trials["A join"].append(workers.even_out())
        workers.rest(0.3)
    for what, results in trials.items():
        report_moves(what, results)


def start_agents(lab: Lab, url: str) -> list[Agent]:
    agents = [lab.agent(f"pod-{number}", "--redis", url) for number in range(AGENTS)]
    leader(agents)
    return agents


def join_at_once(agents: list[Agent], count: int) -> Workers:
    """The first agent has every shard when the others join."""
    workers = Workers("bench", count)
    workers.add(agents[0])
    workers.even_out()
    for agent in agents[1:]:
        workers.add(agent)
    report_moves(f"{count:,} shards, {len(agents) - 1} joins at once", [workers.even_out()])
    return workers


def fifty_agents(lab: Lab) -> None:
    redis = lab.redis()
    agents = start_agents(lab, redis.url)
    report_rest("no shards", redis, Workers("none", 0))
    for count in [AGENTS, SHARDS, 4096]:
        workers = join_at_once(agents, count)
        if count == SHARDS:
            come_and_go(workers, agents)
        report_rest(f"{count:,} shards", redis, workers)
        for agent in agents:
            workers.remove(agent)


def far_from_redis(lab: Lab) -> None:
    agents = start_agents(lab, distant(lab, lab.redis(), 60))
    come_and_go(join_at_once(agents, SHARDS), agents)
