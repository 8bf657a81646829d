import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.charts import adopted
from support.cluster import Namespace, soon

NUMBERS = itertools.count()


@pytest.fixture
def namespace() -> Iterator[Namespace]:
    assert "NODE_SHELL" in os.environ, "run these through `make e2e`, which makes a cluster of their own"
    made = Namespace(f"test-{os.getpid()}-{next(NUMBERS)}")
    made.kubectl("create", "namespace", made.name)
    soon("the default account", lambda: made.attempt("get", "serviceaccount", "default").returncode == 0)
    yield made
    # Shown if the test has failed.
    print(made.attempt("get", "pods,events", "-o", "wide").stdout)
    print(made.attempt("logs", "--selector=app!=redis", "--container=tenure", "--prefix", "--tail=30").stdout)
    made.kubectl("delete", "namespace", made.name, "--wait=false")
    made.attempt("delete", "deployments,statefulsets,daemonsets,pods", "--all", "--grace-period=1", "--wait=false")


@pytest.fixture
def shop(namespace: Namespace) -> Namespace:
    """A namespace with a Redis."""
    namespace.start_redis()
    return namespace


@pytest.fixture
def chart(tmp_path: Path) -> Path:
    return adopted(tmp_path)
