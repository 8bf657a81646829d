"""What the library chart renders, with Helm 3 and Helm 4."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import monitoring_files
from support.charts import HelmError, Render, helm, jobs_of, pod, render, sidecar, the, variables, wrap

JOB = {"name": "warm", "cron": "0 0 22 * * *", "url": "http://localhost/warm"}


def add_workload(chart: Path, kind: str, key: str = "", **spec: object) -> None:
    template = {"spec": {"serviceAccountName": "own", "containers": [{"name": "app", "image": "app"}]}}
    body = {"jobTemplate": {"spec": {"template": template}}} if kind == "CronJob" else {"template": template}
    workload = {"apiVersion": "v1", "kind": kind, "metadata": {"name": kind.lower()}, "spec": body | spec}
    wrap(chart, f"{kind.lower()}-extra", workload, key=key)


def test_ten_lines_add_a_native_sidecar_and_keep_the_rest(chart: Path, version: int) -> None:
    helm("lint", chart, version=version)
    own = {"volumes": [{"name": "data", "emptyDir": {}}], "podSecurityContext": {"runAsUser": 1000680000}}
    objects = render(chart, own, version)
    workload = the("Deployment", objects)
    agent = sidecar(workload)
    assert pod(workload)["initContainers"] == [agent] and agent["restartPolicy"] == "Always"
    assert variables(agent)["TENURE_NAME"] == "$(POD_NAMESPACE)/web-myapp"
    assert variables(pod(workload)["containers"][0]) == {"TENURE_URL": "http://localhost:4040"}
    assert [volume["name"] for volume in pod(workload)["volumes"]] == ["data", "tenure-pod", "tenure-token"]
    assert pod(workload)["securityContext"] == {"runAsUser": 1000680000} and "cpu" not in agent["resources"]["limits"]
    assert the("RoleBinding", objects)["subjects"] == [
        {"kind": "ServiceAccount", "name": "web-myapp", "namespace": "shop"}
    ]
    assert [rule["verbs"] for rule in the("Role", objects)["rules"]] == [["watch"], ["create"]]


def test_each_kind_of_workload_gets_its_own_election_and_jobs(chart: Path, rendered: Render) -> None:
    kinds = ["StatefulSet", "DaemonSet", "Job", "CronJob"]
    for kind in kinds:
        add_workload(chart, kind, key=kind)
    objects = rendered(jobs=[JOB], lease="9s", workloads={"Job": {"lease": "3s", "watchPod": False}})
    settings = {kind: variables(sidecar(the(kind, objects))) for kind in kinds}
    assert [settings[kind]["TENURE_NAME"] for kind in kinds] == [f"$(POD_NAMESPACE)/{kind.lower()}" for kind in kinds]
    assert [settings[kind]["TENURE_LEASE"] for kind in kinds] == ["9s", "9s", "3s", "9s"]
    assert settings["Job"]["TENURE_WATCH_POD"] == "false"
    assert [jobs_of(the(kind, objects), objects) for kind in ["Deployment", "DaemonSet"]] == [[JOB], []]


def test_a_jobs_body_may_be_a_mapping(rendered: Render) -> None:
    job = JOB | {"body": {"shops": [1, 2]}}
    objects = rendered(jobs=[job])
    assert jobs_of(the("Deployment", objects), objects) == [job]


def test_one_set_of_jobs_cannot_land_on_two_workloads(chart: Path, rendered: Render) -> None:
    add_workload(chart, "StatefulSet")
    assert the("StatefulSet", rendered())
    with pytest.raises(HelmError, match="give each its own key"):
        rendered(jobs=[JOB])


def test_an_alias_and_an_umbrella_keep_their_values_apart(chart: Path, version: int, tmp_path: Path) -> None:
    umbrella = tmp_path / "umbrella"
    shutil.copytree(chart, umbrella / "charts/myapp")
    aliased = umbrella / "charts/other"
    shutil.copytree(chart, aliased)
    for path in [*aliased.glob("*.yaml"), *aliased.glob("templates/**/*.*")]:
        path.write_text(path.read_text().replace("myapp", "other").replace("\ntenure:", "\nelector:"))
    (aliased / "Chart.yaml").write_text((aliased / "Chart.yaml").read_text() + "    alias: elector\n")
    members = [{"name": name, "version": "0.1.0"} for name in ["myapp", "other"]]
    about = {"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": members}
    (umbrella / "Chart.yaml").write_text(yaml.safe_dump(about))
    objects = render(umbrella, {"other": {"elector": {"lease": "7s"}}}, version)
    assert [variables(sidecar(the("Deployment", objects, name)))["TENURE_LEASE"] for name in ["myapp", "other"]] == [
        "5s",
        "7s",
    ]


def test_secrets_stay_in_secrets(rendered: Render) -> None:
    objects = rendered(
        redis=["rediss://a", "rediss://b", "rediss://c"],
        auth={"existingSecret": "login", "username": "app"},
        tls={"existingSecret": "certs", "clientCertificate": True},
        jobs=[JOB | {"headers": {"Authorization": "hunter2"}}],
    )
    settings = variables(sidecar(the("Deployment", objects)))
    assert settings["TENURE_REDIS"] == "rediss://a rediss://b rediss://c"
    assert settings["TENURE_REDIS_PASSWORD_FILE"] == "/etc/tenure/redis/password"
    assert settings["TENURE_REDIS_KEY_FILE"] == "/etc/tenure/tls/tls.key"
    assert "hunter2" not in json.dumps(objects)
    assert b"hunter2" in base64.b64decode(the("Secret", objects)["data"]["tenure.yaml"])


def test_a_job_keeps_every_key_and_its_secrets_reach_only_the_sidecar(chart: Path, version: int) -> None:
    job = JOB | {
        "url": "https://localhost/warm",
        "caFile": "/etc/app-tls/ca.crt",
        "headers": {"Authorization": {"file": "/etc/cron/token", "prefix": "Bearer "}, "Key": {"env": "KEY"}},
        "lease": "1m",
        "catchUp": "all",
        "suspend": True,
        "jitter": "30s",
        "async": True,
        "onTimeout": "abandon",
    }
    key = {"secretKeyRef": {"name": "cron", "key": "key"}}
    mounts = [{"name": "cron", "mountPath": "/etc/cron"}, {"name": "app-tls", "mountPath": "/etc/app-tls"}]
    volume = {"name": "cron", "secret": {"secretName": "cron", "defaultMode": 0o444}}
    extras = {"extraEnv": [{"name": "KEY", "valueFrom": key}], "extraVolumeMounts": mounts, "extraVolumes": [volume]}
    own = {"volumes": [{"name": "app-tls", "secret": {"secretName": "app-tls"}}]}
    objects = render(chart, own | {"tenure": extras | {"jobs": [job]}}, version)
    workload = the("Deployment", objects)
    assert variables(sidecar(workload))["KEY"] == key and sidecar(workload)["volumeMounts"][-2:] == mounts
    [app] = pod(workload)["containers"]
    assert volume in pod(workload)["volumes"] and "KEY" not in variables(app) and "volumeMounts" not in app
    assert jobs_of(workload, objects) == [job]


def test_a_thousand_jobs_render_and_one_more_does_not(rendered: Render) -> None:
    jobs = [JOB | {"name": f"job-{number}"} for number in range(1001)]
    objects = rendered(jobs=jobs[:1000])
    assert jobs_of(the("Deployment", objects), objects) == jobs[:1000]
    with pytest.raises(HelmError, match="1,?000"):
        rendered(jobs=jobs)


def test_a_providers_redis_needs_only_values(rendered: Render) -> None:
    new = {"TENURE_KEY_PREFIX", "TENURE_REDIS_ALLOW_UNIDENTIFIED", "TENURE_REDIS_SKIP_VERIFY"}
    assert not new & variables(sidecar(the("Deployment", rendered(redis="valkey://a")))).keys()
    objects = rendered(
        redis="valkeys+cluster://a",
        keyPrefix="shop:",
        allowUnidentified=True,
        tls={"existingSecret": "certs", "clientCertificate": True, "skipVerify": True},
    )
    settings = variables(sidecar(the("Deployment", objects)))
    assert [settings[name] for name in sorted(new)] == ["shop:", "true", "true"]
    assert "TENURE_REDIS_CERT_FILE" in settings and "TENURE_REDIS_CA_FILE" not in settings


def test_leader_readiness_renders_with_a_strategy_that_can_replace_pods(chart: Path, rendered: Render) -> None:
    add_workload(chart, "Deployment", key="solo", strategy={"rollingUpdate": {"maxUnavailable": "100%"}})
    objects = rendered(workloads={"solo": {"readiness": "leader"}})
    assert sidecar(the("Deployment", objects, "deployment"))["readinessProbe"]["httpGet"]["path"] == "/leader"


def test_each_release_alerts_on_its_own_election_only(chart: Path, version: int, tmp_path: Path) -> None:
    monitoring = {
        "prometheusRule": True,
        "grafanaAlerts": True,
        "podMonitor": True,
        "thresholds": {"lockHeldSeconds": 2000000},
    }
    uids = set()
    for release in ["one", "two"]:
        objects = render(chart, {"tenure": {"monitoring": monitoring}}, version, release)
        spec = the("PrometheusRule", objects)["spec"]
        rules = spec["groups"][0]["rules"]
        assert all(
            rule["expr"].count("tenure_") == rule["expr"].count(f'election="shop/{release}-myapp"') for rule in rules
        )
        assert any(rule["expr"].endswith("> 2000000") for rule in rules)
        assert "{{ .Labels.election }}" in rules[0]["annotations"]["summary"]
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
        subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)
        [provisioning] = the("ConfigMap", objects, "-alerts")["data"].values()
        uids |= {rule["uid"] for rule in yaml.safe_load(provisioning)["groups"][0]["rules"]}
        labels = the("Deployment", objects)["spec"]["template"]["metadata"]["labels"]
        assert the("PodMonitor", objects)["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert len(uids) == 2 * len(rules)


def test_an_alert_links_to_the_runbook_only_by_a_whole_url(rendered: Render) -> None:
    def link(url: str) -> object:
        [group] = the("PrometheusRule", rendered(monitoring={"prometheusRule": True, "runbookUrl": url}))["spec"][
            "groups"
        ]
        return group["rules"][0]["annotations"].get("runbook_url")

    assert link("https://wiki.example/runbook") == "https://wiki.example/runbook#tenureleaseflapping"
    assert link("") is link("docs/runbook.md") is None


def test_the_monitoring_files_are_in_step_with_the_chart() -> None:
    assert {path: path.read_text() for path in monitoring_files.files()} == monitoring_files.files(), "make manifests"
