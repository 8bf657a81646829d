//! Each fault that the promise names. A connected leader keeps its term; one that is cut off stops
//! before the next begins.

use crate::copies::await_copies;
use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::{Signal, eventually, until};

/// What a fault has at hand. Servers that it starts go in `spare`.
struct Scene {
    redis: Redis,
    spare: Vec<Redis>,
    group: Group,
}

impl Scene {
    fn point_at_spare(&self) {
        self.group.relays.iter().for_each(|relay| relay.point_at(&self.spare[0].port));
    }
}

/// The group has been here before, so that a snapshot or a replica holds a mark but no lease.
fn leave_a_mark(redis: &Redis) {
    let mut earlier = Agent::start("earlier", &redis.url());
    earlier.await_term();
    earlier.process.signal(Signal::TERM);
    earlier.process.exit();
}

/// `prepare` runs before any agent holds anything.
fn survive(cut_off: bool, mut redis: Redis, prepare: fn(&mut Redis) -> Vec<Redis>, fault: fn(&mut Scene)) {
    leave_a_mark(&redis);
    let spare = prepare(&mut redis);
    let mut scene = Scene { group: Group::behind_relays(&redis, 3), redis, spare };
    let (mut held, lock_token) = scene.group[0].hold("held");
    let fixed_token = scene.group[0].ask("POST /locks/fixed?ttl=10m").token();
    scene.group[0].ask("POST /once/job?key=k").token();
    if cut_off {
        scene.group.relays[0].cut();
    }
    fault(&mut scene);
    let group = &scene.group;
    if cut_off {
        assert!(group[1].hold("held").1 > lock_token);
        assert_eq!(
            group[0].status()["locks"]["oldest"].as_array().unwrap().iter().find(|lock| lock["name"] == "held"),
            None
        );
        assert_eq!(held.next_where(|line| line["lost"] == true)["reason"], "expired");
        let (leader, token) = group.replaces_its_leader();
        group.relays[0].heal();
        group[0].await_reason("follower");
        group[leader].keeps(token);
    } else {
        group[0].keeps(group.token);
        group.is_undisturbed();
        assert_eq!(group[1].ask("GET /locks/held").json["token"], lock_token);
        assert_eq!(group[1].ask("GET /locks/fixed").json["token"], fixed_token);
        assert_eq!(group[1].ask("POST /once/job?key=k").status, 409);
        assert!(group[1].ask("POST /locks/new?ttl=1s").token() > fixed_token);
    }
}

macro_rules! fault {
    ($name:ident, $redis:expr, $prepare:expr, $fault:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn a_connected_leader_keeps_its_term() {
                survive(false, $redis, $prepare, $fault);
            }

            #[test]
            fn a_cut_off_leader_stops_first() {
                survive(true, $redis, $prepare, $fault);
            }
        }
    };
}

fn nothing(_: &mut Redis) -> Vec<Redis> {
    Vec::new()
}

fn snapshot(redis: &mut Redis) -> Vec<Redis> {
    redis.run("SAVE");
    Vec::new()
}

fn backup(redis: &mut Redis) -> Vec<Redis> {
    redis.run("COPY tenure:{test} backup");
    Vec::new()
}

/// A replica that has the mark, and then hears no more.
fn lagging_replica(redis: &mut Redis) -> Vec<Redis> {
    let relay = Relay::to(&redis.port);
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", relay.port.number));
    until("the replica to sync", || replica.info("master_link_status") == "up");
    relay.cut();
    vec![replica]
}

fn evict(scene: &mut Scene) {
    let redis = &scene.redis;
    redis.run("CONFIG SET maxmemory-policy allkeys-random");
    redis.run("CONFIG SET maxmemory 1");
    until("an eviction", || redis.info("evicted_keys") != "0");
    redis.run("CONFIG SET maxmemory 0");
}

