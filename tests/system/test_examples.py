"""The examples do what the manual says."""

import os
import subprocess
import sys

import pytest

from support import ROOT, Process, eventually
from support.agent import Agent, leader
from support.lab import Lab


def run(example: str, agent: Agent) -> str:
    interpreter = {"sh": "sh", "py": sys.executable, "mjs": "node", "java": "java"}[example.split(".")[1]]
    environment = os.environ | {"TENURE_URL": f"http://localhost:{agent.port}"}
    return subprocess.check_output([interpreter, ROOT / "examples" / example], env=environment, text=True)


@pytest.fixture
def pods(lab: Lab) -> list[Agent]:
    """The leader, then a follower."""
    url = lab.redis().url
    first = leader([lab.agent("a", "--redis", url, "--lease", "2s")])
    return [first, lab.agent("b", "--redis", url, "--lease", "2s")]


@pytest.mark.parametrize(
    ("example", "work"), [("nightly.sh", "building the report\n"), ("WarmCache.java", "warming the cache\n")]
)
def test_one_pod_does_the_nightly_work(pods: list[Agent], example: str, work: str) -> None:
    assert run(example, pods[1]) == work
    # Twice at most, should the day's slot change between two calls.
    assert "another pod has it\n" in (run(example, pods[0]) for _ in range(2))


def test_python_holds_a_lock_for_its_with_block(pods: list[Agent]) -> None:
    assert run("lock.py", pods[0]).startswith("migrating with token 1")
    eventually("the release", lambda: pods[1].ask("POST /locks/migrate?ttl=1m")[0] == 200)
    assert run("lock.py", pods[0]) == "b has it\n"


def test_node_asks_who_leads(pods: list[Agent]) -> None:
    assert run("leader.mjs", pods[0]) == f"leading with token {pods[0].ask('GET /leader')[1]['token']}\n"
    assert run("leader.mjs", pods[1]) == "following\n"


def test_the_worker_takes_its_runs(lab: Lab, pods: list[Agent]) -> None:
    for pod in pods:
        settings = [f"TENURE_URL=http://localhost:{pod.port}", "REPORT_CRON=* * * * * *"]
        lab.start(Process, lab.port(), ["env", *settings, sys.executable, ROOT / "examples/worker.py"], wait=False)

    def succeeded_on() -> set[str]:
        runs = pods[0].ask("GET /jobs/report")[1].get("runs", [])
        return {run["pod"] for run in runs if run["outcome"] == "succeeded"}

    eventually("a run on each pod", lambda: succeeded_on() == {"a", "b"})
