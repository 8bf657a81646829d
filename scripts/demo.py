"""`make demo`: three agents on a private Redis, and what happens when things go wrong."""

import sys
import time
from pathlib import Path

# So that it runs with any Python, and no set-up.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import eventually
from support.agent import Agent, leader
from support.lab import Lab


def show(what: str, agents: list[Agent], since: float) -> Agent:
    current = leader(agents, pause=0.001)
    gap = time.monotonic() - since
    print(f"{what:<52} {current.name} leads after {gap * 1000:5.0f} ms, token {current.ask('GET /leader')[1]['token']}")
    eventually("the others", lambda: all(agent.follows() for agent in agents if agent is not current))
    return current


def main() -> None:
    with Lab() as lab:
        redis, start = lab.redis(), time.monotonic()
        agents = [lab.agent(f"web-{number}", "--redis", redis.url) for number in (1, 2, 3)]
        current = show("Start three agents. A new group waits one lease.", agents, start)

        agents.remove(current)
        start = time.monotonic()
        current.process.terminate()
        current = show(f"Stop {current.name}. It hands over.", agents, start)

        agents.remove(current)
        start = time.monotonic()
        current.kill()
        current = show(f"Kill {current.name}. Its lease has to expire.", agents, start)

        token = current.ask("GET /leader")[1]["token"]
        redis.run("FLUSHALL")
        eventually("the hold-back", lambda: current.ask("GET /status")[1]["redis"]["hold_back"])
        gap, last = 0.0, time.monotonic()
        while (status := current.ask("GET /status")[1])["redis"]["hold_back"]:
            now = time.monotonic()
            gap, last = gap + (0 if status["is_leader"] else now - last), now
            time.sleep(0.005)
        kept = "the same token" if status["token"] == token else f"token {status['token']}"
        what = "Wipe Redis. The leader writes its lease back."
        print(f"{what:<52} {status['name']} leads, gap   {gap * 1000:5.0f} ms, {kept}")


if __name__ == "__main__":
    main()
