"""A TCP relay that adds a round trip. Its arguments are its port, the server's port and the milliseconds to add."""

import heapq
import itertools
import select
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Direction:
    to: socket.socket
    # When the handshake would have ended. Nothing is sent before that.
    opens: float


class Relay:
    """Bytes in flight do not hold up those behind them, as on a real network."""

    def __init__(self, port: int, server_port: int, round_trip: float) -> None:
        self.listener, self.server_port = socket.create_server(("127.0.0.1", port)), server_port
        self.round_trip, self.order = round_trip, itertools.count()
        self.directions: dict[socket.socket, Direction] = {}
        self.in_flight: list[tuple[float, int, socket.socket, bytes]] = []

    def run(self) -> None:
        while True:
            pause = max(0, self.in_flight[0][0] - time.monotonic()) if self.in_flight else None
            # Unlike epoll, select can wait for less than a millisecond.
            for ready in select.select([self.listener, *self.directions], [], [], pause)[0]:
                if ready is self.listener:
                    self.accept()
                else:
                    self.read(ready)
            self.deliver()

    def accept(self) -> None:
        client = self.listener.accept()[0]
        with suppress(OSError):
            server = socket.create_connection(("127.0.0.1", self.server_port))
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.directions[client] = Direction(server, time.monotonic() + self.round_trip)
            self.directions[server] = Direction(client, 0)

    def read(self, source: socket.socket) -> None:
        direction, data = self.directions[source], b""
        with suppress(OSError):
            data = source.recv(1 << 16)
        if not data:
            del self.directions[source]
        arrival = max(time.monotonic(), direction.opens) + self.round_trip / 2
        heapq.heappush(self.in_flight, (arrival, next(self.order), direction.to, data))

    def deliver(self) -> None:
        while self.in_flight and self.in_flight[0][0] <= time.monotonic():
            _, _, to, data = heapq.heappop(self.in_flight)
            with suppress(OSError):
                if data:
                    to.sendall(data)
                else:
                    to.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    Relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1e3).run()
