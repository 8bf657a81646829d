"""Each kind of Redis. A function starts its servers, and returns those that agents ask, with the agent's flags."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from support import eventually
from support.lab import Lab
from support.redis import Redis

Started = tuple[list[Redis], list[object]]


def certificate(folder: Path) -> None:
    """Writes ca.crt, and the tls.crt and tls.key of a server that it vouches for."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:redis"
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        f"-subj /CN=redis -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key {leaf}",
    ]:
        subprocess.run(f"{new} {rest}".split(), cwd=folder, check=True, capture_output=True)


def plain(count: int, lab: Lab) -> Started:
    servers = [lab.redis() for _ in range(count)]
    return servers, [f"--redis={server.url}" for server in servers]


def tls(lab: Lab, protocols: str = "TLSv1.2 TLSv1.3") -> Started:
    certificate(lab.folder)
    port, files = lab.port(), f"tls-cert-file {lab.folder}/tls.crt\ntls-key-file {lab.folder}/tls.key"
    server = lab.redis(f'tls-port {port}\ntls-auth-clients no\ntls-protocols "{protocols}"\n{files}')
    return [server], [f"--redis=rediss://127.0.0.1:{port}", f"--redis-ca-file={lab.folder}/ca.crt"]


def sentinel(lab: Lab) -> Started:
    primary = lab.redis()
    lab.redis(f"replicaof 127.0.0.1 {primary.port}")
    sentinels = [lab.redis(f"sentinel monitor main 127.0.0.1 {primary.port} 2", "--sentinel") for _ in range(3)]
    eventually("the sentinels", lambda: all("sentinels=3" in one.run("INFO") for one in sentinels))
    return [primary, *sentinels], [f"--redis=redis+sentinel://127.0.0.1:{sentinels[0].port}/main"]


def cluster(lab: Lab) -> Started:
    nodes = [lab.redis("cluster-enabled yes") for _ in range(3)]
    nodes[0].run("--cluster", "create", *(f"127.0.0.1:{node.port}" for node in nodes), "--cluster-yes")
    eventually("the Cluster", lambda: all("cluster_state:ok" in node.run("CLUSTER", "INFO") for node in nodes))
    return nodes, [f"--redis=redis+cluster://127.0.0.1:{nodes[0].port}"]


TOPOLOGIES: dict[str, Callable[[Lab], Started]] = {
    "One server": partial(plain, 1),
    "TLS": tls,
    "Sentinel": sentinel,
    "Cluster": cluster,
    "Quorum of 3": partial(plain, 3),
}
