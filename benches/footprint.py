"""What an agent costs at rest, and for each request."""

import io
import resource
import statistics
import tarfile
import time
from contextlib import ExitStack

from failover import pair
from lengths import setting
from measure import Caller, cpu_seconds, report, resident_mib, wrk
from support import Process, eventually
from support.agent import TENURE
from support.http import request
from support.lab import Lab

IDLE_SECONDS, ROUNDS, ROUND_SECONDS = setting("IDLE_SECONDS", 20), setting("HTTP_ROUNDS", 5), setting("HTTP_SECONDS", 2)
HOLDS, OPENED_AT_ONCE = setting("HOLDS", 10_000), 200
# The agent returns freed memory every 10 s.
TRIM_SECONDS = 11
NGINX = """daemon off; master_process off; pid %(folder)s/nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 1000000000; default_type application/json;
  server { listen 127.0.0.1:%(port)d; location / { return 200 '%(body)s'; } } }"""


def http(lab: Lab) -> None:
    (_, agent, _), port = pair(lab), lab.port()
    body = '{"is_leader":true,"name":"a","token":1798906249123456,"expires_in_ms":4300}'
    (lab.folder / "nginx.conf").write_text(NGINX % {"folder": lab.folder, "port": port, "body": body})
    servers = {"Tenure": agent, "nginx": lab.start(Process, port, ["nginx", "-c", lab.folder / "nginx.conf"])}
    rounds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in servers}
    for name, server in [*servers.items()] * ROUNDS:
        before = cpu_seconds(server)
        load = wrk(f"http://127.0.0.1:{server.port}/leader", ROUND_SECONDS, "-t1", "-c32")
        rounds[name].append(((cpu_seconds(server) - before) / load.requests, load.per_second, load.p99))
    medians = {name: [*map(statistics.median, zip(*figures, strict=True))] for name, figures in rounds.items()}
    for name, (cpu, rate, p99) in medians.items():
        ratio = f"{cpu / medians['nginx'][0]:.2f}x nginx"
        report(f"GET /leader: {name}", f"{cpu * 1e6:.1f} µs of CPU, {ratio}, {rate:,.0f}/s, p99 {p99 * 1e3:.2f} ms")


def idle(lab: Lab) -> None:
    agents = pair(lab)[1:]
    for agent in agents:
        request(agent.metrics_port, "GET /metrics")
    time.sleep(5)
    before = [*map(cpu_seconds, agents)]
    time.sleep(IDLE_SECONDS)
    for role, agent, start in zip(["leader", "follower"], agents, before, strict=True):
        millicores = (cpu_seconds(agent) - start) / IDLE_SECONDS * 1e3
        report(f"Idle {role}", f"{resident_mib(agent):.1f} MiB, {millicores:.2f} millicores")
    layers = io.BytesIO()
    with tarfile.open(fileobj=layers, mode="w:gz", compresslevel=6, dereference=True) as image:
        image.add(TENURE)
        image.add("/etc/ssl/certs/ca-certificates.crt")
    report("The image's files, compressed", f"{layers.tell() / 1e6:.2f} MB")


def holds(lab: Lab) -> None:
    """Each lock has a connection of its own, which stays open."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    agent = pair(lab)[1]
    eventually("a first lock", lambda: agent.ask("POST /locks/first?ttl=1s")[0] == 200)
    before = resident_mib(agent)
    with ExitStack() as stack:
        for first in range(0, HOLDS, OPENED_AT_ONCE):
            lines = [f"POST /locks/held-{n}?hold=true" for n in range(first, min(HOLDS, first + OPENED_AT_ONCE))]
            for caller in [stack.enter_context(Caller(agent.port)).begin(line) for line in lines]:
                caller.granted()
        time.sleep(3)
        held = resident_mib(agent)
        if agent.ask("GET /locks/held-0")[1].get("token") is None:
            raise RuntimeError("a lock was lost")
    time.sleep(TRIM_SECONDS + 2)
    report(f"{HOLDS:,} held locks", f"{held:.1f} MiB, {(held - before) * 1024 / HOLDS:.1f} KiB each")
    report("After their release", f"{resident_mib(agent):.1f} MiB, and {before:.1f} MiB before them")
