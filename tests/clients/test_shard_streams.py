"""How a client answers each line of a set's stream.

The lines come from a script here, as a real agent can't be made to send them on cue. Their deadlines are far away, so
nothing that is expected can come of time passing.
"""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from urllib.parse import parse_qsl, urlsplit

from clients.driver import Driver
from clients.journal import Journal
from clients.lane import Lane, in_every_language
from support import eventually

# Time for a client to do what it must not.
MOMENT = 0.2


class Stream(BaseHTTPRequestHandler):
    server: "ScriptedAgent"

    def do_POST(self) -> None:
        self.arrived, self.is_closed = time.monotonic(), False
        self.send_response(200)
        self.end_headers()
        self.send({})
        self.server.streams.put(self)
        self.rfile.read()
        self.is_closed = True

    def do_DELETE(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.requests.append([(int(shard), int(query["token"])) for shard in query["shards"].split(",")])
        self.send_response(204)
        self.end_headers()

    def send(self, tokens: dict[int, int], seconds: float = 600, age: float = 0) -> None:
        """A line that gave `seconds` when it was written, `age` ago."""
        left = seconds if tokens else 0
        shards = [{"shard": shard, "token": token} for shard, token in tokens.items()]
        until = time.monotonic() - self.arrived + left - age
        line = {"count": 4096, "shards": shards, "expires_in_ms": int(left * 1000), "until_ms": int(until * 1000)}
        self.wfile.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")

    def log_message(self, *_: object) -> None:
        pass


class ScriptedAgent(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Stream)
        self.streams: SimpleQueue[Stream] = SimpleQueue()
        self.requests: list[list[tuple[int, int]]] = []

    def next_stream(self) -> Stream:
        return self.streams.get(timeout=30)

    def confirmed(self) -> list[tuple[int, int]]:
        """Each is a shard and a token."""
        return sorted(pair for request in self.requests for pair in request)

    def await_confirmed(self, *pairs: tuple[int, int]) -> None:
        eventually("the confirmations", lambda: len(self.confirmed()) >= len(pairs), patience=30)
        time.sleep(MOMENT)
        assert self.confirmed() == sorted(pairs)
        self.requests.clear()


def begin(lane: Lane) -> tuple[ScriptedAgent, Journal, Driver]:
    agent, journal = lane.cleanup.enter_context(ScriptedAgent()), lane.journal()
    threading.Thread(target=agent.serve_forever, args=[0.02], daemon=True).start()
    lane.cleanup.callback(agent.shutdown)
    return agent, journal, journal.join(lane.client(TENURE_URL=f"http://127.0.0.1:{agent.server_port}"), 4096)


@in_every_language
def test_a_shard_is_confirmed_or_started_again_only_once_its_function_has_ended(lane: Lane) -> None:
    agent, journal, client = begin(lane)
    stream = agent.next_stream()
    stream.send({0: 10, 1: 10, 2: 10, 3: 11})
    journal.await_work(client, {0: 10, 1: 10, 2: 10, 3: 11})
    with journal.telling("slow", 0):
        for token in (12, 13):
            stream.send({0: token, 2: 10})
        agent.await_confirmed((1, 10), (3, 11))
        assert journal.at_work(client) == {0: 10, 2: 10}
    agent.await_confirmed((0, 10), (0, 12))
    journal.await_work(client, {0: 13, 2: 10})

    with journal.telling("slow", 2):
        client.tell("stop")
        journal.await_work(client, {2: 10})
        stream.send({2: 10, 5: 14})
        agent.await_confirmed((0, 13))
        assert not stream.is_closed and not client.unread
    client.expect("stopped")
    eventually("the stream to close", lambda: stream.is_closed)
    assert not journal.tokens("started", 5)
    journal.assert_no_overlap()


@in_every_language
def test_a_broken_stream_cancels_everything_and_a_slow_function_holds_up_only_its_own_shard(lane: Lane) -> None:
    agent, journal, client = begin(lane)
    stream = agent.next_stream()
    stream.send({0: 10, 1: 10})
    journal.await_work(client, {0: 10, 1: 10})
    with journal.telling("slow", 0):
        stream.wfile.write(b'{"count":4096,"shards":[{"shard":0,"token":10}')
        stream.connection.shutdown(socket.SHUT_RDWR)
        journal.await_work(client, {0: 10})
        agent.next_stream().send({0: 11, 1: 11})
        journal.await_work(client, {0: 10, 1: 11})
    journal.await_work(client, {0: 11, 1: 11})
    journal.assert_no_overlap()


@in_every_language
def test_only_a_line_with_time_left_starts_work(lane: Lane) -> None:
    agent, journal, client = begin(lane)
    # As when the agent read the request late, so that all of this stream's deadlines would be too near.
    agent.next_stream().send({0: 9}, age=300)
    stream = agent.next_stream()
    stream.send({0: 10})
    journal.await_work(client, {0: 10})
    # Of the 600 s, the last tenth is for the work to stop in.
    stream.send({0: 10}, age=540 - MOMENT)
    journal.await_work(client, {})
    stream.send({0: 10, 1: 10}, age=540)
    agent.await_confirmed()
    assert [entry.event for entry in journal.entries()] == ["started", "cancelled", "ended"]
    stream.send({0: 10})
    journal.await_work(client, {0: 10})


@in_every_language
def test_many_shards_are_confirmed_in_few_requests_of_a_size_that_the_agent_takes(lane: Lane) -> None:
    agent, journal, client = begin(lane)
    stream, tokens = agent.next_stream(), dict.fromkeys(range(600), 10)
    stream.send(tokens)
    journal.await_work(client, tokens)
    stream.send({})
    eventually("the confirmations", lambda: agent.confirmed() == list(tokens.items()), patience=30)
    assert 1 < max(map(len, agent.requests)) <= 500
