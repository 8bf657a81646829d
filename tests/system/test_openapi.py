"""docs/openapi.yaml describes the real answers."""

import http.client
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import yaml
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from support import ROOT, eventually
from support.agent import Agent, leader
from support.lab import Lab

SPEC = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())


def resolved(node: Any) -> Any:
    section, name = node["$ref"].split("/")[2:] if "$ref" in node else (None, None)
    return SPEC["components"][section][name] if section else node


class Checker:
    def __init__(self) -> None:
        self.seen: set[tuple[str, str, str]] = set()

    def ask(self, agent: Agent, line: str, status: int, params: dict[str, Any] | None = None, **headers: str) -> Any:
        method, target = line.split(" ")
        url = urlsplit(target)
        [path] = [path for path in SPEC["paths"] if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), url.path)]
        operation = SPEC["paths"][path][method.lower()]
        declared = {
            resolved(item)["name"]
            for item in operation.get("parameters", []) + SPEC["paths"][path].get("parameters", [])
        }
        assert {*parse_qs(url.query), *(params or {})} <= declared
        connection = http.client.HTTPConnection("127.0.0.1", agent.port)
        connection.request(method, target, json.dumps(params) if params else None, headers)
        response = connection.getresponse()
        assert response.status == status, line
        self.seen.add((path, method.lower(), str(status)))
        described = resolved(operation["responses"][str(status)])
        assert all(response.getheader(name) for name in described.get("headers", {}))
        if status == 204:
            return None
        kind = response.getheader("content-type", "").split(";")[0]
        text = response.readline().decode().removeprefix("data: ")
        body = text if kind == "text/plain" else json.loads(text)
        Draft202012Validator(described["content"][kind]["schema"] | {"components": SPEC["components"]}).validate(body)
        connection.close()
        return body


def ask_about_jobs(checker: Checker, agent: Agent) -> None:
    ask, jobs = checker.ask, checker.ask(agent, "GET /jobs", 200)["jobs"]
    ask(agent, f"DELETE /jobs/{jobs[0]['name']}", 409)
    ask(agent, f"POST /jobs/{jobs[0]['name']}/next?every=1s", 409)
    ask(agent, "POST /jobs/w/next", 400)
    for line in ["GET /jobs/w", "DELETE /jobs/w", "POST /jobs/w/finish?token=1&outcome=failed"]:
        ask(agent, line, 404)
    for verb in ["run", "pause", "resume", "cancel"]:
        ask(agent, f"POST /jobs/w/{verb}", 404)

    take = "POST /jobs/w/next?cron=@yearly&timeZone=UTC&suspend=true&retries=1"
    ask(agent, f"{take}&wait=0", 204)
    eventually("the job to be stored", lambda: agent.ask("POST /jobs/w/pause")[0] == 200)
    ask(agent, "POST /jobs/w/pause", 200)
    ask(agent, "POST /jobs/w/resume", 200)
    ask(agent, "POST /jobs/w/resume", 409)
    ask(agent, "POST /jobs/w/cancel", 409)
    for verb in ["run?at=soon", "finish", "renew"]:
        ask(agent, f"POST /jobs/w/{verb}", 400)
    ask(agent, "POST /jobs/w/run", 202)
    token = ask(agent, f"{take}&wait=1m", 200)["token"]
    ask(agent, "POST /jobs/w/run", 409)
    ask(agent, f"POST /jobs/w/renew?token={token}", 200)
    ask(agent, "POST /jobs/w/cancel", 202)
    ask(agent, f"POST /jobs/w/renew?token={token}", 409)
    ask(agent, f"POST /jobs/w/finish?token={token}&outcome=failed&status=1&detail=no", 204)
    ask(agent, "POST /jobs/w/finish?token=1&outcome=failed", 409)
    ask(agent, "GET /jobs/w", 200)
    ask(agent, "DELETE /jobs/w", 204)
    eventually("its removal", lambda: agent.ask("GET /jobs/w")[0] == 404)


