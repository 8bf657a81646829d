"""A real `tenure agent` process."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from support import ROOT, Process, eventually
from support.http import request

TENURE = str(ROOT / os.environ.get("TENURE", Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "debug/tenure"))


class Agent(Process):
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
