"""The examples do what the manual says."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator

import pytest

from clients import languages
from support import ROOT, Process, eventually
from support.agent import Agent, leader
from support.lab import Lab

EXAMPLES = ROOT / "examples"
PYTHON = [f"PYTHONPATH={ROOT / 'clients/python'}", sys.executable]
SPRING = [f"spring3-{part}" for part in ("context", "beans", "core", "aop", "expression")] + ["commons-logging"]


def beside(agent: Agent, *command: object) -> list[str]:
    return ["env", f"TENURE_URL=http://localhost:{agent.port}", *map(str, command)]


def run(agent: Agent, *command: object) -> tuple[int, str]:
    ended = subprocess.run(beside(agent, *command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return ended.returncode, ended.stdout


def start(lab: Lab, agent: Agent, *command: object) -> Process:
    return lab.start(Process, lab.port(), beside(agent, *command), wait=False)


def await_output(program: Process, text: str) -> None:
    eventually(f"{text!r} in {program.log.name}", lambda: text in program.log.read_text(), patience=30)


@pytest.fixture(scope="module")
def group() -> Iterator[list[Agent]]:
    with Lab() as lab:
        url = lab.redis().url
        yield [lab.agent(name, "--redis", url, "--lease", "2s") for name in "ab"]


@pytest.fixture
def pods(group: list[Agent]) -> list[Agent]:
    """The leader, then a follower."""
    return group if leader(group) is group[0] else group[::-1]


def test_curl_does_the_nightly_work_on_one_pod(pods: list[Agent]) -> None:
    assert run(pods[1], "sh", EXAMPLES / "nightly.sh") == (0, "building the report\n")
    # Twice at most, should the day's slot change between two calls.
    assert (0, "another pod has it\n") in (run(pods[0], "sh", EXAMPLES / "nightly.sh") for _ in range(2))


def test_spring_warms_the_cache_once_for_each_time(lab: Lab, pods: list[Agent]) -> None:
    path = ":".join([str(lab.folder), *(f"/usr/share/java/{jar}.jar" for jar in SPRING)])
    languages.run(
        "javac", "-cp", path, "-d", ".", *languages.JAVA_CLIENT, EXAMPLES / "WarmCache.java", folder=lab.folder
    )
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", path, "-Dwarm-up.cron=* * * * * *"]
    apps = [start(lab, pod, *java, "WarmCache") for pod in pods]

    def said(start: str) -> list[str]:
        return [line for app in apps for line in app.log.read_text().splitlines() if line.startswith(start)]

    eventually("three times on both pods", lambda: min(len(said("leaving")), len(said("warming"))) >= 3, patience=40)
    warmings = said("warming the cache for 2")
    assert len(set(warmings)) == len(warmings) >= 3


def test_python_holds_a_lock_and_notices_its_agents_death(lab: Lab, pods: list[Agent]) -> None:
    code, output = run(pods[0], *PYTHON, EXAMPLES / "lock.py")
    assert (code, output.count("with token 1")) == (0, 3)
    migration = start(lab, pods[1], *PYTHON, EXAMPLES / "lock.py", 100_000)
    await_output(migration, "step 0")
    assert run(pods[0], *PYTHON, EXAMPLES / "lock.py") == (1, f"not migrated: {pods[1].name} has it\n")
    pods[1].restart()
    assert migration.process.wait(30) == 1
    assert migration.log.read_text().endswith("not migrated: the lease was lost: the agent has gone\n")


def test_node_consumes_on_the_leader(lab: Lab, pods: list[Agent]) -> None:
    languages.node(lab.folder)
    example = shutil.copy(EXAMPLES / "leader.mjs", lab.folder)
    first, second = (start(lab, pod, "node", example) for pod in pods)
    await_output(first, "consuming with token 1")
    assert second.log.read_text() == ""
    eventually("a transfer", lambda: pods[0].ask(f"POST /leader/transfer?to={pods[1].name}")[0] == 200)
    await_output(second, "consuming with token 1")
    assert first.log.read_text().endswith("stopped\n")
    for app in (first, second):
        app.process.terminate()
        assert app.process.wait(30) == 0
    assert second.log.read_text().endswith("stopped\n")


def test_go_sends_an_invoice_once_and_gives_a_failure_back(lab: Lab, pods: list[Agent]) -> None:
    program = lab.folder / "invoices"
    languages.run(languages.GO, "build", "-buildvcs=false", "-o", program, folder=EXAMPLES / "go")
    assert run(pods[0], program, 7) == (0, "sent invoice 7\n")
    assert run(pods[1], program, 7, 8) == (0, "another pod has it\nsent invoice 8\n")
    assert [run(pod, program, "nine")[0] for pod in pods] == [1, 1]


def test_the_worker_takes_its_runs_until_it_is_terminated(lab: Lab, pods: list[Agent]) -> None:
    workers = [start(lab, pod, "REPORT_CRON=* * * * * *", *PYTHON, EXAMPLES / "worker.py") for pod in pods]

    def succeeded_on() -> set[str]:
        runs = pods[0].ask("GET /jobs/report")[1].get("runs", [])
        return {run["pod"] for run in runs if run["outcome"] == "succeeded"}

    eventually("a run on each pod", lambda: succeeded_on() == {"a", "b"})
    for worker in workers:
        worker.process.terminate()
    assert [worker.process.wait(30) for worker in workers] == [0, 0]


def test_python_shares_the_tenants_and_takes_over_those_of_a_pod_that_stops(lab: Lab, pods: list[Agent]) -> None:
    def tokens(app: Process) -> dict[str, int]:
        """The latest for each tenant."""
        return {
            name: int(token) for name, token in re.findall(r"syncing (\w+) with token (\d+)\n", app.log.read_text())
        }

    first = start(lab, pods[0], *PYTHON, EXAMPLES / "shards.py")
    eventually("all six tenants", lambda: len(tokens(first)) == 6)
    second = start(lab, pods[1], *PYTHON, EXAMPLES / "shards.py")
    assert len(eventually("a share", lambda: tokens(second))) < 6
    first.process.terminate()
    assert first.process.wait(30) == 0
    eventually("all six tenants again", lambda: len(tokens(second)) == 6)
    assert all(token > tokens(first)[name] for name, token in tokens(second).items())
    second.process.terminate()
    assert second.process.wait(30) == 0
