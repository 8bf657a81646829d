"""In real pods, beside client-go's election and a CronJob. scripts/with-cluster.sh runs this."""

import json
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import cronjob
from lengths import setting
from measure import cycles_per_second, lock_cycle, report, report_times, timed, wrk
from support.charts import adopted
from support.cluster import Namespace, soon
from topologies import certificate

APP_KILLS, LOAD_SECONDS = setting("PODS_APP_KILLS", 3), setting("PODS_LOAD_SECONDS", 15)
IDLE_SECONDS = setting("PODS_IDLE_SECONDS", 10)
CLIENT_GO_HANDOVERS, CLIENT_GO_KILLS = setting("CLIENT_GO_HANDOVERS", 2), setting("CLIENT_GO_KILLS", 1)
TLS_REDIS = "redis-server --port 0 --tls-port 6379 --tls-auth-clients no --protected-mode no"


def start_tls_redis(shop: Namespace, folder: Path) -> None:
    certificate(folder)
    shop.kubectl(
        "create",
        "secret",
        "generic",
        "tls",
        *(f"--from-file={folder}/{name}" for name in ["ca.crt", "tls.crt", "tls.key"]),
    )
    shop.start_redis()
    command = f"{TLS_REDIS} --tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key".split()
    container = {"name": "redis", "command": command, "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}
    spec = {"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]}
    shop.kubectl("patch", "deployment", "redis", "-p", json.dumps({"spec": {"template": {"spec": spec}}}))
    shop.rolled_out("deployment/redis")


def address(shop: Namespace, pod: str) -> str:
    return str(shop.get("pod", pod)["status"]["podIP"])


def app_killed(shop: Namespace) -> float:
    old = shop.leader()
    [new] = set(shop.pods()) - {old}
    soon("the follower", lambda: shop.status(new).get("reason") == "follower")
    with ThreadPoolExecutor(1) as pool:
        yes = pool.submit(lambda: urlopen(f"http://{address(shop, new)}:4041/leader?wait=1m") and time.time())
        # A container's first process can't be killed from inside, so the app exits by itself, and says when.
        pulse = "while :; do cut -d' ' -f1 /proc/uptime; touch /tmp/crash; usleep 10000; done"
        died = float(shop.in_app(old, pulse).split()[-1])
        took = yes.result() - (time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + died)
    shop.kubectl("delete", "pod", old)
    shop.rolled_out("deployment/web")
    return float(took)


def throttled(shop: Namespace) -> None:
    """Opens the app's port to the node, so that the load can come from outside the limit."""
    sidecar = {
        "name": "tenure",
        "env": [{"name": "TENURE_LISTEN", "value": "0.0.0.0:4040"}],
        "resources": {"limits": {"cpu": "50m"}},
    }
    shop.kubectl(
        "patch", "deployment", "web", "-p", json.dumps({"spec": {"template": {"spec": {"initContainers": [sidecar]}}}})
    )
    shop.rolled_out("deployment/web")
    pod = shop.leader()
    token, host = shop.status(pod)["token"], address(shop, pod)
    with ThreadPoolExecutor(1) as pool:
        polls = pool.submit(wrk, f"http://{host}:4040/leader", LOAD_SECONDS, "-t1", "-c256")
        rate = 2 * cycles_per_second(partial(lock_cycle, 4040, host=host), LOAD_SECONDS) + polls.result().per_second
    report(
        f"Full load for {LOAD_SECONDS} s with a 50m limit",
        f"{rate:,.0f} requests/s, the same term: {shop.status(pod)['token'] == token}",
    )


def client_go(stop: str) -> float:
    command = [
        "kube-scheduler",
        "--kubeconfig",
        os.environ["KUBECONFIG"],
        "--secure-port=0",
        f"--leader-elect-resource-name=bench-{time.time_ns()}",
    ]
    with ExitStack() as stack:

        def start(until: str) -> subprocess.Popen[str]:
            scheduler = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(scheduler.kill)
            await_line(scheduler, until)
            return scheduler

        old, new = start("successfully acquired"), start("attempting to acquire")
        time.sleep(3 + 2 * random.random())
        return timed(getattr(old, stop), lambda: await_line(new, "successfully acquired"))


def await_line(process: subprocess.Popen[str], words: str) -> None:
    next(line for line in process.stderr or [] if words in line.lower())


def main(folder: Path) -> None:
    shop = Namespace("bench")
    shop.kubectl("create", "namespace", shop.name)
    start_tls_redis(shop, folder)
    shop.install(adopted(folder), lease="5s", redis="rediss://redis", tls={"existingSecret": "tls"})
    url = f"http://{address(shop, shop.leader())}:4041/metrics"
    urlopen(url).read()
    time.sleep(IDLE_SECONDS)
    resident = int(urlopen(url).read().split(b"\nprocess_resident_memory_bytes ")[1].split()[0])
    report("Idle leader with the pod watch and TLS", f"{resident / 2**20:.1f} MiB")
    report_times("App killed: to the next pod's yes", [app_killed(shop) for _ in range(APP_KILLS)])
    throttled(shop)
    report_times("Clean handover: client-go", [client_go("terminate") for _ in range(CLIENT_GO_HANDOVERS)])
    report_times("Leader killed: client-go", [client_go("kill") for _ in range(CLIENT_GO_KILLS)])
    shop.kubectl("delete", "deployments", "--all")
    cronjob.every_part()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
