"""Each interface on each topology, with few live claims and with many."""

import itertools
import statistics
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import redis

from lengths import setting
from measure import Caller, lock_cycle, p99, timed
from support import eventually
from support.agent import TENURE, Agent, leader
from support.lab import Lab
from topologies import TOPOLOGIES

MANY_CLAIMS, TRIALS = setting("WIDE_CLAIMS", 100_000), setting("WIDE_TRIALS", 300)
KEYS = itertools.count()
COLUMNS = ["Redis", "Claims", "/once", "Lock, unlock", "Open hold", "Open stream", "/metrics", "run --lock", "Start-up"]


def fill(agent: Agent, claims: int) -> None:
    with ExitStack() as stack:
        callers = [stack.enter_context(Caller(agent.port)) for _ in range(min(claims, 200))]
        for _ in range(claims // len(callers)):
            for caller in callers:
                caller.begin(f"POST /once/live?key={next(KEYS)}")
            for caller in callers:
                caller.granted()


def medians(agent: Agent, newcomer: Agent) -> list[float]:
    caller = Caller(agent.port)

    def claim() -> float:
        tokens: list[int] = []
        took = timed(lambda: tokens.append(caller.ask(f"POST /once/timed?key={next(KEYS)}")))
        caller.ask(f"DELETE /once/timed?token={tokens[0]}")
        return took

    def stream(line: str, headers: str = "") -> float:
        with Caller(agent.port) as fresh:
            return timed(lambda: fresh.begin(line, headers).granted())

    def start_up() -> float:
        newcomer.kill()
        return timed(newcomer.spawn, lambda: eventually("the newcomer", newcomer.follows, pause=0.0005))

    run = [TENURE, "run", f"--url=http://localhost:{agent.port}", "--lock=run", "--wait=1s", "--", "true"]
    trials: list[tuple[int, Callable[[], float]]] = [
        (TRIALS, claim),
        (TRIALS, partial(timed, lock_cycle(agent.port, "timed"))),
        (TRIALS // 3, lambda: stream(f"POST /locks/{next(KEYS)}?hold=true")),
        (TRIALS // 3, lambda: stream("GET /leader", "accept: text/event-stream\r\n")),
        (TRIALS // 3, lambda: timed(lambda: caller.ask("GET /metrics"))),
        (TRIALS // 20, lambda: timed(lambda: subprocess.run(run, check=True))),
        (TRIALS // 50, start_up),
    ]
    return [statistics.median(trial() for _ in range(max(count, 1))) for count, trial in trials]


def every_interface(_: Lab) -> None:
    print("|", " | ".join([*COLUMNS, "Script p99"]), "|")
    for name, start in TOPOLOGIES.items():
        with Lab() as lab:
            servers, flags = start(lab)
            clients = [
                redis.Redis("127.0.0.1", server.port) for server in servers if "--sentinel" not in server.command
            ]
            agent, newcomer = leader([lab.agent("a", *flags)]), lab.agent("b", *flags)
            for claims in [10, MANY_CLAIMS]:
                for client in clients:
                    client.config_set("slowlog-max-len", 1_000_000, "slowlog-log-slower-than", 20)
                    client.slowlog_reset()
                fill(agent, claims)
                times = medians(agent, newcomer)
                entries = [entry for client in clients for entry in client.slowlog_get(-1)]
                scripts = [entry["duration"] / 1e6 for entry in entries if entry["command"].startswith(b"EVAL")]
                cells = " | ".join(f"{seconds * 1e3:.2f}" for seconds in [*times, p99(scripts)])
                print(f"| {name} | {claims:,} | {cells} (longest {max(scripts) * 1e3:.1f}) |", flush=True)
