"""How late runs start, how soon an operator is obeyed, and what idle jobs cost."""

import json
import math
import os
import selectors
import socket
import threading
import time
from datetime import datetime
from pathlib import Path

from lengths import setting
from measure import Caller, cpu_seconds, report, report_times, resident_mib
from support import eventually
from support.agent import TENURE, Agent, leader
from support.lab import Lab
from support.redis import Redis

PODS, PERIOD, TICKS = 3, setting("JOBS_PERIOD", 2), setting("JOBS_TICKS", 4)
IDLE_SECONDS, TRIALS = setting("JOBS_IDLE_SECONDS", 10), setting("JOBS_TRIALS", 15)
WITH_RELEASED = setting("JOBS_RELEASED", 0)
# Enough for a new group's hold-back, and for the runs that waited for it.
SETTLE_SECONDS = 7
RELEASED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenure/released/tenure"
# The last release takes no more.
MOST_RELEASED_JOBS = 100


def scheduled(key: str) -> float:
    return datetime.fromisoformat(key.rsplit("@", 1)[1]).timestamp()


class App(socket.socket):
    """Notes when each run arrives, and adds little to that."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.bind(("127.0.0.1", port))
        self.listen(4096)
        self.url = f"http://127.0.0.1:{port}/"
        self.arrivals: list[tuple[float, bytes]] = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        while True:
            with self.accept()[0] as caller:
                request = caller.recv(1 << 16)
                self.arrivals.append((time.time(), request))
                caller.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

    def runs(self) -> list[tuple[float, float]]:
        """The scheduled time and the arrival of each."""
        keys = [(at, text.split(b"idempotency-key: ")[1].split(b"\r")[0]) for at, text in self.arrivals if text]
        return [(scheduled(key.decode()), at) for at, key in keys]


def start_group(lab: Lab, program: object, jobs: int, every: str, url: str) -> tuple[Redis, list[Agent]]:
    redis, config = lab.redis(), lab.folder / f"jobs-{lab.port()}.json"
    config.write_text(json.dumps({"jobs": [{"name": f"job-{n}", "every": every, "url": url} for n in range(jobs)]}))
    flags = ["--redis", redis.url, "--config", config]
    agents = [lab.agent(f"pod-{pod}", *flags, program=program) for pod in range(PODS)]
    leader(agents)
    return redis, agents


def settled_ticks() -> tuple[float, float]:
    start = math.ceil((time.time() + SETTLE_SECONDS) / PERIOD) * PERIOD
    return start, start + TICKS * PERIOD


def url_lateness(program: object, jobs: int) -> list[float]:
    with Lab() as lab:
        app = App(lab.port())
        start_group(lab, program, jobs, f"{PERIOD}s", app.url)
        start, end = settled_ticks()
        time.sleep(end - time.time() - 0.1)
        return complete([at - due for due, at in app.runs() if start <= due < end], jobs)


def complete(lateness: list[float], jobs: int) -> list[float]:
    if len(lateness) != jobs * TICKS:
        raise RuntimeError(f"{len(lateness)} runs of {jobs * TICKS}")
    return lateness


def worker_lateness(jobs: int) -> list[float]:
    """Each pod has a worker for each job, all served by one thread."""
    with Lab() as lab, selectors.DefaultSelector() as waiting:
        ask = f"POST /jobs/job-%d/next?every={PERIOD}s&wait=10m"
        for agent in start_group(lab, TENURE, 0, "", "")[1]:
            for job in range(jobs):
                waiting.register(Caller(agent.port).begin(ask % job), selectors.EVENT_READ, job)
        (start, end), lateness = settled_ticks(), []
        while time.time() < end - 0.1:
            for key, _ in waiting.select(0.05):
                assert isinstance(worker := key.fileobj, Caller)
                if not (body := worker.recv(1 << 16).partition(b"\r\n\r\n")[2]):
                    worker.begin(ask % key.data)
                    continue
                run = json.loads(body)
                if (due := scheduled(run["idempotency_key"])) >= start:
                    lateness.append(time.time() - due)
                worker.begin(f"POST /jobs/job-{key.data}/finish?token={run['token']}&outcome=succeeded")
        return complete(lateness, jobs)


def lateness(_: Lab) -> None:
    for jobs in [1, 100, 1000]:
        ours = url_lateness(TENURE, jobs)
        report_times(f"Lateness, {jobs} at once: a URL", ours)
        if WITH_RELEASED and jobs <= MOST_RELEASED_JOBS:
            report_times(f"Lateness, {jobs} at once: a URL, release 0.1.0", url_lateness(RELEASED, jobs), ours)
        report_times(f"Lateness, {jobs} at once: a worker", worker_lateness(jobs))


def control(lab: Lab) -> None:
    app = App(lab.port())
    agents = start_group(lab, TENURE, 1, "3650d", app.url)[1]
    eventually("the job", lambda: agents[0].ask("POST /jobs/job-0/resume")[0] == 200)
    operator, observer = Caller(agents[0].port), agents[1]
    runs, pauses = [], []
    for _ in range(TRIALS):
        asked, before = time.time(), len(app.arrivals)
        operator.ask("POST /jobs/job-0/run")
        time.sleep(0.5)
        runs.append(app.arrivals[before][0] - asked)
        asked = time.time()
        operator.ask("POST /jobs/job-0/pause")
        while not observer.ask("GET /jobs/job-0")[1]["paused"]:
            pass
        pauses.append(time.time() - asked)
        operator.ask("POST /jobs/job-0/resume")
    report_times("Run now, until the app is called", runs)
    report_times("Pause, until another pod shows it", pauses)


def at_rest(_: Lab) -> None:
    groups: list[tuple[str, object, int]] = [("", TENURE, 0), ("", TENURE, 1000)]
    if WITH_RELEASED:
        groups.append((", release 0.1.0", RELEASED, MOST_RELEASED_JOBS))
    for name, program, jobs in groups:
        with Lab() as lab:
            redis, agents = start_group(lab, program, jobs, "3650d", "http://localhost:1/")
            time.sleep(SETTLE_SECONDS)
            commands, cpu = redis.commands(), sum(map(cpu_seconds, agents))
            time.sleep(IDLE_SECONDS)
            rate = (redis.commands() - commands) / IDLE_SECONDS
            millicores = (sum(map(cpu_seconds, agents)) - cpu) / IDLE_SECONDS / PODS * 1e3
            each = f"{max(map(resident_mib, agents)):.1f} MiB and {millicores:.2f} millicores a pod"
            report(f"{jobs} idle jobs{name}", f"{rate:.0f} commands a second, {each}")


def every_part(lab: Lab) -> None:
    lateness(lab)
    at_rest(lab)
    control(lab)
