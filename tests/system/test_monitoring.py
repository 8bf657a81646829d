"""The alerts and the dashboard, against a real Prometheus and Grafana's own models."""

import json
import re
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import alerting, dashboard, expr, prometheus

from support import ROOT, Process, eventually
from support.agent import Agent, leader
from support.http import request
from support.lab import Lab

FILES = ROOT / "manifests/monitoring"
RULES = yaml.safe_load((FILES / "rules.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FILES / "dashboard.json").read_text())
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


def test_each_alert_fires_and_stays_quiet_and_has_a_runbook_section() -> None:
    cases = Path(__file__).with_name("alerts.yaml")
    subprocess.run(["promtool", "test", "rules", cases], check=True)
    checks = [check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {(check["alertname"], "exp_alerts" in check) for check in checks} == {
        (r["alert"], f) for r in RULES for f in [True, False]
    }
    assert re.findall(r"^## (Tenure\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == [
        rule["alert"] for rule in RULES
    ]


def test_the_docs_command_deletes_every_grafana_rule(tmp_path: Path) -> None:
    [command] = re.findall(r"```sh\n([^`]*deleteRules[^`]*)```", (ROOT / "docs/monitoring.md").read_text())
    shutil.copy(FILES / "grafana-alerts.yaml", tmp_path)
    subprocess.run(["sh", "-e", "-c", command], cwd=tmp_path, check=True)
    [group] = yaml.safe_load((FILES / "grafana-alerts.yaml").read_text())["groups"]
    assert yaml.safe_load((tmp_path / "delete-tenure.yaml").read_text()) == {
        "apiVersion": 1,
        "deleteRules": [{"orgId": group["orgId"], "uid": rule["uid"]} for rule in group["rules"]],
    }


def assert_understood(model: Any, written: Any) -> None:
    """Grafana's models drop what they do not know, so all that was written must come back."""

    def within(part: Any, whole: Any, path: str) -> None:
        if isinstance(part, dict):
            for key, value in part.items():
                within(value, whole.get(key), f"{path}.{key}")
        elif isinstance(part, list):
            for index, (one, other) in enumerate(zip(part, whole, strict=True)):
                within(one, other, f"{path}[{index}]")
        else:
            assert part == whole, path

    within(written, json.loads(JSONEncoder().encode(model.from_json(written))), "")


def test_grafanas_models_understand_the_dashboard_and_the_alerts() -> None:
    register_default_plugins()
    assert_understood(dashboard.Dashboard, DASHBOARD)
    text = (FILES / "grafana-alerts.yaml").read_text()
    assert "$" not in text, "provisioning would take it for an environment variable"
    [group] = yaml.safe_load(text)["groups"]
    assert group.keys() == {"orgId", "name", "folder", "interval", "rules"}
    for rule, original in zip(group["rules"], RULES, strict=True):
        assert_understood(alerting.Rule, rule)
        query, condition = rule["data"]
        assert_understood(prometheus.Dataquery, query["model"])
        assert_understood(expr.TypeThreshold, condition["model"])
        assert (query["model"]["expr"], rule["annotations"]) == (original["expr"], original["annotations"])
        assert rule["condition"] == condition["refId"] and len(rule["uid"]) <= 40


def filled(query: str, election: str) -> str:
    """A dashboard query as Grafana sends it, with "All" chosen wherever it is offered."""
    values = {name: variable["allValue"] for name, variable in VARIABLES.items() if "allValue" in variable}
    values |= {"election": election, "__rate_interval": "1m"}
    return re.sub(r"\$(\w+)", lambda name: str(values[name[1]]), query)


class Prometheus(Process):
    def query(self, expression: str) -> list[Any]:
        status, body = request(self.port, "GET /api/v1/query?" + urlencode({"query": expression}))
        assert status != 400, body
        return list(body["data"]["result"]) if status == 200 else []

    def flapping(self) -> set[str]:
        return {series["metric"]["election"] for series in self.query('ALERTS{alertname="TenureLeaseFlapping"}')}

    def panel(self, title: str, election: str) -> list[Any]:
        [panel] = [panel for panel in DASHBOARD["panels"] if panel["title"] == title]
        return self.query(filled(panel["targets"][0]["expr"], election))

    def who_leads(self, election: str) -> list[str]:
        return [series["metric"]["pod"] for series in self.panel("Who leads now", election)]


def scraping(lab: Lab, agents: list[Agent]) -> Prometheus:
    targets = [
        {"targets": [f"127.0.0.1:{a.metrics_port}"], "labels": {"namespace": "shop", "pod": a.name}} for a in agents
    ]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(FILES / "rules.yaml")],
        "scrape_configs": [{"job_name": "tenure", "static_configs": targets}],
    }
    (lab.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    port = lab.port()
    flags = [f"--config.file={lab.folder}/prometheus.yaml", f"--storage.tsdb.path={lab.folder}/data"]
    return lab.start(Prometheus, port, ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"])


def test_killed_leaders_raise_the_alert_a_rollout_does_not_and_the_dashboard_has_data(lab: Lab, job_file: Path) -> None:
    redis = lab.redis()
    flags = ["--redis", redis.url, "--lease", "2s"]
    crashing = [lab.agent(f"crash-{pod}", *flags, "--config", job_file, group="crashing") for pod in range(3)]
    rolling = [lab.agent(f"roll-{pod}", *flags, group="rolling") for pod in range(20)]
    lonely = lab.agent("lonely", *flags, group="lonely")
    preview = lab.agent("preview", *flags, "--config", job_file, "--standby", "true", group="preview")
    server = scraping(lab, [*crashing, *rolling, lonely, preview])
    eventually(
        "a baseline", lambda: len(server.query("min_over_time((sum by (election) (tenure_leader) == 1)[1m:10s])")) == 3
    )

    # The worst case: each step takes the leader.
    for _ in rolling:
        leaving = leader(rolling)
        leaving.process.terminate()
        leaving.process.wait()
        leaving.restart()
    eventually(
        "the rollout's count",
        lambda: server.query('tenure_leader_changes_total{election="rolling",kind="planned"} == 20'),
    )
    for round_number in range(3):
        victim = leader(crashing)
        victim.kill()
        lonely.process.send_signal(signal.SIGSTOP)
        eventually(
            "its lease to expire",
            lambda: (
                int(redis.run("HGET", "tenure:{lonely}", "leader").split("\t")[2])
                < int(redis.run("TIME").split()[0]) * 10**6
            ),
        )
        lonely.process.send_signal(signal.SIGCONT)
        leader(crashing)
        leader([lonely])
        victim.restart()
        if round_number == 1:
            redis.restart()
            eventually(
                "the write-back",
                lambda: all(agent.ask("GET /status")[1]["redis"]["reachable"] for agent in [*crashing, lonely]),
            )
    eventually("the alerts", lambda: server.flapping() >= {"crashing", "lonely"})
    assert server.flapping() == {"crashing", "lonely"}

    crashing[0].ask("POST /shards/tenants?count=4")
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    # These series have no cluster label, so that variable offers only "All".
    lookups = [
        re.sub(r"label_values\((.*), (\w+)\)", r'\1 and {\2!=""}', VARIABLES[name]["query"])
        for name in ["namespace", "election", "job_name"]
    ]
    for query in queries + lookups:
        eventually(query, partial(server.query, filled(query, "crashing")))
    eventually("the panel to name the leader", lambda: server.who_leads("crashing") == [leader(crashing).name])
    assert server.who_leads("vanished") == server.who_leads("preview") == ["Nobody"]
    assert [series["value"][1] for series in server.panel("On standby", "preview")] == ["1"]
    assert not server.query('max_over_time(ALERTS{election="preview"}[1h])'), "not even pending"
