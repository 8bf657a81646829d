"""Each way to add the sidecar to a chart that the user does not own, as docs/recipes.md gives it."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import yaml

from support import ROOT, TOOLS
from support.charts import Object, helm, the

FOREIGN = ROOT / "tests/support/foreign-chart"
MANIFESTS = ROOT / "manifests"
IMAGE = "localhost/tenure:dev"
INJECT = {"tenure/inject": "true"}


def documented(text: str) -> str:
    """The one example on the pages about Kubernetes that holds `text`."""
    pages = "".join((ROOT / f"docs/{page}.md").read_text() for page in ["kubernetes", "recipes", "standby"])
    examples = re.findall(r"^```\w+\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)
    [found] = [example for example in examples if text in example]
    return str(found)


def parsed(text: str) -> list[Object]:
    return [found for found in yaml.safe_load_all(text) if found]


def renamed(text: str, name: str) -> str:
    return re.sub(r"\bweb\b", name, text).replace("registry.example/tenure", "localhost/tenure").replace("0.1.0", "dev")


def annotated(values: Object, annotations: Object) -> Object:
    return values | {"podAnnotations": annotations | values.get("podAnnotations", {})}


def kustomized(kustomization: str, app: str) -> list[Object]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(MANIFESTS / "component", Path(folder, "component"))
        Path(folder, "app.yaml").write_text(app)
        Path(folder, "kustomization.yaml").write_text(kustomization)
        return parsed(subprocess.check_output([TOOLS / "kubernetes/bin/kubectl", "kustomize", folder], text=True))


def post_rendered(*words: object, values: Object, version: int) -> str:
    """Runs Helm with the post-renderer, which Helm 4 gets as a plugin in a folder of its own."""
    path = f"{TOOLS / 'kubernetes/bin'}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HELM_DATA_HOME=home, PATH=path):
        if version == 4:
            helm("plugin", "install", MANIFESTS / "post-renderer")
        renderer = "tenure" if version == 4 else MANIFESTS / "post-renderer/tenure.sh"
        return helm(*words, "--post-renderer", renderer, "--post-renderer-args", IMAGE, values=values, version=version)


def by_values(sidecar: str, name: str, values: Object) -> list[Object]:
    recipe = yaml.safe_load(renamed((MANIFESTS / f"values/{sidecar}.yaml").read_text(), name))
    return parsed(helm("template", name, FOREIGN, values=recipe | annotated(values, recipe["podAnnotations"])))


def by_component(name: str, values: Object) -> list[Object]:
    values = annotated(values, {"tenure/name": name}) | {"commonLabels": INJECT}
    return kustomized(renamed(documented("components:"), name), helm("template", name, FOREIGN, values=values))


def by_post_renderer(version: int, name: str, values: Object) -> list[Object]:
    return parsed(post_rendered("template", name, FOREIGN, values=annotated(values, INJECT), version=version))


def by_flux(name: str, values: Object) -> list[Object]:
    """Flux's helm-controller gives Kustomize the chart's output and these patches, and nothing else."""
    release, *beside = objects = parsed(renamed((MANIFESTS / "flux.yaml").read_text(), name))
    assert release == the("HelmRelease", objects)
    [renderer] = release["spec"]["postRenderers"]
    kustomization = yaml.safe_dump({"resources": ["app.yaml"]} | renderer["kustomize"])
    return kustomized(kustomization, helm("template", name, FOREIGN, values=values)) + beside


# Each takes the release's name and the chart's values, and gives the objects to apply.
RECIPES: dict[str, Callable[[str, Object], list[Object]]] = {
    "native": partial(by_values, "native"),
    "plain": partial(by_values, "plain"),
    "component": by_component,
    "helm3": partial(by_post_renderer, 3),
    "helm4": partial(by_post_renderer, 4),
    "flux": by_flux,
}
