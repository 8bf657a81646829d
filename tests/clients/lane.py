"""One language's own Redis and agents. Scenarios mostly wait for leases, so all lanes play each one at once."""

import os
import traceback
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import pytest

from clients.driver import Driver
from clients.journal import Journal
from support import eventually
from support.agent import Agent, leader
from support.lab import Lab

LEASE = 2


class Lane:
    def __init__(self, language: str, command: Sequence[object], lab: Lab) -> None:
        self.language, self.command, self.lab = language, list(map(str, command)), lab
        self.redis = lab.redis()
        self.agents = [lab.agent(name, "--redis", self.redis.url, "--lease", f"{LEASE}s") for name in "ab"]
        # Nothing listens there, so a client that obeyed the proxy variables would fail every scenario.
        self.proxy_port = lab.port()
        self.drivers: list[Driver] = []

    def play(self, scenario: Callable[["Lane"], None]) -> str | None:
        """Says what went wrong, if anything."""
        self.name, self.drivers = uuid.uuid4().hex, []
        with ExitStack() as self.cleanup:
            try:
                self.settle()
                scenario(self)
            except Exception:
                logs = [driver.log for driver in self.drivers] + [agent.log for agent in self.agents]
                tails = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in logs)
                return "\n".join([f"==== {self.language}", traceback.format_exc(), *tails])
        return None

    def settle(self) -> None:
        for agent in self.agents:
            if agent.process.poll() is not None:
                agent.restart()

        def roles() -> tuple[Agent, Agent] | None:
            first = leader(self.agents)
            return next(((first, second) for second in self.agents if second.follows()), None)

        self.leader, self.follower = eventually("a leader and a follower", roles)

    def client(self, agent: Agent | None = None, **variables: str) -> Driver:
        """By default beside the follower, whose faults cost no election."""
        environment = dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{self.proxy_port}")
        socks = f"-DsocksProxyHost=127.0.0.1 -DsocksProxyPort={self.proxy_port} -DsocksNonProxyHosts="
        environment["JAVA_TOOL_OPTIONS"] = socks
        environment |= {"no_proxy": "", "NO_PROXY": "", "NODE_USE_ENV_PROXY": "1", "TZ": "UTC"}
        environment |= {"TENURE_URL": f"http://localhost:{(agent or self.follower).port}/"} | variables
        driver = Driver(self.command, environment, self.lab.folder / f"{self.name}-{len(self.drivers)}.log")
        self.drivers.append(driver)
        self.cleanup.callback(driver.kill)
        driver.expect("ready")
        return driver

    def journal(self) -> Journal:
        """For this scenario's set of shards."""
        return Journal(self.lab.folder / self.name)

    def holder(self, **options: object) -> Driver:
        """A client that is at work under this scenario's lock."""
        client = self.client()
        client.tell("lock", self.name, **options)
        client.expect("started")
        return client

    def rival_takes_lock(self, wait: float) -> bool:
        status, _ = self.leader.ask(f"POST /locks/{self.name}?ttl=1m&wait={wait}s&timeout=30s")
        assert status in (200, 409)
        return status == 200

    def worker(self, agent: Agent | None = None, **keys: object) -> Driver:
        """A worker of this scenario's job, which runs only on demand."""
        client = self.client(agent)
        client.tell("job", self.name, cron="0 3 29 2 *", **keys)
        eventually("the job", lambda: self.leader.ask(f"GET /jobs/{self.name}")[0] == 200)
        return client

    def order(self, action: str) -> None:
        eventually(action, lambda: self.leader.ask(f"POST /jobs/{self.name}/{action}")[0] == 202)

    def last_run(self, outcome: str) -> Any:
        def found() -> Any:
            runs = self.leader.ask(f"GET /jobs/{self.name}")[1].get("runs")
            return runs and runs[0]["outcome"] == outcome and runs[0]

        return eventually(f"a run that is {outcome}", found, patience=30)


def in_every_language(scenario: Callable[[Lane], None]) -> Callable[[list[Lane]], None]:
    def test(lanes: list[Lane]) -> None:
        with ThreadPoolExecutor(len(lanes)) as pool:
            failures = [failure for failure in pool.map(lambda lane: lane.play(scenario), lanes) if failure]
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)

    return test


def chosen(languages: Sequence[str]) -> list[str]:
    """CLIENTS=go,java narrows a run by hand."""
    return os.environ["CLIENTS"].split(",") if "CLIENTS" in os.environ else list(languages)
