"""Private Redis servers and agents, for the demo, the benchmarks and the Python tests."""

import http.client
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenure"
TENURE = str(ROOT / os.environ.get("TENURE", Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "debug/tenure"))

T = TypeVar("T")
P = TypeVar("P", bound="Program")


def eventually(what: str, check: Callable[[], T | None], patience: float = 90, pause: float = 0.02) -> T:
    """Polls until `check` gives something true."""
    end = time.monotonic() + patience
    while not (value := check()):
        if time.monotonic() > end:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
    return value


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def request(port: int, line: str, headers: dict[str, str] | None = None) -> tuple[int, Any]:
    """The status, or 0 if nothing answers, and the body: parsed if it is JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        method, path = line.split(" ")
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type", "") else text
    except (OSError, http.client.HTTPException):
        return 0, None
    finally:
        connection.close()


class Program:
    """A process that listens on `port`, and can be started again."""

    def __init__(self, port: int, command: Sequence[str], log: Path) -> None:
        self.port, self.command, self.log = port, command, log
        self.spawn()

    def spawn(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def ready(self, pause: float = 0.005) -> None:
        eventually(f"{self.command[0]} to listen", lambda: listening(self.port) or self.process.poll(), pause=pause)
        if self.process.poll():
            raise RuntimeError(self.log.read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.spawn()
        self.ready()


class Redis(Program):
    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def run(self, *words: object) -> str:
        command = ["redis-cli", "-p", str(self.port), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout


class Agent(Program):
    name: str
    metrics_port: int

    def ask(self, line: str) -> tuple[int, Any]:
        return request(self.port, line)

    def leads(self) -> bool:
        return self.ask("GET /leader")[0] == 200

    def follows(self) -> bool:
        return bool((self.ask("GET /leader")[1] or {}).get("reason") == "follower")


def leader(agents: Iterable[Agent], pause: float = 0.02) -> Agent:
    agents = list(agents)
    return eventually("a leader", lambda: next(filter(Agent.leads, agents), None), pause=pause)


class Lab(ExitStack):
    """Ends everything that it started."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def port(self) -> int:
        """Claimed in the same way as the Rust tests' ports, and below the ephemeral range."""
        while True:
            port, claim = random.randrange(10_000, 20_000), socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0tenure-test-{port}")
            except OSError:
                claim.close()
                continue
            self.enter_context(claim)
            if not listening(port):
                return port

    def start(self, kind: type[P], port: int, command: Sequence[object], wait: bool = True) -> P:
        program = kind(port, list(map(str, command)), self.folder / f"{port}.log")
        self.callback(program.kill)
        if wait:
            program.ready()
        return program

    def redis(self, config: str = "", *flags: str) -> Redis:
        port = self.port()
        file = self.folder / str(port) / "redis.conf"
        file.parent.mkdir()
        file.write_text(f"port {port}\nbind 127.0.0.1\ndir {file.parent}\n" + ("" if flags else 'save ""\n') + config)
        return self.start(Redis, port, ["redis-server", file, *flags])

    def agent(self, name: str, *flags: object, group: str = "demo", wait: bool = True) -> Agent:
        port, metrics_port = self.port(), self.port()
        listen = ["--listen", port, "--metrics-listen", f"127.0.0.1:{metrics_port}"]
        agent = self.start(Agent, port, [TENURE, "agent", "--name", group, "--id", name, *listen, *flags], wait)
        agent.name, agent.metrics_port = name, metrics_port
        return agent
