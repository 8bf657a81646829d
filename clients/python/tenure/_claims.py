"""Claims: one caller gets a yes."""

import uuid
from dataclasses import dataclass
from datetime import datetime

from ._agent import _SLACK, _TIMEOUT, _ask, _log, _path, _persist
from ._times import Duration, _seconds, _text, _zone
from .errors import Error, Taken, Unavailable


@dataclass(frozen=True)
class Claim:
    """The yes from `once`. `slot` is the scheduled time, for a `cron` claim."""

    name: str
    token: int
    slot: datetime | None

    def give_back(self) -> bool:
        """Lets another caller try, as after a failure. False if the claim has ended, or nobody can tell."""
        path, params = _path("once", self.name), {"token": self.token, "timeout": _text(_TIMEOUT)}
        try:
            _persist(lambda _: _ask("DELETE", path, params, _TIMEOUT + _SLACK), 0, _TIMEOUT)
        except Error as error:
            _log.warning("could not give %r back: %s", self.name, error)
            return False
        return True


def once(
    name: str,
    *,
    cron: str | None = None,
    tz: str | None = None,
    skew: Duration | None = None,
    every: Duration | None = None,
    key: str | None = None,
    keep: Duration | None = None,
    timeout: Duration = _TIMEOUT,
) -> Claim | None:
    """A claim for one caller in the group, for each time in `cron`, period of `every`, or `key`. None for the rest.

    `tz` is the local zone by default. If nobody can tell within `timeout`, it logs a warning and returns None.
    """
    patience, idempotency_key = _seconds(timeout), uuid.uuid4().hex
    params = {"cron": cron, "tz": _zone(cron, tz), "key": key, "skew": _text(skew), "every": _text(every)}
    params |= {"keep": _text(keep), "timeout": _text(patience)}
    path = _path("once", name)
    try:
        answer = _persist(lambda _: _ask("POST", path, params, patience + _SLACK, idempotency_key), 0, patience)
    except Taken:
        return None
    except Unavailable as error:
        if error.reason not in ("standby", "not_ready", "shutting_down"):
            _log.warning("skipping %r: %s", name, error)
        return None
    return Claim(name, answer["token"], datetime.fromisoformat(answer["slot"]) if "slot" in answer else None)
