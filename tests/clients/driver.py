"""A small program that uses one language's client, driven over its standard input and output.

A line is words between tabs: a command, a name, then options such as `wait=5000`. Durations are in milliseconds.
Commands run side by side.

| Command | The program says |
| --- | --- |
| leader | yes, no |
| once | claimed TOKEN SLOT, no |
| give_back | yes, no |
| lock | taken HOLDER, unavailable; or it works, and then: released, lost, failed |
| drop | started TOKEN. It takes a lock, and keeps no reference to it or to what it waits for. |
| cycle | cycled SECONDS, after taking and releasing a lock `count` times |
| claims | cycled SECONDS, after claiming `count` keys |
| job, lead | Nothing. It works for each run, or each term. |
| shards | Nothing. It works on each shard, and writes to the journal in `folder`, as journal.py describes. |
| shard_of | shard NUMBER, for the name as a key |
| stop | stopped, once the workers have |
| check | held, lost |
| gc | collected |

Work says `started TOKEN`, and for a run also `ATTEMPT SCHEDULED KEY`. It says `cancelled` when told of a loss in its
language's way. Either way it goes on until the command `finish` or `fail`. A mistake is `invalid MESSAGE`.
"""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from support import eventually


class Driver:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.log = log
        self.unread: list[list[str]] = []
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command,
                env=os.environ | dict(environment),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
            )
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.unread.append(line.rstrip("\n").split("\t"))

    def tell(self, verb: str, name: str = "", **options: object) -> None:
        assert self.process.stdin
        print(verb, name, *(f"{key}={value}" for key, value in options.items()), sep="\t", file=self.process.stdin)
        self.process.stdin.flush()

    def hear(self) -> list[str]:
        eventually("the program's next line", lambda: self.unread or self.process.poll(), patience=40, pause=0.002)
        assert self.unread, "the program has exited"
        return self.unread.pop(0)

    def expect(self, word: str) -> list[str]:
        """The rest of the next line, which must start with `word`."""
        first, *rest = line = self.hear()
        assert first == word, f"expected {word}, and got {line}"
        return rest

    def ask(self, verb: str, name: str = "", **options: object) -> str:
        self.tell(verb, name, **options)
        return self.hear()[0]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
