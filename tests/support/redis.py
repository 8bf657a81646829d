"""A private redis-server."""

import subprocess

from support import Process


class Redis(Process):
    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def run(self, *words: object) -> str:
        command = ["redis-cli", "-p", str(self.port), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def commands(self) -> int:
        """How many it has run, those of scripts included."""
        return int(self.run("INFO", "stats").split("total_commands_processed:")[1].split()[0])
