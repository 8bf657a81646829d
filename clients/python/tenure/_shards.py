"""A function for each shard that this process owns."""

import asyncio
import http.client
import inspect
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from ._agent import _SLACK, _ask, _Exchange, _log, _path
from ._holds import _CATCH_UP, _cancelled_on_loss, _Deadline, _Held
from ._workers import _POLL, _Shift, _spawn, _Task, _workers
from .errors import Error, Lost, _NoAnswer

_ShardHandler = TypeVar("_ShardHandler", bound=Callable[["Shard"], object])

_MOST_CONFIRMED = 500  # Shards in one request.


def shard_of(key: str, count: int) -> int:
    """The shard, of `count`, that `key` belongs to. Every Tenure client gives the same."""
    if not isinstance(key, str):
        raise TypeError("the key must be a string")
    if not isinstance(count, int) or count < 1:
        raise ValueError("count must be a whole number, and at least 1")
    return zlib.crc32(key.encode()) % count


class Shard(_Held):
    """One shard while this process owns it. `number` counts from 0, and `token` is its fencing token."""

    def __init__(self, number: int, token: int, deadline: _Deadline) -> None:
        super().__init__(deadline)
        self.number, self.token = number, token
        # Done once no function is at work on this number, under this token or an earlier one.
        self._stopped: futures.Future[None] = futures.Future()


def shards(name: str, *, count: int) -> Callable[[_ShardHandler], _ShardHandler]:
    """Calls a function of a Shard, plain or async, for each shard that this process owns, from `start` or `serve` on.

    The function is told as of a lost lock when the shard must move. If it ends sooner, it is called again.
    """
    _path("shards", name)  # Refuses a function, as when the decorator is used with no name.

    def register(handler: _ShardHandler) -> _ShardHandler:
        _workers.add(lambda shift: _Caller(name, count, handler, shift).begin())
        return handler

    return register


