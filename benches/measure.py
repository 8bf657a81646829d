"""Timers, probes and the lines that report them."""

import multiprocessing
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from support import Process

# Lets a waiter's request reach its server, and the machine fall quiet, before a timer starts.
SETTLE = 0.05


def report(what: str, figure: str) -> None:
    print(f"{what:<58} {figure}", flush=True)


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * 0.99))]


def report_times(what: str, samples: Sequence[float], ours: Sequence[float] = ()) -> None:
    median = statistics.median(samples)
    ratio = f", {median / statistics.median(ours):.1f}x Tenure's" if ours else ""
    report(what, f"median {median * 1e3:.2f} ms, p99 {p99(samples) * 1e3:.2f} ms, n={len(samples)}{ratio}")


def timed(*steps: Callable[[], object]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - start


def cpu_seconds(program: Process) -> float:
    """From the process's CPU clock, which counts threads that have ended too."""
    return time.clock_gettime(~program.process.pid << 3 | 2)


def resident_mib(program: Process) -> float:
    return int(Path(f"/proc/{program.process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


class Caller(socket.socket):
    """A kept-alive HTTP connection that adds little to what it times."""

    def __init__(self, port: int, host: str = "127.0.0.1") -> None:
        super().__init__()
        self.connect((host, port))

    def begin(self, line: str, headers: str = "") -> Self:
        self.sendall(f"{line} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n".encode())
        return self

    def granted(self) -> int:
        """Reads a successful answer, and returns its token if it has one."""
        answer = self.recv(1 << 16)
        if not answer.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(answer)
        token = re.search(rb"tenure-token: (\d+)", answer)
        return int(token[1]) if token else 0

    def ask(self, line: str) -> int:
        return self.begin(line).granted()


@dataclass
class Load:
    requests: int
    per_second: float
    p99: float


def wrk(url: str, seconds: int, *flags: object) -> Load:
    command = ["wrk", "--latency", "--timeout=30s", f"--duration={seconds}s", *map(str, flags), url]
    text = subprocess.check_output(command, text=True)
    found = re.search(r"99% +([\d.]+)(\w+).*?(\d+) requests in.*Requests/sec: +([\d.]+)", text, re.DOTALL)
    if not found or "Non-2xx" in text or "Socket errors" in text:
        raise RuntimeError(text)
    return Load(int(found[3]), float(found[4]), float(found[1]) * {"us": 1e-6, "ms": 1e-3, "s": 1}[found[2]])


def count_cycles(prepare: Callable[[str], Callable[[], object]], start: float, seconds: int, caller: int) -> int:
    cycle, count = prepare(f"bench-{caller}"), 0
    time.sleep(max(0, start - time.monotonic()))
    while time.monotonic() < start + seconds:
        cycle()
        count += 1
    return count


def cycles_of_each(prepare: Callable[[str], Callable[[], object]], seconds: int) -> list[int]:
    """32 callers, each with a name of its own. They are processes, as threads would queue for the interpreter."""
    with multiprocessing.Pool(32) as pool:
        return pool.map(partial(count_cycles, prepare, time.monotonic() + 0.5, seconds), range(32), 1)


def cycles_per_second(prepare: Callable[[str], Callable[[], object]], seconds: int) -> float:
    return sum(cycles_of_each(prepare, seconds)) / seconds


def lock_cycle(port: int, name: str, host: str = "127.0.0.1") -> Callable[[], object]:
    caller = Caller(port, host)
    return lambda: caller.ask(f"DELETE /locks/{name}?token={caller.ask(f'POST /locks/{name}?ttl=30s')}")