fault!(restart_empty, Redis::start(), nothing, |scene| scene.redis.restart());
fault!(restart_from_an_old_snapshot, Redis::start(), snapshot, |scene| scene.redis.restart());
fault!(restore_into_the_running_server, Redis::start(), backup, |scene| {
    scene.redis.run("COPY backup tenure:{test} REPLACE");
});
fault!(flush, Redis::start(), nothing, |scene| scene.redis.run("FLUSHALL"));
fault!(eviction, Redis::start(), nothing, evict);
fault!(replacement_while_the_old_server_runs, Redis::start(), |_| vec![Redis::start()], |scene| scene.point_at_spare());
fault!(promotion_of_a_lagging_replica, Redis::start(), lagging_replica, |scene| {
    scene.spare[0].run("REPLICAOF NO ONE");
    scene.point_at_spare();
});
fault!(clock_forward, Redis::with_movable_clock(), nothing, |scene| scene.redis.set_clock(200_000));
fault!(clock_back, Redis::with_movable_clock(), nothing, |scene| scene.redis.set_clock(-200_000));
fault!(clock_back_and_flush, Redis::with_movable_clock(), nothing, |scene| {
    scene.redis.set_clock(-200_000);
    scene.redis.run("FLUSHALL");
});
fault!(script_flush, Redis::start(), nothing, |scene| scene.redis.run("SCRIPT FLUSH"));
fault!(reconnect, Redis::start(), nothing, |scene| {
    scene.redis.run("CLIENT KILL TYPE normal");
    scene.redis.run("CLIENT KILL TYPE pubsub");
});
fault!(full_redis, Redis::start(), nothing, |scene| scene.redis.run("CONFIG SET maxmemory 1"));
fault!(first_replica_then_frozen, Redis::start(), nothing, |scene| {
    scene.spare.push(scene.redis.replica());
    scene.spare[0].process.signal(Signal::STOP);
});

#[test]
fn with_either_direction_silent_the_answer_turns_to_no() {
    for (requests, replies) in [(true, false), (false, true)] {
        let redis = Redis::start();
        let group = Group::behind_relays(&redis, 2);
        group.relays[0].stall(requests, replies);
        group.replaces_its_leader();
    }
}

#[test]
fn a_frozen_leader_says_no_with_its_first_answer() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let mut client = group[0].client();
    assert_eq!(client.ask("GET /leader").unwrap().status, 200);
    group[0].process.signal(Signal::STOP);
    let (_, token) = group.next_term(group.token, &[0]);
    client.send("GET /leader", "", "").unwrap();
    group[0].process.signal(Signal::CONT);
    assert_eq!(client.receive().unwrap().status, 503);
    // Its late release must not touch the successor's lease.
    group[1].keeps(token);
}

#[test]
fn one_lost_reply_keeps_the_term() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[0].lose_reply_to("renew");
    group.relays[0].await_loss();
    group.is_undisturbed();
    assert!(group[0].metric("tenure_renewal_failures_total") >= 1.0);
}

#[test]
fn an_agent_stands_again_after_any_outage() {
    let mut redis = Redis::start();
    let group = Group::behind_relays(&redis, 1);
    redis.process.signal(Signal::STOP);
    group[0].await_reason("redis_unreachable");
    until("the lease to lapse", || group[0].term().is_none());
    redis.process.signal(Signal::CONT);
    let (_, token) = group.next_term(group.token, &[]);
    redis.process.kill();
    group[0].await_reason("redis_unreachable");
    redis.restart();
    group.next_term(token, &[]);
    assert_eq!(group[0].changes(), (0.0, 2.0));
}

#[test]
fn a_leader_left_on_the_old_primary_stops() {
    let (redis, new) = (Redis::start(), Redis::start());
    let group = Group::behind_relays(&redis, 2);
    // Its open connection still works, but new ones go nowhere.
    group.relays[0].point_at(&crate::support::Port::reserve());
    group.relays[1].point_at(&new.port);
    group.replaces_its_leader();
}

#[test]
fn a_demoted_primary_is_left_for_the_new_one() {
    let (redis, new) = (Redis::start(), Redis::start());
    let group = Group::behind_relays(&redis, 1);
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", new.port.number));
    until("the cause", || group[0].log().contains("read-only replica"));
    group.relays[0].point_at(&new.port);
    until("a lock from a primary with no replica", || group[0].ask("POST /locks/x?ttl=1m").status == 200);
    assert!(new.get::<bool>("HEXISTS tenure:{test} l:x"));
}

