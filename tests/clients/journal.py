"""What the drivers' shard functions do, in one order across processes.

Each appends `EVENT SHARD TOKEN PID` to the file `journal`: started, then cancelled if it is, then ended. Files beside
the journal steer the function for shard N. With `fail-N` or `return-N` it does that at once. Once it is cancelled, it
goes on for as long as there is a `slow-N`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from clients.driver import Driver
from support import eventually


class Entry(NamedTuple):
    event: str
    shard: int
    token: int
    pid: int


class Journal:
    def __init__(self, folder: Path) -> None:
        """The folder's name is the set's."""
        self.folder, self.file = folder, folder / "journal"
        folder.mkdir()
        self.file.touch()
        self.read, self.known = 0, list[Entry]()

    def join(self, client: Driver, count: int) -> Driver:
        client.tell("shards", self.folder.name, count=count, folder=self.folder)
        return client

    def entries(self) -> list[Entry]:
        text = self.file.read_bytes()
        end = text.rfind(b"\n") + 1
        lines = map(str.split, text[self.read : end].decode().splitlines())
        self.known += [Entry(event, *map(int, numbers)) for event, *numbers in lines]
        self.read = end
        return self.known

    def tokens(self, event: str, shard: int) -> list[int]:
        return [entry.token for entry in self.entries() if (entry.event, entry.shard) == (event, shard)]

    def at_work(self, client: Driver) -> dict[int, int]:
        """The token of each shard whose function has started and not ended."""
        last = {entry.shard: entry for entry in self.entries() if entry.pid == client.process.pid}
        return {shard: entry.token for shard, entry in last.items() if entry.event != "ended"}

    def await_work(self, client: Driver, tokens: dict[int, int]) -> None:
        eventually(f"work on {len(tokens)} shards", lambda: self.at_work(client) == tokens, patience=30)

    def await_split(self, count: int, *clients: Driver, pause: float = 0.02) -> None:
        """Until these work on all of the shards, in even shares."""

        def is_even() -> bool:
            shares = [self.at_work(client) for client in clients]
            sizes = [len(share) for share in shares]
            shards = sorted(shard for share in shares for shard in share)
            return shards == list(range(count)) and max(sizes) - min(sizes) <= 1

        eventually(f"{count} shards among {len(clients)}", is_even, patience=30, pause=pause)

    @contextmanager
    def telling(self, what: str, *shards: int) -> Iterator[None]:
        files = [self.folder / f"{what}-{shard}" for shard in shards]
        for file in files:
            file.touch()
        yield
        for file in files:
            file.unlink()

    def assert_no_overlap(self) -> None:
        """A function starts only after the last on its shard has ended. Another process has a higher token."""
        last: dict[int, Entry] = {}
        for entry in self.entries():
            if entry.event == "started" and (before := last.get(entry.shard)):
                assert before.event == "ended", f"{entry} follows {before}"
                assert entry.token >= before.token + (entry.pid != before.pid), f"{entry} follows {before}"
            last[entry.shard] = entry
