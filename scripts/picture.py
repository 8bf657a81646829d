"""Draws docs/timeline.svg from docs/timeline.json. With --record, makes a new run first."""

import json
import sys
import time
from pathlib import Path
from typing import Any

# So that it runs with any Python, and no set-up.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import ROOT
from support.agent import Agent, leader
from support.lab import Lab

DATA, PICTURE = ROOT / "docs/timeline.json", ROOT / "docs/timeline.svg"
LEFT, WIDTH, TOP, ROW = 70, 760, 44, 24


def record() -> dict[str, Any]:
    """Each span is a pod, what it answered, and the first and last second at which it did."""
    spans: list[list[Any]] = []
    events: list[tuple[str, float]] = []
    with Lab() as lab:
        redis = lab.redis()
        agents: list[Agent] = []

        def add() -> None:
            agents.append(lab.agent(f"web-{len(agents) + 1}", "--redis", redis.url))

        def watch(seconds: float, event: str = "") -> None:
            begun = time.monotonic() - start
            events.extend([(event, round(begun, 2))] if event else [])
            while (now := round(time.monotonic() - start, 2)) < begun + seconds:
                for agent in agents:
                    state = {200: "leads", 503: "follows"}.get(agent.ask("GET /leader")[0])
                    last = next((span for span in reversed(spans) if span[0] == agent.name), None)
                    if last and last[1] == state:
                        last[3] = now
                    elif state:
                        spans.append([agent.name, state, now, now])
                time.sleep(0.02)

        for _ in range(3):
            add()
            leader(agents)
        start = time.monotonic()
        watch(3)
        for old in range(3):
            add()
            watch(1, "" if old else "Rollout")
            agents[old].process.terminate()
            watch(2)
        watch(3)
        leader(agents).kill()
        watch(9, "Leader killed")
        redis.restart()
        watch(8, "Redis restarts empty")
    return {"events": events, "spans": spans}


def draw(run: dict[str, Any]) -> str:
    pods = sorted({span[0] for span in run["spans"]})
    end = max(span[3] for span in run["spans"])
    bottom, scale = TOP + ROW * len(pods), WIDTH / end
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for pod, state, first, last in run["spans"]:
        height, colour = (16, "#1a7f37") if state == "leads" else (4, "#afb8c1")
        place = f'x="{LEFT + first * scale:.1f}" y="{TOP + ROW * pods.index(pod) + (ROW - height) / 2}"'
        parts.append(f'<rect {place} width="{(last - first) * scale:.1f}" height="{height}" fill="{colour}"/>')
    parts += [f'<text x="12" y="{TOP + ROW * row + 16}">{pod}</text>' for row, pod in enumerate(pods)]
    for event, second in run["events"]:
        x = f"{LEFT + second * scale:.1f}"
        parts.append(f'<path d="M{x} 18V{bottom}" stroke="#57606a" stroke-dasharray="3"/>')
        parts.append(f'<text x="{x}" dx="5" y="30">{event}</text>')
    parts += [
        f'<text x="{LEFT + s * scale:.1f}" y="{bottom + 18}" text-anchor="middle">{s} s</text>'
        for s in range(0, int(end) + 1, 5)
    ]
    size = f'viewBox="0 0 {LEFT + WIDTH + 20} {bottom + 30}" font-family="sans-serif" font-size="13" fill="#24292f"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    if "--record" in sys.argv:
        DATA.write_text(json.dumps(record()) + "\n")
    PICTURE.write_text(draw(json.loads(DATA.read_text())))
