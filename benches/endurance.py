"""Many agents, and a long time."""

import itertools
import resource
import selectors
import time
from contextlib import ExitStack

from failover import pair
from lengths import setting
from measure import Caller, cpu_seconds, report, report_times, resident_mib
from support import eventually
from support.agent import Agent, leader
from support.lab import Lab

CROWD = 1000
CROWD_SECONDS, CROWD_HANDOVERS = setting("CROWD_SECONDS", 15), setting("CROWD_HANDOVERS", 5)
CHURN_SECONDS = setting("CHURN_SECONDS", 45)
# Each stretch of the churn ends with a report, and some with a restart of Redis.
STRETCHES, STRETCHES_PER_RESTART = 6, 3


def hand_over(old: Agent, others: list[Agent]) -> float:
    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for agent in others:
            caller = stack.enter_context(Caller(agent.port))
            waiting.register(caller.begin("GET /leader?wait=1m"), selectors.EVENT_READ, caller)
        time.sleep(1)
        start = time.perf_counter()
        old.process.terminate()
        waiting.select()[0][0].data.granted()
        return time.perf_counter() - start


def crowd(lab: Lab) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    redis = lab.redis()
    agents = [lab.agent(f"pod-{number}", "--redis", redis.url) for number in range(CROWD)]
    first = leader(agents)
    eventually("the followers", lambda: all(agent.follows() for agent in agents if agent is not first))
    token, before = first.ask("GET /leader")[1]["token"], cpu_seconds(redis)
    time.sleep(CROWD_SECONDS)
    report("1,000 agents: Redis at rest", f"{(cpu_seconds(redis) - before) / CROWD_SECONDS:.1%} of a core")
    report(f"1,000 agents: the same term after {CROWD_SECONDS} s", str(first.ask("GET /leader")[1]["token"] == token))
    gaps = []
    for _ in range(CROWD_HANDOVERS):
        old = leader(agents)
        gaps.append(hand_over(old, [agent for agent in agents if agent is not old]))
        old.process.wait()
        old.restart()
    report_times("1,000 agents: clean handover", gaps)


def churn(lab: Lab) -> None:
    """New names and connections every time, abandoned waiters and streams, handovers, and Redis restarts."""
    redis, *agents = pair(lab)
    start, stretch = time.monotonic(), 0
    for turn in itertools.count():
        one, other = agents if turn % 2 else reversed(agents)
        one.ask(f"POST /once/job-{turn}?key={turn}&keep=2s")
        one.ask(f"POST /locks/fixed-{turn}?ttl=2s")
        with Caller(one.port) as holder, Caller(other.port) as waiter, Caller(one.port) as stream:
            holder.ask(f"POST /locks/held-{turn}?hold=true")
            waiter.begin(f"POST /locks/held-{turn}?hold=true&wait=1m")
            stream.ask("GET /sse")
        if turn % 1000 == 0:
            leader(agents).ask("POST /leader/resign")
        time.sleep(0.005)
        if time.monotonic() - start > CHURN_SECONDS * (stretch + 1) / STRETCHES:
            stretch += 1
            memory = " and ".join(f"{resident_mib(agent):.1f}" for agent in agents)
            fields = redis.run("HLEN", "tenure:{demo}").strip()
            when = f"Churn, after {time.monotonic() - start:.0f} s"
            report(when, f"agents {memory} MiB, {fields} fields in Redis, {turn:,} turns")
            if stretch == STRETCHES:
                return
            if stretch % STRETCHES_PER_RESTART == 0:
                redis.restart()
