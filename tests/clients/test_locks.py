"""A lock lasts for as long as the work, and the work learns of its loss before another can have it."""

import time
from urllib.parse import quote

from clients.lane import LEASE, Lane, in_every_language
from support import eventually, frozen


@in_every_language
def test_a_lock_is_refused_waited_for_and_freed_however_the_work_ends(lane: Lane) -> None:
    first, second = lane.holder(), lane.client(lane.leader)
    second.tell("lock", lane.name, wait=100)
    assert second.expect("taken") == [lane.follower.name]
    second.tell("lock", lane.name, wait=3_600_000)
    assert first.ask("check") == "held"
    assert first.ask("finish") == "released"
    assert second.expect("started") == [str(lane.leader.ask(f"GET /locks/{lane.name}")[1]["token"])]
    assert second.ask("fail") == "failed"
    assert lane.rival_takes_lock(wait=30)


@in_every_language
def test_a_limit_admits_that_many_and_another_limit_is_a_mistake(lane: Lane) -> None:
    first, second, third = lane.holder(limit=2), lane.holder(limit=2), lane.client(lane.leader)
    assert third.ask("lock", lane.name, limit=2) == "taken"
    third.tell("lock", lane.name, limit=3, wait=3_600_000)
    assert "limit" in (message := third.expect("invalid")[0]) and "2" in message
    third.tell("lock", lane.name, limit=2, wait=3_600_000)
    assert first.ask("finish") == "released"
    third.expect("started")
    assert second.ask("finish") == "released"


@in_every_language
def test_a_lock_can_be_taken_again_as_soon_as_it_is_released(lane: Lane) -> None:
    assert lane.client().ask("cycle", lane.name, count=100) == "cycled"


@in_every_language
def test_a_name_stays_text(lane: Lane) -> None:
    client = lane.client()
    for name in ["a/../b c+d%2F?e=f&g#h", "..", '夜 "ü" \\ 🌙']:
        client.tell("lock", name)
        token = int(client.expect("started")[0])
        assert lane.leader.ask(f"GET /locks/{quote(name, safe='')}")[1]["token"] == token
        assert client.ask("finish") == "released"


@in_every_language
def test_a_lock_outlasts_the_garbage_collector_and_its_first_lease_but_not_its_process(lane: Lane) -> None:
    client = lane.client()
    assert client.ask("drop", lane.name) == "started"
    for _ in range(3):
        assert client.ask("gc") == "collected"
        assert not lane.rival_takes_lock(wait=LEASE / 2)
    assert client.ask("check") == "held"
    client.kill()
    assert lane.rival_takes_lock(wait=30)


@in_every_language
def test_the_work_learns_that_its_agent_was_killed(lane: Lane) -> None:
    client = lane.holder()
    lane.follower.kill()
    client.expect("cancelled")
    assert client.ask("check") == "lost"
    assert client.ask("finish") == "lost"


@in_every_language
def test_the_work_learns_that_its_agent_froze_before_a_rival_has_the_lock(lane: Lane) -> None:
    client = lane.holder()
    with frozen(lane.follower.process):
        assert lane.rival_takes_lock(wait=30)
        client.tell("check")
        assert sorted(client.hear() + client.hear()) == ["cancelled", "lost"]
        assert client.ask("finish") == "lost"


@in_every_language
def test_renewals_that_are_read_late_give_no_time(lane: Lane) -> None:
    client = lane.holder()
    with frozen(client.process):
        assert not lane.rival_takes_lock(wait=LEASE / 2)
        lane.cleanup.enter_context(frozen(lane.follower.process))
        assert lane.rival_takes_lock(wait=30)
    # Time to read them, and far less than they would seem to give.
    time.sleep(LEASE / 10)
    client.tell("check")
    assert sorted(client.hear() + client.hear()) == ["cancelled", "lost"]


@in_every_language
def test_a_paused_process_keeps_a_lock_that_its_agent_went_on_renewing(lane: Lane) -> None:
    client = lane.holder()
    with frozen(client.process):
        assert not lane.rival_takes_lock(wait=LEASE * 1.25)
    assert not lane.rival_takes_lock(wait=LEASE / 10)
    assert client.ask("finish") == "released"


@in_every_language
def test_a_request_that_the_agent_read_late_still_gives_a_lock_that_lasts(lane: Lane) -> None:
    client = lane.client()
    with frozen(lane.follower.process):
        client.tell("lock", lane.name)
        time.sleep(LEASE)
    client.expect("started")
    assert not lane.rival_takes_lock(wait=LEASE / 2)
    assert client.ask("finish") == "released"


@in_every_language
def test_a_lock_that_an_operator_releases_is_lost_before_it_is_free(lane: Lane) -> None:
    client = lane.holder()
    token = lane.follower.ask(f"GET /locks/{lane.name}")[1]["token"]
    assert lane.follower.ask(f"DELETE /locks/{lane.name}?token={token}")[0] == 204
    assert not lane.rival_takes_lock(wait=0)
    assert lane.rival_takes_lock(wait=30)
    client.tell("check")
    assert sorted(client.hear() + client.hear()) == ["cancelled", "lost"]


@in_every_language
def test_a_wait_goes_on_through_a_restart_of_the_agent(lane: Lane) -> None:
    token = lane.leader.ask(f"POST /locks/{lane.name}?ttl=1h")[1]["token"]
    client = lane.client()
    client.tell("lock", lane.name, wait=3_600_000)
    assert client.ask("leader") == "no"
    lane.follower.restart()
    eventually("the agent to be back", lane.follower.follows)
    assert lane.leader.ask(f"DELETE /locks/{lane.name}?token={token}")[0] == 204
    client.expect("started")
