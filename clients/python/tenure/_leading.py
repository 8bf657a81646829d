"""Whether this pod leads, and work that runs while it does."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from ._agent import _ask, _log, _path
from ._holds import Hold
from ._locks import _take
from ._workers import _POLL, _Shift, _workers
from .errors import Lost, Taken, Unavailable, _NoAnswer

_HoldHandler = TypeVar("_HoldHandler", bound=Callable[["Hold"], object])


def is_leader() -> bool:
    """Whether this pod leads at this moment. False if the agent is down, or is silent for a second."""
    asked = time.monotonic()
    try:
        answer = _ask("GET", "/leader", {}, 1)
    except Unavailable:
        return False
    return bool(time.monotonic() < asked + answer["expires_in_ms"] / 1000)


def while_leading(name: str) -> Callable[[_HoldHandler], _HoldHandler]:
    """Calls a function of a Hold, plain or async, each time that this pod comes to lead, from `start` or `serve` on.

    It also holds the lock `name`, so only one of the pod's processes is called. After an exception it is called again.
    """
    _path("locks", name)  # Refuses a function, as when the decorator is used with no name.

    def register(handler: _HoldHandler) -> _HoldHandler:
        _workers.add(lambda shift: shift.begin(name, lambda _: partial(_lead, name, handler)))
        return handler

    return register


def _lead(name: str, handler: Callable[[Hold], object], shift: _Shift) -> None:
    try:
        term = Hold("/leader/hold", {}, _POLL)._fresh()
    except _NoAnswer as error:
        if isinstance(error.__cause__, TimeoutError):
            return
        raise
    with shift.mutex:
        shift.terms.add(term)
    with closing(term), suppress(Taken), closing(_take(name, 0, _POLL, within=term)) as hold:
        try:
            if not shift.ending.is_set():
                shift.call(handler, hold)
                hold._loss.result()
        except BaseException as error:
            if not (isinstance(error, Lost) and hold._loss.done()):
                _log.exception("%r failed while leading", name)
    shift.ending.wait(_POLL)
