"""Obeys the commands that tests/clients/driver.py lists, through the Python client."""

import asyncio
import gc
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import tenure

orders: queue.Queue[str] = queue.Queue()
# Weak, so that only the client keeps a lease from the garbage collector.
current: Callable[[], tenure.Hold | None]
claim: tenure.Claim | None = None


def say(*words: object) -> None:
    os.write(1, ("\t".join(map(str, words)) + "\n").encode())


def announce(hold: tenure.Hold) -> None:
    global current
    current = weakref.ref(hold)
    run = [hold.attempt, int(hold.scheduled.timestamp()), hold.idempotency_key] if isinstance(hold, tenure.Run) else []
    say("started", hold.token, *run)


def follow_order() -> None:
    if orders.get() == "fail":
        raise RuntimeError("out of paper & ink ✂")


def work(hold: tenure.Hold) -> None:
    announce(hold)
    try:
        while orders.empty():
            hold.sleep(0.01)
    except tenure.Lost:
        say("cancelled")
    follow_order()


async def async_work(hold: tenure.Hold) -> None:
    announce(hold)
    try:
        while orders.empty():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        say("cancelled")
        await asyncio.to_thread(follow_order)
        raise
    follow_order()


async def async_locked(name: str, options: dict[str, Any]) -> None:
    async with tenure.async_lock(name, **options) as lock:
        await async_work(lock)


def note(folder: Path, event: str, shard: tenure.Shard) -> None:
    with (folder / "journal").open("ab", buffering=0) as journal:
        journal.write(f"{event} {shard.number} {shard.token} {os.getpid()}\n".encode())


def ends_early(folder: Path, shard: tenure.Shard) -> bool:
    if (folder / f"fail-{shard.number}").exists():
        raise RuntimeError("out of paper & ink ✂")
    return (folder / f"return-{shard.number}").exists()


def note_cancellation(folder: Path, shard: tenure.Shard) -> None:
    try:
        shard.check()
    except tenure.Lost:
        note(folder, "cancelled", shard)


def shard_work(folder: Path, shard: tenure.Shard) -> None:
    note(folder, "started", shard)
    try:
        if not ends_early(folder, shard):
            shard.sleep("1h")
    except tenure.Lost:
        note_cancellation(folder, shard)
        while (folder / f"slow-{shard.number}").exists():
            time.sleep(0.01)
        raise
    finally:
        note(folder, "ended", shard)


async def async_shard_work(folder: Path, shard: tenure.Shard) -> None:
    note(folder, "started", shard)
    try:
        if not ends_early(folder, shard):
            await asyncio.sleep(3600)
    except asyncio.CancelledError:
        note_cancellation(folder, shard)
        while (folder / f"slow-{shard.number}").exists():
            await asyncio.sleep(0.01)
        raise
    finally:
        note(folder, "ended", shard)


def obey(verb: str, name: str, options: dict[str, Any]) -> None:
    global claim
    is_async = "ASYNC" in os.environ
    match verb:
        case "leader":
            say("yes" if tenure.is_leader() else "no")
        case "once":
            if claim := tenure.once(name, **options):
                say("claimed", claim.token, int(claim.slot.timestamp()) if claim.slot else 0)
            else:
                say("no")
        case "give_back":
            say("yes" if claim and claim.give_back() else "no")
        case "lock" if is_async:
            asyncio.run(async_locked(name, options))
            say("released")
        case "lock":
            with tenure.lock(name, **options) as lock:
                work(lock)
            say("released")
        case "drop":
            announce(tenure.lock(name))
        case "cycle":
            began = time.monotonic()
            for _ in range(options["count"]):
                with tenure.lock(name, limit=options.get("limit")):
                    pass
            say("cycled", time.monotonic() - began)
        case "claims":
            began = time.monotonic()
            for key in range(options["count"]):
                assert tenure.once(name, key=str(key))
            say("cycled", time.monotonic() - began)
        case "check":
            hold = current()
            assert hold
            hold.check()
            say("held")
        case "gc":
            gc.collect()
            say("collected")
        case "job":
            tenure.job(name, **options)(async_work if is_async else work)
            tenure.start()
        case "lead":
            tenure.while_leading(name)(async_work if is_async else work)
            tenure.start()
        case "shards":
            handler = async_shard_work if is_async else shard_work
            tenure.shards(name, count=options["count"])(partial(handler, Path(options["folder"])))
            tenure.start()
        case "shard_of":
            say("shard", tenure.shard_of(name, options["count"]))
        case "stop":
            tenure.stop()
            say("stopped")
        case "finish" | "fail":
            orders.put(verb)


def answer(line: str) -> None:
    verb, name, *pairs = line.rstrip("\n").split("\t")
    options: dict[str, Any] = dict(pair.split("=", 1) for pair in pairs)
    for key, value in options.items():
        if key in ("wait", "lease", "timeout", "every", "keep"):
            options[key] = f"{value}ms"
        elif key in ("count", "limit", "retries"):
            options[key] = int(value)
    try:
        obey(verb, name, options)
    except tenure.Taken as error:
        say("taken", error.holder)
    except tenure.Unavailable:
        say("unavailable")
    except tenure.Lost:
        say("lost")
    except ValueError as error:
        say("invalid", error)
    except RuntimeError:
        say("failed")


if __name__ == "__main__":
    say("ready")
    with suppress(KeyboardInterrupt):
        for command in sys.stdin:
            threading.Thread(target=answer, args=[command], daemon=True).start()