def ask_about_semaphores_and_listings(checker: Checker, agent: Agent) -> None:
    ask = checker.ask
    for status in [200, 200, 409]:
        ask(agent, "POST /locks/api?ttl=1m&limit=2", status)
    assert ask(agent, "POST /locks/api?hold=true&limit=3", 422)["limit"] == 2
    assert len(ask(agent, "GET /locks/api", 200)["holders"]) == 2
    assert 2 in [lock.get("limit") for lock in ask(agent, "GET /status", 200)["locks"]["oldest"]]
    for kind in ["cron=@yearly", "every=1h", "key=k"]:
        ask(agent, f"POST /once/listed?{kind}", 200)
    for path, key in [("/locks", "locks"), ("/once/listed", "claims")]:
        cursor = ask(agent, f"GET {path}?count=1", 200)["cursor"]
        assert ask(agent, f"GET {path}?cursor={cursor}", 200)[key]
        ask(agent, f"GET {path}?count=0", 400)


def ask_about_standby(checker: Checker, agent: Agent) -> None:
    ask = checker.ask
    assert ask(agent, "POST /standby", 200) == {"standby": True}
    for line in ["GET /leader", "POST /once/a?key=k"]:
        assert ask(agent, line, 503)["reason"] == "standby"
    eventually("a successor", lambda: agent.ask("GET /leader")[1]["name"])
    status = ask(agent, "GET /status", 200)
    assert status["standby"] and "standby" in [term["ended"] for term in status["changes"]["terms"]]
    assert ask(agent, "DELETE /standby", 200) == {"standby": False}


def test_the_described_reasons_and_endings_are_the_agents() -> None:
    """Some of them need a cluster to show."""

    def variants(file: str, name: str) -> set[str]:
        body = (ROOT / file).read_text().split(f"pub enum {name} {{")[1].split("}")[0]
        return {re.sub(r"\B([A-Z])", r"_\1", word).lower() for word in re.findall(r"^ +(\w+),$", body, re.MULTILINE)}

    schemas = SPEC["components"]["schemas"]
    term = schemas["Status"]["properties"]["changes"]["properties"]["terms"]["items"]
    assert set(schemas["Reason"]["enum"]) == variants("src/election/mod.rs", "Reason")
    assert set(term["properties"]["ended"]["enum"]) == {None, *variants("src/election/terms.rs", "Ending")}


def ask_about_shards(checker: Checker, agent: Agent) -> None:
    ask = checker.ask
    ask(agent, "GET /shards/tenants", 200)
    token = ask(agent, "POST /shards/tenants?count=2&wait=1m", 200)["shards"][0]["token"]
    ask(agent, "GET /shards/tenants", 200)
    ask(agent, f"DELETE /shards/tenants?token={token}&shards=0,1", 204)
    ask(agent, "POST /shards/other?count=2&hold=true", 200)
    ask(agent, "POST /shards/tenants?count=2&wait=1m", 200)
    eventually("the vote", lambda: [agent.ask(f"POST /shards/tenants?count={n}")[0] for n in [2, 3]] == [200, 409])
    ask(agent, "POST /shards/tenants?count=3", 409)
    for method in ["POST", "DELETE"]:
        ask(agent, f"{method} /shards/tenants", 400)
    eventually("too many sets", lambda: 507 in [agent.ask(f"POST /shards/{name}?count=1")[0] for name in range(65)])
    ask(agent, "POST /shards/one-more?count=1", 507)


def fill_with_jobs(checker: Checker, agent: Agent) -> None:
    for name in range(999):
        checker.ask(agent, f"POST /jobs/{name}/next?cron=@yearly&wait=0", 204)
    checker.ask(agent, "POST /jobs/one-more/next?cron=@yearly&wait=0", 507)


