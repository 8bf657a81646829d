"""With a real round trip between the agents and Redis."""

import itertools
import random
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import relay
from failover import LEASE, Group, settled_groups, start_group, time_handover
from footprint import TRIM_SECONDS
from measure import Caller, report, resident_mib, timed, wrk
from support import Process, eventually
from support.agent import Agent, leader
from support.lab import Lab
from support.redis import Redis

ROUND_TRIPS_MS = [1, 10, 60]
GROUPS, VISITS, CALLERS = 6, 8, 512
# A group has room for 200,000, less its own fields.
MANY_CLAIMS = 199_000
REQUESTS = {
    "A lock, ttl=30s": "POST /locks/{}?ttl=30s",
    "A lock, ttl=5s": "POST /locks/{}?ttl=5s",
    "A held lock": "POST /locks/{}?hold=true",
    "A claim": "POST /once/{}?key=1",
}
NEW_KEYS = """
local count = 0
function request()
  count = count + 1
  return wrk.format('POST', '/once/bench?key=' .. count)
end
"""


def distant(lab: Lab, redis: Redis, milliseconds: int) -> str:
    """A URL of `redis` with that round trip."""
    port = lab.port()
    lab.start(Process, port, [sys.executable, relay.__file__, port, redis.port, milliseconds])
    return f"redis://127.0.0.1:{port}"


def groups_by_distance(lab: Lab) -> list[tuple[int, Group]]:
    redis = lab.redis()
    urls = {milliseconds: distant(lab, redis, milliseconds) for milliseconds in ROUND_TRIPS_MS}
    distances = ROUND_TRIPS_MS * GROUPS
    return list(zip(distances, settled_groups(lab, [urls[each] for each in distances]), strict=True))


def report_round_trips(what: str, milliseconds: int, samples: Sequence[float]) -> None:
    median, longest = (seconds * 1e3 / milliseconds for seconds in [statistics.median(samples), max(samples)])
    report(f"{what}, {milliseconds} ms", f"median {median:.1f} round trips, most {longest:.1f}, n={len(samples)}")


def handover(lab: Lab) -> None:
    groups = groups_by_distance(lab)
    times: dict[int, list[float]] = {milliseconds: [] for milliseconds in ROUND_TRIPS_MS}
    for milliseconds, group in groups * VISITS:
        times[milliseconds].append(time_handover(group))
    for milliseconds, samples in times.items():
        report_round_trips("Clean handover", milliseconds, samples)


def time_grant(agent: Agent, line: str) -> float:
    """Gives the grant back, so that the agent is idle again."""
    with Caller(agent.port) as caller, Caller(agent.port) as releaser:
        start = time.perf_counter()
        token = caller.ask(line)
        took = time.perf_counter() - start
        releaser.ask(f"DELETE {line.split()[1].split('?')[0]}?token={token}")
    return took


def grants(lab: Lab) -> None:
    """Each agent rests for several seconds between two requests, so its last check has any age."""
    agents = [(milliseconds, agent) for milliseconds, group in groups_by_distance(lab) for agent in group.agents]
    names = itertools.count()
    for what, line in REQUESTS.items():
        times: dict[int, list[float]] = {milliseconds: [] for milliseconds in ROUND_TRIPS_MS}
        for milliseconds, agent in agents * 2:
            time.sleep(random.uniform(0, 0.05))
            times[milliseconds].append(time_grant(agent, line.format(next(names))))
        for milliseconds, samples in times.items():
            report_round_trips(what, milliseconds, samples)


def waves(count: int) -> list[range]:
    """The numbers below `count`, one for each caller at a time."""
    return [range(count)[first : first + CALLERS] for first in range(0, count, CALLERS)]


