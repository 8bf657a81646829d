"""Locks."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, closing, suppress
from typing import Self

from ._agent import _SLACK, _TIMEOUT, _path, _persist
from ._holds import Hold, _cancelled_on_loss
from ._times import Duration, _seconds, _text


class Lock(Hold):
    """Held until its `with` block ends, `close` is called or the process exits."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with closing(self):
            if kind is None and not self._closed.is_set():
                self.check()


def lock(
    name: str,
    *,
    wait: Duration = 0,
    limit: int | None = None,
    lease: Duration | None = None,
    timeout: Duration = _TIMEOUT,
) -> Lock:
    """Takes a lock, for use in `with`. The block raises Lost at its end if the lock did not last.

    Raises Taken if another still has it after `wait`, or Unavailable if nobody can tell within a further `timeout`.
    `lease` is the longest stall that the lock outlasts, and how long it stays taken if this pod dies.
    With `limit`, that many callers can hold it at once. Raises ValueError if the name is in use with another limit.
    """
    patience = _seconds(timeout)
    return _persist(lambda left: _take(name, left, patience, lease=lease, limit=limit), _seconds(wait), patience)


@asynccontextmanager
async def async_lock(
    name: str,
    *,
    wait: Duration = 0,
    limit: int | None = None,
    lease: Duration | None = None,
    timeout: Duration = _TIMEOUT,
) -> AsyncIterator[Lock]:
    """`lock` for `async with`. A loss cancels the block, which then raises Lost."""
    taken: Future[Lock] = Future()

    def take() -> None:
        # Either result is refused if the caller has been cancelled.
        try:
            held = lock(name, wait=wait, limit=limit, lease=lease, timeout=timeout)
        except Exception as error:
            with suppress(InvalidStateError):
                taken.set_exception(error)
            return
        try:
            taken.set_result(held)
        except InvalidStateError:
            held.close()

    # The loop's own threads are few, and a wait can be long.
    threading.Thread(target=take, name="tenure lock", daemon=True).start()
    try:
        with await asyncio.wrap_future(taken) as held:
            async with _cancelled_on_loss(held):
                yield held
    finally:
        if not taken.cancel() and not taken.exception():
            taken.result().close()


def _take(
    name: str,
    wait: float,
    timeout: float,
    *,
    lease: Duration | None = None,
    limit: int | None = None,
    within: Hold | None = None,
) -> Lock:
    params = {"hold": True, "guarded": True, "wait": _text(wait), "lease": _text(lease), "timeout": _text(timeout)}
    return Lock(_path("locks", name), params | {"limit": limit}, wait + timeout + _SLACK, within)._fresh()