def test_every_described_answer_is_a_real_one(lab: Lab, job_file: Path) -> None:
    validate(SPEC)
    redis, checker = lab.redis(), Checker()
    flags = ["--redis", redis.url, "--lease", "2s", "--config", job_file]
    first = leader([lab.agent("a", *flags)])
    second, ask = lab.agent("b", *flags), checker.ask
    for path in ["/leader", "/", "/sse", "/healthz", "/readyz", "/metrics", "/members"]:
        ask(first, f"GET {path}", 200)
    ask(first, "GET /leader", 200, Accept="text/event-stream")
    ask(second, "GET /leader?wait=10ms", 503)
    ask(first, "POST /leader/hold", 200)
    ask(first, "POST /locks/open?hold=true&guarded=true", 200)
    ask(first, "POST /locks/long", 200, {"hold": True, "lease": "1m", "wait": None})
    lock = ask(first, "POST /locks/db?ttl=1m&wait=1s", 200)["token"]
    claim = ask(first, "POST /once/job?cron=@yearly&tz=UTC&skew=1s", 200)["token"]
    eventually("a run", lambda: first.ask("GET /status")[1]["jobs"][0]["last_success"])
    ask_about_shards(checker, first)
    ask(first, "GET /status", 200)
    ask_about_jobs(checker, first)
    ask_about_semaphores_and_listings(checker, first)
    ask(second, "POST /once/job?cron=@yearly&timeZone=UTC", 409)
    for replayed in [False, True]:
        answer = ask(first, "POST /once/mail?key=k&keep=1m", 200, None, **{"Idempotency-Key": "retry"})
        assert answer.get("replayed", False) == replayed
    ask(second, "POST /locks/db?ttl=1m", 409)
    for status in [200, 409]:
        ask(second, f"PUT /locks/db?token={lock}&ttl=1m", status)
        ask(second, "GET /locks/db", 200)
        ask(second, f"DELETE /locks/db?token={lock}", status if status == 409 else 204)
        ask(second, f"DELETE /once/job?token={claim}", status if status == 409 else 204)
    for line in ["GET /leader?wait=x", "POST /leader/transfer", "POST /once/a", "DELETE /once/a"]:
        ask(first, line, 400)
    for method in ["POST", "PUT", "DELETE"]:
        ask(first, f"{method} /locks/a", 400)
    ask(first, "POST /leader/resign", 403, Origin="null")
    ask(second, "POST /leader/resign", 409)
    ask(first, "POST /leader/transfer?to=nobody", 409)
    ask(first, "POST /leader/transfer?to=b", 200)
    ask_about_standby(checker, leader([second]))
    ask(leader([first]), "POST /leader/resign", 200)

    for batch in range(46):
        redis.run(
            "EVAL", f"for i = 1, 10000 do redis.call('HSET', KEYS[1], '{batch}-' .. i, '') end", 1, "tenure:{demo}"
        )
    ask(first, "POST /once/a?key=k&keep=1m", 507)
    ask(first, "POST /locks/a?ttl=1m", 507)
    redis.kill()
    fill_with_jobs(checker, first)
    newcomer = lab.agent("c", *flags)
    for line in ["GET /jobs?", "GET /jobs/w?", "POST /jobs/w/finish?token=1&outcome=failed"]:
        ask(newcomer, f"{line}&timeout=100ms", 503)
    for verb in ["run", "pause", "resume", "cancel"]:
        ask(newcomer, f"POST /jobs/w/{verb}?timeout=100ms", 503)
    ask(first, "POST /leader/transfer?to=c", 503)
    ask(first, "GET /members", 503)
    for line in [
        "POST /once/a?every=1m",
        "DELETE /once/a?token=1",
        "POST /locks/a?ttl=1s",
        "PUT /locks/a?token=1",
        "DELETE /locks/a?token=1",
        "GET /locks/a?",
        "GET /shards/a?",
        "GET /locks?",
        "GET /once/a?",
    ]:
        ask(first, f"{line}&timeout=100ms", 503)

    operations = [(path, method, item) for path, methods in SPEC["paths"].items() for method, item in methods.items()]
    assert checker.seen == {
        (path, method, status)
        for path, method, item in operations
        if method != "parameters"
        for status in item["responses"]
    }
