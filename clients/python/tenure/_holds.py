"""Leases that the agent renews on a stream."""

import asyncio
import http.client
import os
import threading
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from ._agent import _SLACK, _Exchange, _Params
from ._times import Duration, _seconds
from .errors import Lost, _NoAnswer

_CATCH_UP = 0.02  # Seconds to read renewals that arrived while this process was paused.


class _Deadline:
    """When work must stop, by this process's clock, unless a stream's next line gives more time."""

    def __init__(self, sent: float) -> None:
        self.sent, self.at, self.longest = sent, sent, 0.0

    def renew(self, line: Mapping[str, Any]) -> None:
        left = line["expires_in_ms"] / 1000
        # The first bound holds however late the line is read; the second, however clocks drift.
        expiry = min(self.sent + line["until_ms"] / 1000, time.monotonic() + left)
        self.longest = max(self.longest, left)
        # The last tenth is for the work to stop in.
        self.at = expiry - self.longest / 10

    def left(self) -> float:
        return self.at - time.monotonic()

    def is_late(self) -> bool:
        """An agent that was slow to read the request would make every deadline seem that much earlier."""
        return self.left() < self.longest * 2 / 3


class _Held:
    """What work is given, to learn when it must stop."""

    token: int

    def __init__(self, deadline: _Deadline, within: "_Held | None" = None) -> None:
        self._deadline, self._within, self._process = deadline, within, os.getpid()
        self._loss: Future[str] = Future()
        if within:
            within._loss.add_done_callback(lambda loss: self._lose(loss.result()))

    def check(self) -> None:
        """Raises Lost unless it is still held. Call it before each step of the work."""
        if os.getpid() != self._process:
            raise Lost("the lease belongs to the process that this one was forked from")
        if self._within:
            self._within.check()
        # Past the deadline, another thread is about to find either a renewal or a loss.
        while self._deadline.left() <= 0 and not self._loss.done():
            time.sleep(0.001)
        if self._loss.done():
            raise Lost(f"the lease was lost: {self._loss.result()}")

    def sleep(self, duration: Duration) -> None:
        """Like time.sleep, but raises Lost as soon as it is lost."""
        self.check()
        with suppress(TimeoutError):
            self._loss.result(_seconds(duration))
        self.check()

    def _lose(self, reason: str) -> None:
        with suppress(InvalidStateError):
            self._loss.set_result(reason)


class Hold(_Held):
    """A lease that the agent renews for this process. `token` is its fencing token."""

    def __init__(self, path: str, params: _Params, seconds: float, within: "Hold | None" = None) -> None:
        self._closed = threading.Event()
        self._exchange = _Exchange("POST", path, params, seconds, is_stream=True)
        super().__init__(_Deadline(self._exchange.sent), within)
        try:
            if self._read_line(_SLACK):
                raise _NoAnswer("the lease ended as it was granted")
            # The thread refers to this until it is closed, so the garbage collector never ends the lease.
            threading.Thread(target=self._follow, name="tenure hold", daemon=True).start()
        except BaseException:
            self._exchange.close()
            raise

    def _read_line(self, seconds: float) -> str | None:
        """Takes in a renewal, or says why there is none."""
        try:
            line = self._exchange.read_line(seconds)
        except TimeoutError:
            return "expired"
        except (OSError, ValueError, http.client.HTTPException):
            return "the agent has gone"
        if line.get("lost"):
            return str(line["reason"])
        self._deadline.renew(line)
        self.token = line["token"]
        return None

    def _follow(self) -> None:
        reason = None
        try:
            while not reason:
                reason = self._read_line(max(self._deadline.left(), _CATCH_UP))
        finally:
            self._lose(reason or "the agent's answer cannot be read")
        # While the connection is open, the agent waits for the work to stop.
        self._closed.wait()
        self._exchange.close()

    def _fresh(self) -> Self:
        if self._deadline.is_late():
            self.close()
            raise _NoAnswer("the agent answered too late")
        return self

    def close(self) -> None:
        """Gives it up."""
        if os.getpid() == self._process:
            self._lose("released")
            self._exchange.hang_up()
            self._closed.set()


@asynccontextmanager
async def _cancelled_on_loss(hold: _Held) -> AsyncIterator[None]:
    loop, is_inside = asyncio.get_running_loop(), True

    def cancel() -> None:
        if is_inside:
            scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            hold._loss.add_done_callback(lambda _: is_inside and loop.call_soon_threadsafe(cancel))
            yield
    except TimeoutError:
        hold.check()
        raise
    finally:
        is_inside = False
