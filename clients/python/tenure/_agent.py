"""Requests to the agent."""

import atexit
import http.client
import json
import logging
import os
import socket
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from .errors import Taken, Unavailable, _NoAnswer

_T = TypeVar("_T")
_Params = Mapping[str, object]

# All in seconds.
_TIMEOUT = 60.0  # For Redis to be able to tell. It outlasts a failover.
_SLACK = 5.0  # For the agent to answer, beyond any time that it was told to wait.
_RESTART = 5.0  # For an agent that is down to come back.
_RECONNECT = 0.25

_MOST_IDLE = 8  # Connections that are kept for later calls.

_log = logging.getLogger("tenure")


class _Exchange:
    """One request that the agent said yes to. http.client knows nothing of proxy variables."""

    def __init__(
        self, method: str, path: str, params: _Params, seconds: float, key: str | None = None, is_stream: bool = False
    ) -> None:
        url = os.environ.get("TENURE_URL", "").strip() or "http://localhost:4040"
        address = urlsplit(url)
        if address.scheme != "http" or not address.hostname:
            raise ValueError("TENURE_URL must look like http://localhost:4040")
        query = urlencode({name: value for name, value in params.items() if value is not None})
        host, port, idle = address.hostname, address.port or 80, _idle.setdefault(url, [])
        self.connection = _still_open(idle) or http.client.HTTPConnection(host, port, timeout=seconds)
        try:
            if not self.connection.sock:
                self.connection.connect()
            self.socket: socket.socket = self.connection.sock
            self.socket.settimeout(seconds)
            _sockets.add(self.socket)
            self.sent = time.monotonic()
            self.connection.request(method, f"{path}?{query}", headers={"Idempotency-Key": key} if key else {})
            self.response = self.connection.getresponse()
            if is_stream and self.response.status < 300:
                return
            self.body = self.response.read()
        except BaseException as error:
            self.connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise _NoAnswer(f"no agent answers at {host}:{port}: {error}") from error
            raise
        if self.connection.sock and len(idle) < _MOST_IDLE:
            idle.append(self.connection)
        else:
            self.connection.close()
        if self.response.status >= 300:
            raise _refusal(self.response.status, self.body)

    def read_line(self, seconds: float | None) -> Any:
        self.socket.settimeout(seconds)
        return json.loads(self.response.readline())

    def hang_up(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.response.close()
        self.connection.close()


def _still_open(idle: list[http.client.HTTPConnection]) -> http.client.HTTPConnection | None:
    """Drops those that the agent has closed, as in a restart."""
    with suppress(IndexError):
        while connection := idle.pop():
            with suppress(OSError):
                try:
                    connection.sock.setblocking(False)
                    connection.sock.recv(1)
                except BlockingIOError:
                    return connection
            connection.close()
    return None


def _refusal(status: int, body: bytes) -> Exception:
    try:
        answer = json.loads(body)
    except ValueError:
        answer = {}
    message = answer.get("error", f"the agent answered {status}")
    if status == 409:
        taken = Taken(f"{answer['holder']} has it" if "holder" in answer else message)
        taken.holder = answer.get("holder")
        return taken
    if status < 500:
        return ValueError(message)
    unavailable = Unavailable(message)
    unavailable.reason = answer.get("reason")
    return unavailable


def _ask(method: str, path: str, params: _Params, seconds: float, key: str | None = None) -> Any:
    return json.loads(_Exchange(method, path, params, seconds, key).body or "null")


def _persist(attempt: Callable[[float], _T], wait: float, timeout: float) -> _T:
    """Rides out a restart of the agent. Each attempt is told what is left of `wait`."""
    wait_ends, give_up = time.monotonic() + wait, None
    while True:
        try:
            return attempt(max(wait_ends - time.monotonic(), 0))
        except _NoAnswer:
            give_up = give_up or min(max(wait_ends, time.monotonic() + _RESTART), wait_ends + timeout)
            if time.monotonic() >= give_up:
                raise
            time.sleep(_RECONNECT)


def _path(kind: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError("the name must be a string")
    return f"/{kind}/{quote(name, safe='')}"


def _close_idle() -> None:
    for idle in list(_idle.values()):
        while connection := _still_open(idle):
            connection.close()


def _after_fork() -> None:
    """A child's copy of a connection would keep a dead parent's lock."""
    for inherited in _sockets:
        with suppress(OSError):
            os.close(inherited.detach())
    _idle.clear()


_idle: dict[str, list[http.client.HTTPConnection]] = {}
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
atexit.register(_close_idle)
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork)