#[test]
fn a_server_resynced_under_an_open_connection_is_a_new_history() {
    let mut redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let stale = lagging_replica(&mut redis).remove(0);
    stale.run("REPLICAOF NO ONE");
    let epoch = |redis: &Redis| redis.get::<String>("HGET tenure:{test} group").split(' ').next().unwrap().to_owned();
    group.iter().for_each(|agent| agent.process.signal(Signal::STOP));
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", stale.port.number));
    until("the resync", || redis.info("master_link_status") == "up");
    redis.run("REPLICAOF NO ONE");
    let before = epoch(&redis);
    group[1].process.signal(Signal::CONT);
    until("a new epoch", || epoch(&redis) != before);
}

#[test]
fn an_address_that_swings_back_starts_a_hold_back() {
    let (blue, green) = (Redis::start(), Redis::start());
    let group = Group::behind_relays(&blue, 2);
    group.relays.iter().for_each(|relay| relay.point_at(&green.port));
    until("the move", || green.get::<bool>("HEXISTS tenure:{test} leader"));
    group.is_undisturbed();
    let token = group[0].ask("POST /locks/x?ttl=10m").token();
    group.relays.iter().for_each(|relay| relay.point_at(&blue.port));
    until("the lock to be written back", || blue.get::<bool>("HEXISTS tenure:{test} l:x"));
    assert_eq!(group[1].ask("GET /locks/x").json["token"], token);
}

#[test]
fn a_short_lease_waits_out_a_longer_one_after_a_loss() {
    let redis = Redis::start();
    let relay = Relay::to(&redis.port);
    let flags = [["--redis", &relay.url(), "--lease", "4s"], ["--redis", &redis.url(), "--lease", "1s"]];
    let group = Group::of(2, |index| Agent::with(&format!("pod-{index}"), &flags[index]));
    relay.cut();
    redis.run("FLUSHALL");
    group.replaces_its_leader();
}

/// Were the visitor's lease to count, these would wait for an hour.
fn outlive_a_visitor(redis: &Redis, signal: Signal) -> Group {
    let mut group = Group::behind_relays(redis, 2);
    let mut visitor = Agent::with("visitor", &["--redis", &redis.url(), "--lease", "1h"]);
    visitor.await_reason("follower");
    group.is_undisturbed();
    visitor.process.signal(signal);
    visitor.process.exit();
    await_copies(&group[1]);
    group[0].process.kill();
    group
}

#[test]
fn a_visitor_with_a_long_lease_does_not_delay_the_next_leader() {
    let redis = Redis::start();
    outlive_a_visitor(&redis, Signal::KILL).replaces_its_leader();
}

#[test]
fn a_visitor_that_has_left_does_not_lengthen_the_hold_back() {
    let redis = Redis::start();
    let group = outlive_a_visitor(&redis, Signal::TERM);
    redis.run("FLUSHALL");
    group.replaces_its_leader();
}

#[test]
fn a_new_agent_does_not_believe_an_old_snapshot() {
    let mut redis = Redis::start();
    leave_a_mark(&redis);
    snapshot(&mut redis);
    let mut group = Group::behind_relays(&redis, 1);
    group.relays[0].cut();
    redis.restart();
    group.add(Agent::start("new", &redis.url()));
    group.replaces_its_leader();
}

#[test]
fn a_new_agent_does_not_believe_a_stepped_clock() {
    let redis = Redis::with_movable_clock();
    let mut group = Group::behind_relays(&redis, 1);
    group.relays[0].cut();
    redis.set_clock(3600);
    group.add(Agent::start("new", &redis.url()));
    group.replaces_its_leader();
}

#[test]
fn a_dead_holders_lock_does_not_grow_when_the_clock_goes_back() {
    let redis = Redis::with_movable_clock();
    let mut group = Group::behind_relays(&redis, 2);
    let token = group[0].ask("POST /locks/x?ttl=3s").token();
    group[0].process.kill();
    redis.set_clock(-86_400);
    assert!(
        eventually("the lock", || Some(group[1].ask("POST /locks/x?ttl=1s&wait=1s")).filter(|got| got.status == 200))
            .token()
            > token
    );
}
