"""Each client as a user gets it: packaged, installed outside the clone, and used by its driver."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from support import ROOT, TOOLS

DRIVERS = Path(__file__).parent / "drivers"
GO = TOOLS / "go/bin/go"
JAVA_CLIENT = sorted(ROOT.glob("clients/java/src/main/java/tenure/*.java"))


def run(*command: object, folder: Path) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, env=os.environ | {"GOPROXY": "off"}, check=True)


def python(folder: Path) -> list[object]:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    run(*pip, "--target", ".", ROOT / "clients/python", folder=folder)
    assert (folder / "tenure/py.typed").exists()
    return ["env", f"PYTHONPATH={folder}", sys.executable, DRIVERS / "python_driver.py"]


def node(folder: Path) -> list[object]:
    (folder / "package.json").write_text("{}")
    run("npm", "install", "--silent", "--offline", "--install-links", ROOT / "clients/node", folder=folder)
    assert (folder / "node_modules/tenure-client/index.d.ts").exists()
    run("node", "--eval", "require('node:assert')(require('tenure-client').lock)", folder=folder)
    return ["node", "--expose-gc", shutil.copy(DRIVERS / "node_driver.mts", folder)]


def java(folder: Path) -> list[object]:
    run("javac", "-d", ".", *JAVA_CLIENT, DRIVERS / "JavaDriver.java", folder=folder)
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", folder, "JavaDriver"]


def go(folder: Path) -> list[object]:
    shutil.copy(DRIVERS / "go/main.go", folder)
    run(GO, "mod", "init", "driver", folder=folder)
    run(GO, "mod", "edit", "-require=tenure@v0.1.0", f"-replace=tenure={ROOT / 'clients/go'}", folder=folder)
    run(GO, "build", folder=folder)
    return [folder / "driver"]


# Each installs into an empty folder, and gives the command that starts the driver.
INSTALLERS: dict[str, Callable[[Path], list[object]]] = {"python": python, "node": node, "java": java, "go": go}
