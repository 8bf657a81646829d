"""Starts servers and agents, and stops them, as dropping them does in Rust."""

import random
import socket
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from support import Process, listening
from support.agent import TENURE, Agent
from support.redis import Redis

P = TypeVar("P", bound=Process)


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

    def agent(
        self, name: str, *flags: object, group: str = "demo", wait: bool = True, program: object = TENURE
    ) -> Agent:
        port, metrics_port = self.port(), self.port()
        listen = ["--listen", port, "--metrics-listen", f"127.0.0.1:{metrics_port}"]
        agent = self.start(Agent, port, [program, "agent", "--name", group, "--id", name, *listen, *flags], wait)
        agent.name, agent.metrics_port = name, metrics_port
        return agent
