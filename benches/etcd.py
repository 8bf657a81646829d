"""etcd's election and lock, with its default settings."""

import select
import subprocess
import time
from collections.abc import Callable

from measure import SETTLE, timed
from support import Process, eventually
from support.lab import Lab


def contest(lab: Lab, *words: str) -> Callable[[], float]:
    """Each call stops the `etcdctl` that has won, and times the next one's word that it has."""
    port, peer_url = lab.port(), f"http://127.0.0.1:{lab.port()}"
    url = f"http://127.0.0.1:{port}"
    clients = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    peers = [f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"]
    lab.start(
        Process,
        port,
        ["etcd", f"--data-dir={lab.folder}/etcd", f"--initial-cluster=default={peer_url}", *clients, *peers],
    )
    etcdctl = ["etcdctl", f"--endpoints={url}"]
    rivals: list[subprocess.Popen[bytes]] = []

    def join() -> None:
        rivals.append(subprocess.Popen([*etcdctl, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        lab.callback(rivals[-1].kill)
        keys = [*etcdctl, "get", "--prefix", "--keys-only", words[1]]
        eventually("its key", lambda: len(subprocess.check_output(keys).split()) == len(rivals))

    def hand_over() -> float:
        join()
        time.sleep(SETTLE)
        holder, output = rivals.pop(0), rivals[0].stdout
        assert output
        took = timed(holder.terminate, lambda: select.select([output], [], []))
        assert output.readline()
        holder.communicate()
        return took

    join()
    return hand_over
