import itertools
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import ROOT
from support.charts import adopted, the
from support.cluster import Namespace, soon
from support.recipes import INJECT, documented, parsed

NUMBERS = itertools.count()


@contextmanager
def new_namespace() -> Iterator[Namespace]:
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
def namespace() -> Iterator[Namespace]:
    with new_namespace() as made:
        yield made


@pytest.fixture
def elsewhere() -> Iterator[Namespace]:
    """A second namespace."""
    with new_namespace() as made:
        yield made


@pytest.fixture
def shop(namespace: Namespace) -> Namespace:
    """A namespace with a Redis."""
    namespace.start_redis()
    return namespace


@pytest.fixture
def chart(tmp_path: Path) -> Path:
    return adopted(tmp_path)


@pytest.fixture
def injector(shop: Namespace) -> Iterator[None]:
    """The injector, for this namespace only, in the version that docs/recipes.md gives for Kubernetes 1.34."""
    rewrite = documented("&beta1").removesuffix(" | kubectl apply -f -\n")
    text = subprocess.check_output(rewrite, shell=True, cwd=ROOT, text=True)
    objects = parsed(re.sub("tenure-(injector|sidecar)", shop.name, text))
    selector = {"matchLabels": {"kubernetes.io/metadata.name": shop.name}}
    the("MutatingAdmissionPolicyBinding", objects)["spec"]["matchResources"] = {"namespaceSelector": selector}
    shop.apply(*objects)
    try:
        soon("the policy to take effect", lambda: "initContainers" in shop.admitted({"annotations": INJECT}))
        yield
    finally:
        shop.kubectl("delete", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": objects})