def keep_holds(lab: Lab, milliseconds: int, count: int) -> None:
    agent = leader([lab.agent("a", "--redis", distant(lab, lab.redis(), milliseconds))])
    term, holders = agent.ask("GET /leader")[1]["token"], []
    for wave in waves(count):
        callers = [lab.enter_context(Caller(agent.port)).begin(f"POST /locks/{name}?hold=true") for name in wave]
        holders += [caller for caller in callers if caller.recv(1 << 16).startswith(b"HTTP/1.1 200")]
    time.sleep(2 * LEASE)
    lost = sum(b'"lost"' in holder.recv(1 << 16) for holder in holders)
    terms = "one term" if agent.ask("GET /leader")[1].get("token") == term else "leadership was lost"
    report(f"{count:,} held locks, {milliseconds} ms", f"{count - len(holders):,} refused, {lost:,} lost, {terms}")


def holds(_: Lab) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for milliseconds in ROUND_TRIPS_MS:
        with Lab() as lab:
            keep_holds(lab, milliseconds, 16_384)


def claims(_: Lab) -> None:
    for milliseconds in ROUND_TRIPS_MS:
        with Lab() as lab:
            group = start_group(lab, "demo", distant(lab, lab.redis(), milliseconds))
            (script := lab.folder / "keys.lua").write_text(NEW_KEYS)
            url = f"http://127.0.0.1:{leader(group.agents).port}"
            load = wrk(url, 4, "--threads=1", f"--connections={CALLERS}", f"--script={script}")
            figure = f"{load.per_second:,.0f}/s, p99 {load.p99 * 1e3:.0f} ms"
            report(f"Claims from {CALLERS} callers, {milliseconds} ms", figure)


def make_claims(agent: Agent, keep: str) -> None:
    with ExitStack() as stack:
        callers = [stack.enter_context(Caller(agent.port)) for _ in range(CALLERS)]
        for wave in waves(MANY_CLAIMS):
            lines = [f"POST /once/bench?key={key}&keep={keep}" for key in wave]
            for caller in list(map(Caller.begin, callers, lines)):
                caller.granted()


def restart(lab: Lab) -> None:
    """The leader has granted the claims, and dies as Redis restarts empty. So they come back from copies."""
    redis = lab.redis()
    agents = start_group(lab, "demo", distant(lab, redis, 10)).agents
    agents.remove(old := leader(agents))
    make_claims(old, "1h")
    time.sleep(2 * LEASE)
    old.kill()
    redis.restart()
    with Caller(agents[0].port) as caller, ThreadPoolExecutor(1) as pool:
        claimed = pool.submit(timed, lambda: caller.ask("POST /once/new?key=1"))
        led = timed(lambda: leader(agents))
        report(f"Restart under {MANY_CLAIMS:,} claims, 10 ms: a leader", f"{led:.1f} s")
        report(f"Restart under {MANY_CLAIMS:,} claims, 10 ms: a new claim", f"{claimed.result():.1f} s")
    stored = sum(field.startswith("c:bench") for field in redis.run("HKEYS", "tenure:{demo}").splitlines())
    report(f"Restart under {MANY_CLAIMS:,} claims, 10 ms: forgotten", f"{MANY_CLAIMS - stored:,}")


def memory(lab: Lab) -> None:
    """One agent grants the claims, and the other copies them."""
    redis, keep = lab.redis(), 35
    agents = [leader([lab.agent("a", "--redis", redis.url)]), lab.agent("b", "--redis", redis.url)]
    eventually("the copier", agents[1].follows)
    idle = list(map(resident_mib, agents))
    make_claims(agents[0], f"{keep}s")
    # The callers' connections have closed, and their memory must not count.
    time.sleep(TRIM_SECONDS)
    full = list(map(resident_mib, agents))
    time.sleep(keep + 2 * LEASE)
    for role, before, peak, after in zip(["Its agent", "A copier"], idle, full, map(resident_mib, agents), strict=True):
        figure = f"{(peak - before) * 1024 / MANY_CLAIMS:.2f} KiB; {before:.0f}, {peak:.0f}, then {after:.0f} MiB"
        report(f"Memory for each of {MANY_CLAIMS:,} claims: {role.lower()}", figure)