class _Caller:
    """This process's part in one set. Reading, timing, starting and confirming have a thread each, so none waits."""

    def __init__(self, name: str, count: int, handler: Callable[[Shard], Any], shift: _Shift) -> None:
        self.name, self.path, self.count, self.handler, self.shift = name, _path("shards", name), count, handler, shift
        self.changed = threading.Condition()
        self.exchange: _Exchange | None = None
        self.deadline = _Deadline(0)
        self.owned: dict[int, Shard] = {}
        self.latest: dict[int, Shard] = {}  # Owned or not.
        # None ends each of these.
        self.to_start: SimpleQueue[Shard | None] = SimpleQueue()
        self.to_confirm: SimpleQueue[Shard | None] = SimpleQueue()
        self.refusal: str | None = None
        self.first_return = threading.Lock()

    def begin(self) -> None:
        self.shift.begin(self.name, self.connect)
        self.shift.on_end.append(self.notify)
        self.shift.threads.append(_spawn(self.name, self.supervise))
        _spawn(self.name, self.start_each)
        _spawn(self.name, self.confirm_each)

    def notify(self) -> None:
        with self.changed:
            self.changed.notify()

    def connect(self, _wait: float) -> _Task:
        exchange = _Exchange("POST", self.path, {"count": self.count, "hold": True}, _SLACK, is_stream=True)
        return lambda _: self.follow(exchange)

    def follow(self, exchange: _Exchange) -> None:
        with closing(exchange):
            with self.changed:
                if self.shift.ending.is_set():
                    return
                self.exchange, self.deadline = exchange, _Deadline(exchange.sent)
            try:
                while True:
                    self.take(exchange.read_line(None))
            except (OSError, ValueError, http.client.HTTPException) as error:
                if not self.shift.ending.is_set():
                    raise _NoAnswer("the agent has gone") from error
            finally:
                self.lose_all("the agent has gone")

    def take(self, line: Mapping[str, Any]) -> None:
        if (refusal := line.get("error")) and refusal != self.refusal:
            _log.warning("%r is waiting: %s", self.name, refusal)
        self.refusal = refusal
        tokens = {each["shard"]: each["token"] for each in line["shards"]}
        with self.changed:
            self.changed.notify()
            # First, as the line's deadline is not for these.
            for shard in [shard for shard in self.owned.values() if tokens.get(shard.number) != shard.token]:
                self.give_up(shard)
            if not tokens:
                return
            is_first = not self.deadline.longest
            self.deadline.renew(line)
            if is_first and self.deadline.is_late():
                raise _NoAnswer("the agent answered too late")
            if self.deadline.left() > 0:
                for number in sorted(tokens.keys() - self.owned.keys()):
                    self.own(Shard(number, tokens[number], self.deadline))

    def own(self, shard: Shard) -> None:
        previous = self.latest.get(shard.number)
        self.owned[shard.number] = self.latest[shard.number] = shard
        if previous:
            previous._stopped.add_done_callback(lambda _: self.to_start.put(shard))
        else:
            self.to_start.put(shard)

    def give_up(self, shard: Shard) -> None:
        del self.owned[shard.number]
        shard._lose("the shard is moving")
        shard._stopped.add_done_callback(lambda _: self.to_confirm.put(shard))

    def lose_all(self, reason: str) -> None:
        """Confirms none, so a later line may list one again under the same token."""
        with self.changed:
            for shard in self.owned.values():
                shard._lose(reason)
            self.owned.clear()

    def supervise(self) -> None:
        """Keeps the deadline until the stop. Then it closes the stream, once every function has returned."""
        with self.changed:
            while not self.shift.ending.is_set():
                if not self.owned:
                    self.changed.wait()
                elif (left := self.deadline.left()) > 0:
                    self.changed.wait(left)
                elif not self.changed.wait(_CATCH_UP) and self.deadline.left() <= 0:
                    self.lose_all("expired")
                    _log.warning("%r is waiting: its shards were not renewed in time", self.name)
            for shard in self.owned.values():
                shard._lose("this process is stopping")
            stops = [shard._stopped for shard in self.latest.values()]
        futures.wait(stops)
        if self.exchange:
            self.exchange.hang_up()
        self.to_start.put(None)
        self.to_confirm.put(None)

    def start_each(self) -> None:
        for shard in iter(self.to_start.get, None):
            if shard._loss.done() or self.shift.ending.is_set():
                shard._stopped.set_result(None)
                continue
            try:
                self.start(shard)
            except RuntimeError as error:  # No thread can be started, or the app's loop has closed.
                _log.error("%r cannot start shard %d: %s", self.name, shard.number, error)
                self.to_start.put(shard)
                self.shift.ending.wait(_POLL)

    def start(self, shard: Shard) -> None:
        if inspect.iscoroutinefunction(self.handler):
            self.shift.submit(self.work_async(shard)).add_done_callback(lambda _: shard._stopped.set_result(None))
        else:
            _spawn(f"{self.name} {shard.number}", self.work, shard)

    def work(self, shard: Shard) -> None:
        with suppress(Lost):
            while True:
                with self.logging_its_end(shard):
                    self.shift.call(self.handler, shard)
                shard.sleep(_POLL)
        shard._stopped.set_result(None)

    async def work_async(self, shard: Shard) -> None:
        task = asyncio.current_task()
        with suppress(Lost):
            async with _cancelled_on_loss(shard):
                while True:
                    with self.logging_its_end(shard, task):
                        shard.check()
                        await self.handler(shard)
                    shard.check()
                    await asyncio.sleep(_POLL)

    @contextmanager
    def logging_its_end(self, shard: Shard, task: asyncio.Task[Any] | None = None) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if not (isinstance(error, Lost) and shard._loss.done()):
                _log.exception("%r failed on shard %d", self.name, shard.number)
        else:
            if not shard._loss.done() and self.first_return.acquire(blocking=False):
                _log.warning("%r returned while it owns shard %d, so it is called again", self.name, shard.number)

    def confirm_each(self) -> None:
        for first in iter(self.to_confirm.get, None):
            by_token = defaultdict(list)
            for shard in [first, *(self.to_confirm.get() for _ in range(self.to_confirm.qsize()))]:
                if not shard:
                    return
                by_token[shard.token].append(str(shard.number))
            for token, numbers in by_token.items():
                for start in range(0, len(numbers), _MOST_CONFIRMED):
                    batch = ",".join(numbers[start : start + _MOST_CONFIRMED])
                    # A shard that is not confirmed moves at its deadline.
                    with suppress(Error, ValueError):
                        _ask("DELETE", self.path, {"token": token, "shards": batch}, _SLACK)
