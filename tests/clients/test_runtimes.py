"""What only one language's runtime can do to a client."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from clients.driver import Driver
from support import ROOT, eventually
from support.agent import Agent, leader
from support.lab import Lab

Launch = Callable[..., Driver]
PYTHON = [sys.executable, "-u", "-c"]
NODE_CLIENT = str(ROOT / "clients/node/index.js")
PRELUDE = """
import asyncio, os, sys, threading, tenure
def say(*words): os.write(1, ("\\t".join(map(str, words)) + "\\n").encode())
"""


@pytest.fixture(scope="module")
def agent() -> Iterator[Agent]:
    with Lab() as lab:
        yield leader([lab.agent("a", "--redis", lab.redis().url, "--lease", "2s")])


@pytest.fixture
def launch(agent: Agent, tmp_path: Path) -> Iterator[Launch]:
    environment = {"TENURE_URL": f"http://localhost:{agent.port}", "PYTHONPATH": str(ROOT / "clients/python")}
    started: list[Driver] = []

    def start(*command: str) -> Driver:
        started.append(Driver(command, environment, tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        # That also ends a forked child, which reads the same input.
        with suppress(BrokenPipeError):
            assert program.process.stdin
            program.process.stdin.close()
        print(program.log.read_text())


def outcomes(agent: Agent, job: str) -> list[str]:
    return [run["outcome"] for run in agent.ask(f"GET /jobs/{job}")[1]["runs"]]


def run_now(agent: Agent, job: str) -> None:
    eventually("the job", lambda: agent.ask(f"POST /jobs/{job}/run")[0] == 202)


def test_a_forked_python_child_neither_releases_nor_keeps_its_parents_lock(agent: Agent, launch: Launch) -> None:
    script = """
try:
    with tenure.lock("forked") as lock:
        if os.fork():
            threading.Event().wait()
except tenure.Lost:
    say("lost")
sys.stdin.read()
"""
    parent = launch(*PYTHON, PRELUDE + script)
    parent.expect("lost")
    assert agent.ask("POST /locks/forked?ttl=1m&wait=200ms")[0] == 409
    parent.kill()
    assert agent.ask("POST /locks/forked?ttl=1m&wait=10s")[0] == 200


def test_forked_python_children_share_no_connection(launch: Launch) -> None:
    script = """
assert tenure.once("shared", key="parent")
for child in range(4):
    if not os.fork():
        keys = [f"{child}-{step // 2}" for step in range(100)]
        say([bool(tenure.once("shared", key=key, timeout=2)) for key in keys] == [True, False] * 50)
        break
sys.stdin.read()
"""
    server = launch(*PYTHON, PRELUDE + script)
    assert [server.hear() for _ in range(4)] == [["True"]] * 4


def test_a_python_job_runs_where_start_is_called_and_exit_waits_for_it(agent: Agent, launch: Launch) -> None:
    """As under gunicorn's --preload, with a hook that starts the workers after the fork."""
    script = """
started = threading.Event()

@tenure.job("preloaded", every="100d")
def work(run):
    say("started", os.getpid())
    started.set()
    threading.main_thread().join()
    run.sleep(0.2)

if child := os.fork():
    say("forked", child)
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
tenure.start()
started.wait(30)
"""
    server = launch(*PYTHON, PRELUDE + script)
    child = server.expect("forked")
    run_now(agent, "preloaded")
    assert server.expect("started") == child
    assert server.process.wait(30) == 0
    eventually("the record", lambda: outcomes(agent, "preloaded") == ["succeeded"], patience=10)


def test_an_async_python_job_runs_on_the_apps_loop(agent: Agent, launch: Launch) -> None:
    script = """
async def main():
    loop = asyncio.get_running_loop()
    ran_on = loop.create_future()

    @tenure.job("looped", every="100d")
    async def work(run):
        ran_on.set_result(asyncio.get_running_loop())

    tenure.start()
    assert await ran_on is loop
    try:
        tenure.stop()
    except RuntimeError:
        await asyncio.to_thread(tenure.stop)
        say("stopped")

asyncio.run(main())
"""
    app = launch(*PYTHON, PRELUDE + script)
    run_now(agent, "looped")
    app.expect("stopped")
    eventually("the record", lambda: outcomes(agent, "looped") == ["succeeded"], patience=10)


