"""The threads that call this process's decorated functions."""

import asyncio
import inspect
import os
import signal
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from ._agent import _RECONNECT, _log
from ._holds import Hold, _cancelled_on_loss, _Held
from .errors import Error

_T = TypeVar("_T")
_Task = Callable[["_Shift"], None]
_Poll = Callable[[float], _Task | None]  # Waits that long for something to do.

_POLL = 1.0  # The longest, in seconds, that an idle worker takes to notice `stop`.


def start() -> None:
    """Runs the `job`, `while_leading` and `shards` functions in this process, until `stop` or the main thread's end.

    Plain ones run in threads. Async ones run on the caller's event loop, if it has one.
    """
    _workers.start()


def stop() -> None:
    """Takes no more runs, and waits for open ones to finish and for `while_leading` and `shards` functions to stop."""
    _workers.stop()


def serve() -> None:
    """For a process that does nothing else: `start`, then `stop` on SIGTERM or Ctrl-C."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            raise _workers.start().mistake.result()
    finally:
        signal.signal(signal.SIGTERM, previous)
        stop()


class _Shift:
    """What the workers share from one `start` to its `stop`."""

    def __init__(self) -> None:
        self.threads: list[threading.Thread] = []
        self.ending = threading.Event()
        self.on_end: list[Callable[[], None]] = []
        self.terms: weakref.WeakSet[Hold] = weakref.WeakSet()
        self.mistake: Future[ValueError] = Future()
        self.mutex = threading.Lock()
        self.loop = _running_loop()

    def call(self, handler: Callable[[Any], object], hold: _Held) -> None:
        async def finish(work: Awaitable[object]) -> BaseException | None:
            try:
                async with _cancelled_on_loss(hold):
                    await work
            except SystemExit as error:  # It would stop the loop for every other handler.
                return error
            return None

        hold.check()
        if not inspect.isawaitable(work := handler(hold)):
            return
        if error := self.submit(finish(work)).result():
            raise error

    def submit(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        with self.mutex:
            if not self.loop:
                self.loop = asyncio.new_event_loop()
                threading.Thread(target=self.loop.run_forever, name="tenure loop", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def begin(self, name: str, poll: _Poll) -> None:
        task = None
        # The first poll is made here, so that a wrong definition is raised to the caller.
        with suppress(Error):
            task = poll(0)
        self.threads.append(_spawn(name, self.work, name, poll, task))

    def work(self, name: str, poll: _Poll, first: _Task | None) -> None:
        complaint = None
        while first or not self.ending.is_set():
            try:
                task, first = first or poll(_POLL), None
                if task:
                    task(self)
                complaint = None
            except Error as error:
                if complaint != str(error):
                    _log.warning("%r is waiting: %s", name, error)
                complaint = str(error)
                self.ending.wait(_RECONNECT)
            except ValueError as error:
                with suppress(InvalidStateError):
                    self.mistake.set_result(error)
                raise

    def end(self) -> None:
        with self.mutex:
            self.ending.set()
            for term in self.terms:
                term._lose("this process is stopping")
        for notify in self.on_end:
            notify()

    def finish(self, after: threading.Thread | None = None) -> None:
        if after:
            after.join()
        self.end()
        for thread in self.threads:
            thread.join()


class _Workers:
    """Those that this process has defined. Importing them starts none, as a shell or a migration imports them too."""

    def __init__(self) -> None:
        self.defined: list[Callable[[_Shift], None]] = []
        self.shift: _Shift | None = None
        advice = "no job, while_leading or shards function runs until this process calls tenure.start() or serve()"
        self.reminder = threading.Timer(30, _log.warning, [advice])
        self.reminder.daemon = True

    def add(self, begin: Callable[[_Shift], None]) -> None:
        self.defined.append(begin)
        if self.shift:
            begin(self.shift)
        elif len(self.defined) == 1:
            self.reminder.start()

    def start(self) -> _Shift:
        if self.shift:
            return self.shift
        self.reminder.cancel()
        shift = self.shift = _Shift()
        # Unlike atexit, this works in a multiprocessing child too, and a last run can still start threads.
        threading.Thread(target=shift.finish, args=[threading.main_thread()], name="tenure exit", daemon=False).start()
        try:
            for begin in self.defined:
                begin(shift)
        except ValueError:
            shift.end()
            self.shift = None
            raise
        return shift

    def stop(self) -> None:
        if shift := self.shift:
            if shift.loop and shift.loop is _running_loop():
                raise RuntimeError("this would block the handlers' loop; use: await asyncio.to_thread(tenure.stop)")
            if threading.current_thread() in _own_threads:
                raise RuntimeError("this would wait for the function that calls it; call it from another thread")
            shift.finish()
            self.shift = None


def _spawn(name: str, target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"tenure {name}", daemon=True)
    _own_threads.add(thread)
    thread.start()
    return thread


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _after_fork() -> None:
    """A child has none of its parent's threads."""
    _workers.shift = None


_workers = _Workers()
_own_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork, after_in_parent=_workers.reminder.cancel)
