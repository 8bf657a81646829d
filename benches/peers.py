"""Jobs beside Temporal's dev server. Each has three worker processes, which use its own Python library."""

import asyncio
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleIntervalSpec, ScheduleSpec

import temporal_worker
from jobs import PODS, start_group
from lengths import setting
from measure import report_times
from support import ROOT, TOOLS, Process, eventually
from support.agent import TENURE, Agent
from support.lab import Lab
from temporal_worker import LEASE_SECONDS, QUEUE, Job

TEMPORAL = str(TOOLS / "temporal/bin/temporal")
PERIOD, TICKS, KILLS = setting("PEERS_PERIOD", 4), setting("PEERS_TICKS", 3), setting("PEERS_KILLS", 2)
# For the workers to start, and for a first tick, which is left out.
SETTLE_SECONDS = 3 + PERIOD


def runs(worker: Process) -> list[tuple[float, float]]:
    """The scheduled time and the arrival of each."""
    lines = [line.split() for line in worker.log.read_text().splitlines() if line.startswith("run ")]
    return [(datetime.fromisoformat(due).timestamp(), float(at)) for _, due, at in lines]


def start_tenure(lab: Lab, jobs: int, is_endless: bool) -> dict[Process, Agent]:
    def worker(agent: Agent) -> Process:
        environment = [f"TENURE_URL=http://localhost:{agent.port}", f"PYTHONPATH={ROOT}/clients/python"]
        program = [sys.executable, Path(__file__).with_name("tenure_worker.py")]
        command = ["env", *environment, *program, jobs, f"{PERIOD}s", f"{LEASE_SECONDS}s", is_endless]
        return lab.start(Process, lab.port(), command, wait=False)

    return {worker(agent): agent for agent in start_group(lab, TENURE, 0, "", "")[1]}


def start_temporal(lab: Lab, jobs: int, is_endless: bool) -> list[Process]:
    port = lab.port()
    flags = ["--headless", "--ip=127.0.0.1", f"--port={port}", "--log-level=error"]
    offline = "--dynamic-config-value=frontend.enableServerVersionCheck=false"
    lab.start(Process, port, [TEMPORAL, "server", "start-dev", *flags, offline], wait=False)
    address = f"127.0.0.1:{port}"
    # An open port proves nothing, as the server first opens it only to see that it is free.
    describe = [TEMPORAL, "operator", "namespace", "describe", "--namespace=default", f"--address={address}"]
    eventually("Temporal", lambda: subprocess.run(describe, capture_output=True, check=False).returncode == 0)

    async def create_schedules() -> None:
        client = await Client.connect(address)
        spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(every=timedelta(seconds=PERIOD))])
        for number in range(jobs):
            action = ScheduleActionStartWorkflow(Job.run, is_endless, id=f"job{number}", task_queue=QUEUE)
            await client.create_schedule(f"job{number}", Schedule(action, spec))

    command = [sys.executable, temporal_worker.__file__, address]
    workers = [lab.start(Process, lab.port(), command, wait=False) for _ in range(PODS)]
    asyncio.run(create_schedules())
    return workers


def lateness(workers: list[Process]) -> list[float]:
    """A run that is skipped, as its last one has not ended, shows as a smaller count."""
    start = math.ceil((time.time() + SETTLE_SECONDS) / PERIOD) * PERIOD
    end = start + TICKS * PERIOD
    time.sleep(end - time.time())
    return [at - due for worker in workers for due, at in runs(worker) if start <= due < end]


def recovery(workers: list[Process], victims: Callable[[Process], list[Process]]) -> list[float]:
    """From the kill of the one endless run's worker, until another has the retry."""

    def next_run(after: float) -> tuple[Process, float]:
        def find() -> tuple[Process, float] | None:
            return next(((worker, at) for worker in workers for _, at in runs(worker) if at > after), None)

        return eventually("a run", find)

    gaps, runner = [], next_run(0)[0]
    for _ in range(KILLS):
        time.sleep(1 + random.random())
        killed, dead = time.time(), victims(runner)
        for process in dead:
            process.kill()
        runner, at = next_run(killed)
        gaps.append(at - killed)
        for process in dead:
            process.spawn()
    return gaps


def temporal(_: Lab) -> None:
    for jobs in [1, 100]:
        with Lab() as lab:
            ours = lateness([*start_tenure(lab, jobs, False)])
        report_times(f"Lateness, {jobs} at once: Tenure's Python client", ours)
        with Lab() as lab:
            report_times(f"Lateness, {jobs} at once: Temporal", lateness(start_temporal(lab, jobs, False)), ours)
    with Lab() as lab:
        pods = start_tenure(lab, 1, True)
        ours = recovery([*pods], lambda worker: [pods[worker], worker])
    report_times("Worker killed, with its agent: Tenure", ours)
    with Lab() as lab:
        report_times("Worker killed, but not its agent: Tenure", recovery([*start_tenure(lab, 1, True)], lambda w: [w]))
    with Lab() as lab:
        report_times("Worker killed: Temporal", recovery(start_temporal(lab, 1, True), lambda worker: [worker]), ours)