def test_async_python_shards_are_tasks_on_the_apps_loop_and_end_with_it(launch: Launch) -> None:
    script = """
async def main():
    loops = asyncio.Queue()

    @tenure.shards("tasks", count=100)
    async def work(shard):
        loops.put_nowait(asyncio.get_running_loop())
        await asyncio.Event().wait()

    tenure.start()
    assert {await loops.get() for _ in range(100)} == {asyncio.get_running_loop()}
    say(threading.active_count() < 10)

asyncio.run(main())
"""
    app = launch(*PYTHON, PRELUDE + script)
    app.expect("True")
    assert app.process.wait(30) == 0


def test_a_python_shard_function_cannot_wait_for_its_own_stop(launch: Launch) -> None:
    script = """
@tenure.shards("selfish", count=1)
def work(shard):
    try:
        tenure.stop()
    except RuntimeError:
        say("refused")

tenure.serve()
"""
    app = launch(*PYTHON, PRELUDE + script)
    app.expect("refused")
    app.process.terminate()
    assert app.process.wait(30) == 0


def test_a_cancelled_async_wait_leaves_no_lock_behind(agent: Agent, launch: Launch) -> None:
    script = """
async def main():
    try:
        async with asyncio.timeout(0.2), tenure.async_lock("abandoned", wait="1h"):
            say("started")
    except TimeoutError:
        say("cancelled")

asyncio.run(main())
sys.stdin.read()
"""
    token = agent.ask("POST /locks/abandoned?ttl=1h")[1]["token"]
    launch(*PYTHON, PRELUDE + script).expect("cancelled")
    assert agent.ask(f"DELETE /locks/abandoned?token={token}")[0] == 204
    assert agent.ask("POST /locks/abandoned?ttl=1m&wait=10s")[0] == 200


def test_a_blocked_node_keeps_its_lock_but_check_never_guesses(launch: Launch) -> None:
    script = """
const { lock } = require(process.argv[1]);
const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2100);
lock("blocked", () => lock("checked", (inner) => (block(), inner.check())).catch((error) => error.name))
    .then(console.log);
"""
    launch("node", "--eval", script, NODE_CLIENT).expect("LostError")


def test_await_using_holds_a_node_lock_for_its_block_and_throws_a_loss_once(agent: Agent, launch: Launch) -> None:
    script = """
const { lock } = require(process.argv[1]);
const { once } = require("node:events");
async function under(name, work) {
  try {
    await using held = await lock(name);
    console.log(held.token);
    await work(held);
  } catch (error) {
    return console.log([error.name, error.error?.name].join("\\t").trim());
  }
  console.log("released");
}
(async () => {
  await under("used", () => once(process.stdin, "data"));
  await under("unchecked", ({ signal }) => once(signal, "abort"));
  await under("checked-too", ({ signal, check }) => once(signal, "abort").then(check));
  await under("aborted", ({ signal }) => once(process, "never", { signal }));
  setInterval(() => {}, 1000);
})();
"""
    program = launch("node", "--eval", script, NODE_CLIENT)
    assert program.hear() == [str(agent.ask("GET /locks/used")[1]["token"])]
    assert program.ask("finish") == "released"
    assert agent.ask("POST /locks/used?ttl=1m&wait=10s")[0] == 200
    for name, *thrown in [
        ("unchecked", "LostError"),
        ("checked-too", "LostError"),
        ("aborted", "SuppressedError", "LostError"),
    ]:
        assert agent.ask(f"DELETE /locks/{name}?token={program.hear()[0]}")[0] == 204
        assert program.hear() == thrown
