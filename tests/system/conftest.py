from collections.abc import Iterator
from pathlib import Path

import pytest

from support.lab import Lab


@pytest.fixture
def lab() -> Iterator[Lab]:
    with Lab() as made:
        yield made
        # pytest shows this if the test failed.
        for log in sorted(made.folder.glob("*.log")):
            print(log.name, log.read_text()[-4000:], sep="\n")


@pytest.fixture
def job_file(lab: Lab) -> Path:
    """A job that succeeds every second. An agent with no Redis stands in for the app."""
    app = lab.agent("app", "--redis", f"redis://127.0.0.1:{lab.port()}")
    path = lab.folder / "jobs.yaml"
    path.write_text(f"jobs: [{{name: tick, every: 1s, method: GET, url: 'http://localhost:{app.port}/healthz'}}]")
    return path
