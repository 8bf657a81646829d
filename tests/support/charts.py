"""Helm, and charts made the way that a user would make them."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import yaml

from support import ROOT, TOOLS

Object = dict[str, Any]


class HelmError(Exception):
    pass


def helm(*words: object, version: int = 4, values: Object | None = None) -> str:
    command = [str(TOOLS / f"helm-{version}/bin/helm"), *map(str, words), *(["--values", "-"] if values else [])]
    done = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True, check=False)
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


def render(
    chart: Path, values: Object | None = None, version: int = 4, release: str = "web", namespace: str = "shop"
) -> list[Object]:
    text = helm("template", release, chart, "--namespace", namespace, version=version, values=values)
    return [found for found in yaml.safe_load_all(text) if found]


def the(kind: str, objects: list[Object], suffix: str = "") -> Object:
    [found] = [item for item in objects if item["kind"] == kind and item["metadata"]["name"].endswith(suffix)]
    return found


def example(folder: Path) -> Path:
    shutil.copytree(ROOT / "charts", folder / "charts")
    helm("dependency", "update", "--skip-refresh", folder / "charts/example")
    return folder / "charts/example"


def adopted(folder: Path, version: int = 4) -> Path:
    """The output of `helm create`, with the lines that the README adds to it."""
    chart = folder / "myapp"
    helm("create", chart, version=version)
    shutil.copytree(ROOT / "charts/tenure", folder / "tenure/charts/tenure")
    [diff] = re.findall(r"```diff\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(re.findall(r"^\+", diff, re.MULTILINE)) <= 10
    for name, lines in re.findall(r"^# (\S+)\n((?:[+ ].*\n)+)", diff, re.MULTILINE):
        old = (chart / name).read_text()
        parts = [line[1:] + "\n" if line.startswith("+") else old for line in lines.splitlines()]
        (chart / name).write_text("".join(parts if old in parts else [old, *parts]))
    helm("dependency", "update", "--skip-refresh", chart, version=version)
    return chart
