"""Each way to add the sidecar works on a real kubelet."""

import json
from pathlib import Path

import pytest
import yaml

from support import ROOT
from support.charts import Object, example, helm, render, the
from support.cluster import APP, QUICKSTART, Namespace, soon


def test_the_quick_start_elects_one_and_another_when_it_is_deleted(namespace: Namespace) -> None:
    namespace.kubectl("apply", "-f", str(ROOT / "manifests/quickstart.yaml"))
    namespace.rolled_out("deployment/web")
    first = namespace.leader()
    assert [namespace.status(pod)["is_leader"] for pod in namespace.pods()].count(True) == 1
    soon("the app to see it", lambda: '"is_leader":true' in namespace.kubectl("logs", first))
    classic = [json.loads(namespace.in_app(pod, "wget -qO- http://localhost:4040"))["name"] for pod in namespace.pods()]
    assert classic == [first] * 3 and namespace.in_app(first, "hostname").strip() == first
    namespace.kubectl("delete", "pod", first, "--wait=false")
    second = namespace.leader(other_than=first)
    assert namespace.status(second)["changes"]["terms"][1]["ended"] == "shutdown"

    def events() -> set[tuple[str, str]]:
        return {(event["involvedObject"]["name"], event["reason"]) for event in namespace.get("events")["items"]}

    soon("the Events", lambda: {(first, "LeaseAcquired"), (first, "LeaseLost"), (second, "LeaseAcquired")} <= events())


@pytest.mark.parametrize("version", [3, 4])
def test_the_example_installs_first_time_under_the_restricted_level(
    namespace: Namespace, tmp_path: Path, version: int
) -> None:
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    helm("install", "demo", example(tmp_path), "--namespace", namespace.name, "--wait", version=version)
    assert "Succeeded" in helm("test", "demo", "--namespace", namespace.name, version=version)
    pod = namespace.pods("app=demo")[0]
    assert namespace.in_app(pod, "ls /var/run/secrets/kubernetes.io || echo no token") == "no token\n"


def test_a_job_completes_and_its_command_runs_through_the_copied_binary(shop: Namespace, chart: Path) -> None:
    command = [
        "tenure",
        "run",
        "--once",
        "migrate",
        "--key",
        "v1",
        "--lock",
        "db",
        "--",
        "sh",
        "-c",
        "echo ran $TENURE_TOKEN",
    ]
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": "localhost/app:dev", "command": command}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}}
    text = yaml.safe_dump(job | {"spec": {"parallelism": 2, "completions": 2, "template": {"spec": pod}}})
    (chart / "templates/deployment.yaml").write_text(
        '{{ define "job" }}\n' + text + '{{ end }}{{ include "tenure.workload" (list . "job") }}'
    )
    shop.install(chart, copyBinary=True)
    shop.kubectl("wait", "--for=condition=Complete", "job/migrate", "--timeout=120s")
    logs = sorted(shop.kubectl("logs", name, "-c", "app").split()[0] for name in shop.pods())
    assert logs == ["ran", "tenure:"]


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_other_workloads_elect_with_a_password_from_a_secret(shop: Namespace, chart: Path, kind: str) -> None:
    template = chart / "templates/deployment.yaml"
    text = template.read_text().replace("kind: Deployment", f"kind: {kind}")
    template.write_text(text.replace("replicas: ", "minReadySeconds: " if kind == "DaemonSet" else "replicas: "))
    shop.kubectl("create", "secret", "generic", "login", "--from-literal=password=p@ss$(HOME)")
    shop.install(chart, replicas=1, auth={"existingSecret": "login", "username": "app"})
    [pod] = shop.pods()
    soon("the refusal", lambda: "wrong user name or password" in shop.tenure(pod, "check"))
    shop.in_app(pod, r"printf 'ACL SETUSER app on >p@ss$(HOME) ~* &* +@all\r\nQUIT\r\n' | nc redis 6379")
    assert shop.status(shop.leader())["election"] == f"{shop.name}/web"


def test_an_annotation_injects_the_sidecar_which_works_without_rbac(shop: Namespace, chart: Path) -> None:
    shop.kubectl("apply", "-f", str(ROOT / "manifests/injector.yaml"))
    shop.kubectl("create", "secret", "generic", "tenure", "--from-literal=url=redis://redis")
    app = json.loads(json.dumps(the("Deployment", QUICKSTART, "web")))
    template = app["spec"]["template"]
    template["metadata"]["annotations"] = {"tenure/inject": "true"}
    del template["spec"]["initContainers"], template["spec"]["serviceAccountName"]

    def admitted(spec: Object) -> Object | None:
        bare = {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "dry"}, "spec": spec}
        made = json.loads(shop.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", given=bare))
        return next(
            (item | {"env": None, "volumeMounts": None} for item in made["spec"].get("initContainers", [])), None
        )

    injected = soon("the policy to take effect", lambda: admitted(template["spec"]))
    from_chart = the("Deployment", render(chart, APP))["spec"]["template"]["spec"]
    assert injected == admitted(from_chart | {"serviceAccountName": "default"})
    shop.apply(app)
    leader = shop.leader()
    assert shop.status(leader)["election"] == f"{shop.name}/web"
    assert 'permission="watch pods"' in shop.kubectl("logs", leader, "-c", "tenure")
