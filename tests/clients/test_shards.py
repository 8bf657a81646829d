"""A function runs for each shard that its process owns, and has ended before the next owner's starts."""

import time

from clients.driver import Driver
from clients.journal import Journal
from clients.lane import LEASE, Lane, in_every_language
from support import eventually, frozen
from support.agent import TENURE, Agent

# From gzip's trailer: printf %s KEY | gzip | tail -c 8 | od -An -N4 -tu4
CRCS = {
    "": 0,
    "123456789": 3421780262,
    "tenant-42": 1247496908,
    "Tenant-42 ": 883497284,
    "Zoë": 1739342378,
    "夜勤": 597653730,
    "🌙 a/b": 1848273412,
}


def two_pods(lane: Lane) -> tuple[Journal, Driver, Driver]:
    """Six shards, at work on the leader and the follower."""
    journal = lane.journal()
    first, second = (journal.join(lane.client(agent), 6) for agent in (lane.leader, lane.follower))
    journal.await_split(6, first, second)
    return journal, first, second


@in_every_language
def test_a_key_has_the_same_shard_in_every_client(lane: Lane) -> None:
    client = lane.client()
    for key, crc in CRCS.items():
        for count in (1, 7, 16, 4095):
            client.tell("shard_of", key, count=count)
            assert client.expect("shard") == [str(crc % count)], key


@in_every_language
def test_a_wrong_count_is_a_mistake(lane: Lane) -> None:
    assert "4096" in lane.journal().join(lane.client(), 4097).expect("invalid")[0].replace(",", "")


@in_every_language
def test_a_join_moves_only_its_share_and_a_stop_keeps_the_shards_until_the_work_has_ended(lane: Lane) -> None:
    journal = lane.journal()
    first, second = journal.join(lane.client(lane.leader), 7), lane.client()
    journal.await_split(7, first)
    before = journal.at_work(first)
    with journal.telling("slow", *range(7)):
        journal.join(second, 7)
        eventually("a cancellation", lambda: journal.entries()[-1].event == "cancelled")
        time.sleep(LEASE / 10)
    journal.await_split(7, first, second)
    kept = journal.at_work(first)
    assert kept.items() <= before.items()
    assert not any(journal.tokens("cancelled", shard) for shard in kept)

    slow = min(kept)
    with journal.telling("slow", slow):
        first.tell("stop")
        journal.await_work(first, {slow: kept[slow]})
        time.sleep(LEASE * 1.25)
        assert not first.unread
    first.expect("stopped")
    journal.await_split(7, second)
    journal.assert_no_overlap()
    assert "shard" not in first.log.read_text()


@in_every_language
def test_the_processes_of_one_pod_share_its_shards_and_outlive_each_other(lane: Lane) -> None:
    journal = lane.journal()
    first, second = (journal.join(lane.client(), 4) for _ in range(2))
    journal.await_split(4, first, second)
    journal.assert_no_overlap()
    first.kill()
    journal.await_split(4, second)


@in_every_language
def test_a_function_that_fails_or_returns_is_called_again(lane: Lane) -> None:
    journal = lane.journal()
    with journal.telling("fail", 0), journal.telling("return", 1):
        client = journal.join(lane.client(), 3)
        eventually("second calls", lambda: all(len(journal.tokens("ended", shard)) >= 2 for shard in (0, 1)))
    journal.await_split(3, client)
    journal.assert_no_overlap()
    assert not any(entry.event == "cancelled" for entry in journal.entries())
    log = client.log.read_text()
    assert "failed on shard 0" in log and "out of paper" in log
    assert log.count("returned while it owns shard 1") == 1


@in_every_language
def test_the_shards_of_a_frozen_or_killed_agent_stop_move_and_come_back(lane: Lane) -> None:
    journal, first, second = two_pods(lane)
    with frozen(lane.follower.process):
        journal.await_split(6, first)
    journal.await_split(6, first, second)
    lane.follower.kill()
    journal.await_split(6, first)
    lane.follower.restart()
    journal.await_split(6, first, second)
    journal.assert_no_overlap()


@in_every_language
def test_the_work_stops_in_a_redis_outage_of_six_seconds_and_then_resumes(lane: Lane) -> None:
    journal, first, second = two_pods(lane)
    with frozen(lane.redis.process):
        time.sleep(6)
        assert not journal.at_work(first) | journal.at_work(second)
    journal.await_split(6, first, second)
    journal.assert_no_overlap()


@in_every_language
def test_a_new_count_is_refused_once_and_takes_over_when_the_old_work_has_ended(lane: Lane) -> None:
    journal = lane.journal()
    old = journal.join(lane.client(lane.leader), 2)
    journal.await_split(2, old)
    new = journal.join(lane.client(), 3)
    eventually("the refusal", lambda: "is waiting" in new.log.read_text())
    time.sleep(LEASE / 2)
    assert new.log.read_text().count("is waiting") == 1
    assert old.ask("stop") == "stopped"
    journal.await_split(3, new)
    pids = [entry.pid for entry in journal.entries()]
    assert old.process.pid not in pids[pids.index(new.process.pid) :]
    journal.assert_no_overlap()


@in_every_language
def test_one_process_can_own_the_most_shards_that_a_set_has(lane: Lane) -> None:
    # Starting so many in every language at once can take longer than the usual lease.
    port, journal = lane.lab.port(), lane.journal()
    agent = lane.lab.start(Agent, port, [TENURE, "dev", "--listen", port, "--lease", "1m"])
    lane.cleanup.callback(agent.kill)
    client = journal.join(lane.client(agent), 4096)
    journal.await_split(4096, client, pause=0.25)
    assert client.ask("stop") == "stopped"
    assert not journal.at_work(client)
    journal.assert_no_overlap()
