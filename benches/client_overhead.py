"""What each client adds to a lock cycle, a semaphore's and a claim, beside a bare socket, and how fast shards move."""

import statistics
import time
import uuid
from collections.abc import Callable
from functools import partial

from clients.driver import Driver
from clients.journal import Journal
from clients.languages import INSTALLERS
from measure import Caller, report
from support.agent import leader
from support.lab import Lab

CALLS, ROUNDS, WARM_UPS = 100, 15, 15
SHARDS, JOINS = 64, 3


def bare_locks(port: int, name: str, more: str = "") -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        with Caller(port) as caller:
            caller.ask(f"POST /locks/{name}?hold=true&guarded=true&wait=1s{more}")
    return time.perf_counter() - began


def bare_claims(port: int, name: str) -> float:
    with Caller(port) as caller:
        began = time.perf_counter()
        for key in range(CALLS):
            caller.begin(f"POST /once/{name}?key={key}", f"idempotency-key: {key}\r\n").granted()
        return time.perf_counter() - began


def through(driver: Driver, verb: str, name: str, **options: object) -> float:
    driver.tell(verb, name, count=CALLS, **options)
    return float(driver.expect("cycled")[0])


def launch(lab: Lab, command: list[object], port: int) -> Driver:
    driver = Driver(list(map(str, command)), {"TENURE_URL": f"http://localhost:{port}"}, lab.folder / uuid.uuid4().hex)
    lab.callback(driver.kill)
    driver.expect("ready")
    return driver


def join(lab: Lab, command: list[object], ports: list[int]) -> float:
    """From a second pod's call until its functions are at work on half of the shards."""
    journal = Journal(lab.folder / uuid.uuid4().hex)
    first, second = (launch(lab, command, port) for port in ports)
    journal.await_split(SHARDS, journal.join(first, SHARDS))
    began = time.perf_counter()
    journal.await_split(SHARDS, first, journal.join(second, SHARDS), pause=0.002)
    took = time.perf_counter() - began
    first.kill()
    second.kill()
    return took


def every_client(lab: Lab) -> None:
    url = lab.redis().url
    port = leader([lab.agent("a", "--redis", url)]).port
    ports = [port, lab.agent("b", "--redis", url).port]
    plays: dict[str, Callable[[str], float]] = {
        "lock cycle, bare socket": partial(bare_locks, port),
        "semaphore cycle, bare socket": partial(bare_locks, port, more="&limit=3"),
        "claim, bare socket": partial(bare_claims, port),
    }
    for language, install in INSTALLERS.items():
        (folder := lab.folder / language).mkdir()
        command = install(folder)
        joins = [join(lab, command, ports) for _ in range(JOINS)]
        report(f"a pod joins {SHARDS} shards, {language}", f"median {statistics.median(joins) * 1e3:.0f} ms")
        driver = launch(lab, command, port)
        plays[f"lock cycle, {language}"] = partial(through, driver, "cycle")
        plays[f"semaphore cycle, {language}"] = partial(through, driver, "cycle", limit=3)
        plays[f"claim, {language}"] = partial(through, driver, "claims")
    # They take turns, so that a busy spell slows all alike.
    rounds = [{what: play(uuid.uuid4().hex) / CALLS for what, play in plays.items()} for _ in range(WARM_UPS + ROUNDS)]
    for what in sorted(plays):
        times = [each[what] for each in rounds[WARM_UPS:]]
        report(what, f"median {statistics.median(times) * 1e3:.2f} ms, best {min(times) * 1e3:.2f} ms")


if __name__ == "__main__":
    with Lab() as own_lab:
        every_client(own_lab)
