"""A function as a job's worker."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeVar

from ._agent import _SLACK, _TIMEOUT, _ask, _log, _path, _persist
from ._holds import Hold
from ._times import Duration, _text, _zone
from ._workers import _Shift, _Task, _workers
from .errors import Taken

_RunHandler = TypeVar("_RunHandler", bound=Callable[["Run"], object])


class Run(Hold):
    """One attempt at one scheduled time of a job. A retry has the same `idempotency_key`."""

    def __init__(self, path: str, offer: Mapping[str, Any]) -> None:
        self.scheduled = datetime.fromisoformat(offer["scheduled"])
        self.attempt: int = offer["attempt"]
        self.idempotency_key: str = offer["idempotency_key"]
        super().__init__(f"{path}/renew", {"token": offer["token"], "hold": True}, offer["expires_in_ms"] / 1000)


def job(
    name: str,
    *,
    cron: str | None = None,
    tz: str | None = None,
    every: Duration | None = None,
    retries: int | None = None,
    timeout: Duration | None = None,
    on_timeout: Literal["wait", "abandon"] | None = None,
    catch_up: Literal["latest", "all"] | None = None,
    starting_deadline: Duration | None = None,
    jitter: Duration | None = None,
    lease: Duration | None = None,
    suspend: bool | None = None,
    leader_only: bool | None = None,
) -> Callable[[_RunHandler], _RunHandler]:
    """Makes a function of a Run, plain or async, a job's worker, from `start` or `serve` on.

    An exception fails the run. `tz` is the local zone by default.
    """
    keys = {"cron": cron, "timeZone": _zone(cron, tz), "retries": retries, "onTimeout": on_timeout}
    spans = {"every": every, "timeout": timeout, "startingDeadline": starting_deadline, "jitter": jitter}
    definition = keys | {key: _text(span) for key, span in spans.items()}
    definition |= {"lease": _text(lease), "catchUp": catch_up, "suspend": suspend, "leaderOnly": leader_only}
    path = _path("jobs", name)

    def register(handler: _RunHandler) -> _RunHandler:
        def poll(wait: float) -> _Task | None:
            offer = _ask("POST", f"{path}/next", definition | {"wait": _text(wait)}, wait + _SLACK)
            return partial(_perform, name, handler, offer) if offer else None

        _workers.add(lambda shift: shift.begin(name, poll))
        return handler

    return register


def _perform(name: str, handler: Callable[[Run], object], offer: Mapping[str, Any], shift: _Shift) -> None:
    path = _path("jobs", name)
    # The agent takes a connection that closes before the report as an interruption.
    with closing(Run(path, offer)) as run:
        report = {"token": run.token, "outcome": "succeeded"}
        try:
            shift.call(handler, run)
            run.check()
        except BaseException as error:
            _log.exception("job %r failed", name)
            detail = f"{type(error).__name__}: {error}"[:200].encode(errors="replace").decode()
            report |= {"outcome": "failed", "detail": detail}
        # Taken means that the run has ended in another way.
        with suppress(Taken):
            _persist(lambda _: _ask("POST", f"{path}/finish", report, _TIMEOUT), 0, _TIMEOUT)
