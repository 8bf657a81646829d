//! Shards, on real agents. The simulation checks how soon they move.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::agent::{Agent, Version, outcome};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::shards::{Ledger, Tokens, Worker, listed};
use crate::support::topology::{Cluster, Sentinels};
use crate::support::{Signal, allow_many_connections, eventually, until};

/// Fails the test when it is dropped, if a shard ever had two owners or a falling token.
#[derive(Default)]
struct Judge(Ledger);

impl Judge {
    fn worker(&self, agent: &Agent, count: u64) -> Worker {
        Worker::start(&self.0, agent.port.number, count, true).unwrap()
    }

    fn workers(&self, agents: &[Agent], count: u64) -> Vec<Worker> {
        agents.iter().map(|agent| self.worker(agent, count)).collect()
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.0.overlaps().is_empty(), "{:#?}", self.0.overlaps());
    }
}

/// Waits until the workers have that many shards each, and returns those.
#[track_caller]
fn await_shares(workers: &[Worker], sizes: &[usize]) -> Vec<Tokens> {
    eventually(&format!("shares of {sizes:?}"), || {
        let shares: Vec<_> = workers.iter().map(Worker::shards).collect();
        shares.iter().map(Tokens::len).eq(sizes.iter().copied()).then_some(shares)
    })
}

#[test]
fn pods_share_evenly_and_a_join_a_hang_up_or_an_exit_moves_one_share() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let mut group = Group::behind_relays(&redis, 4);
    group.relays.iter().for_each(|relay| relay.add_latency(5));
    assert_eq!(group[3].ask("GET /shards/tenants").json, json!({"count": null, "shards": []}));
    let mut workers = judge.workers(&group[..3], 24);
    let shares = await_shares(&workers, &[8, 8, 8]);

    // A pod that only looks joins nothing.
    let mut expected = vec![json!(null); 24];
    for (pod, share) in shares.iter().enumerate() {
        for (shard, token) in share {
            expected[*shard as usize] = json!({"shard": shard, "owner": format!("pod-{pod}"), "token": token});
        }
    }
    assert_eq!(group[3].ask("GET /shards/tenants").json, json!({"count": 24, "shards": expected}));

    let before = judge.0.grants();
    workers.push(judge.worker(&group[3], 24));
    await_shares(&workers, &[6, 6, 6, 6]);
    assert_eq!(judge.0.grants() - before, 6);
    group[0].stop();
    await_shares(&workers, &[0, 8, 8, 8]);
    workers.pop();
    await_shares(&workers, &[0, 12, 12]);
    assert_eq!(judge.0.grants() - before, 6 + 6 + 8);
}

#[test]
fn a_pods_share_is_split_among_its_streams() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let group = Group::behind_relays(&redis, 2);
    await_shares(&[0, 0, 0, 1].map(|pod| judge.worker(&group[pod], 12)), &[2, 2, 2, 6]);
}

#[test]
fn a_shard_that_is_not_confirmed_moves_only_after_its_deadline_even_at_an_exit() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let mut group = Group::behind_relays(&redis, 2);
    let mut workers = vec![Worker::start(&judge.0, group[0].port.number, 8, false).unwrap()];
    await_shares(&workers, &[8]);
    workers.push(judge.worker(&group[1], 8));
    await_shares(&workers, &[4, 4]);
    group[0].stop();
    await_shares(&workers, &[0, 8]);
}

#[test]
fn a_polled_shard_moves_only_after_the_last_expiry_and_a_poller_that_stops_leaves() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let poll = |pod: usize| {
        let (asked, answer) = (Instant::now(), group[pod].ask("POST /shards/tenants?count=2&wait=1m").json);
        (listed(&answer), asked + Duration::from_millis(answer["until_ms"].as_u64().unwrap()))
    };
    let (first, promised) = poll(0);
    assert_eq!(first.len(), 2);
    let (moved, _) = poll(1);
    assert!(Instant::now() > promised && moved.values().min() > first.values().max());
    until("the first pod to leave", || poll(1).0.len() == 2);
    assert_eq!(group[0].status()["shards"][0]["callers"], 0);
}

#[test]
fn a_stream_that_stalls_loses_its_shards_until_it_is_read_again() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let group = Group::behind_relays(&redis, 2);
    let mut stalled = group[0].client();
    stalled.ask("POST /shards/tenants?count=4096&hold=true").unwrap();
    until("it to own them", || group[0].status()["shards"][0]["owned"] == 4_096);
    until("it to leave", || group[0].status()["shards"][0]["callers"] == 0);
    let workers = [judge.worker(&group[1], 4_096)];
    await_shares(&workers, &[4_096]);
    stalled.next_where(|line| listed(line).len() == 2_048);
}

#[test]
fn one_count_is_in_force_and_the_others_are_told_which() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let group = Group::behind_relays(&redis, 3);
    let mut workers = vec![Worker::start(&judge.0, group[0].port.number, 6, false).unwrap()];
    await_shares(&workers, &[6]);
    workers.push(judge.worker(&group[1], 10));
    until("the refusal", || workers[1].last_line()["count"] == 6);
    assert!(workers[1].last_line()["error"].as_str().unwrap().contains("has 6 shards"));
    let refusal =
        eventually("a 409", || Some(group[1].ask("POST /shards/tenants?count=10")).filter(|r| r.status == 409));
    assert_eq!(refusal.json["count"], 6);
    assert_eq!(group[1].metric("tenure_shard_count_refused tenants"), 1.0);

    workers.push(judge.worker(&group[2], 10));
    until("the new count", || workers[0].last_line()["count"] == 10);
    await_shares(&workers, &[0, 5, 5]);
}

#[test]
fn a_pod_on_standby_owns_none_and_says_why() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let group = Group::behind_relays(&redis, 2);
    let workers = judge.workers(&group, 6);
    await_shares(&workers, &[3, 3]);
    group[0].ask("POST /standby");
    await_shares(&workers, &[0, 6]);
    assert_eq!(workers[0].last_line()["reason"], "standby");
    group[0].ask("DELETE /standby");
    await_shares(&workers, &[3, 3]);
}

#[test]
fn a_frozen_or_killed_pod_loses_its_shards_and_the_last_one_leaves_no_owner_on_show() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let mut group = Group::behind_relays(&redis, 3);
    let workers = judge.workers(&group[..2], 6);
    for (frozen, shares) in [(0, [0, 6]), (1, [6, 0])] {
        await_shares(&workers, &[3, 3]);
        group[frozen].process.signal(Signal::STOP);
        await_shares(&workers, &shares);
        group[frozen].process.signal(Signal::CONT);
    }
    await_shares(&workers, &[3, 3]);
    group[..2].iter_mut().for_each(|agent| agent.process.kill());
    let unowned: Vec<_> = (0..6).map(|shard| json!({"shard": shard, "owner": null, "token": null})).collect();
    until("no owners", || group[2].ask("GET /shards/tenants").json == json!({"count": 6, "shards": unowned}));
}

#[test]
fn shards_stay_through_an_empty_restart_and_come_back_after_a_long_outage() {
    let (mut redis, judge) = (Redis::start(), Judge::default());
    let group = Group::behind_relays(&redis, 2);
    let workers = judge.workers(&group, 6);
    let shares = await_shares(&workers, &[3, 3]);
    redis.restart();
    group.is_undisturbed();
    assert_eq!(await_shares(&workers, &[3, 3]), shares);

    redis.process.signal(Signal::STOP);
    until("the pods to say why", || workers.iter().all(|worker| worker.last_line()["reason"] == "redis_unreachable"));
    redis.process.signal(Signal::CONT);
    await_shares(&workers, &[3, 3]);

    group.relays[0].cut();
    redis.restart();
    await_shares(&workers, &[0, 6]);
}

/// With its pods frozen in turn, so that the coordinator changes too.
fn keeps_one_owner(flags: &[&str], fault: impl FnOnce()) {
    let (group, judge) = (Group::with(2, flags), Judge::default());
    let workers = judge.workers(&group, 6);
    await_shares(&workers, &[3, 3]);
    group[0].process.signal(Signal::STOP);
    fault();
    await_shares(&workers, &[0, 6]);
    group[0].process.signal(Signal::CONT);
    await_shares(&workers, &[3, 3]);
    group[1].process.signal(Signal::STOP);
    await_shares(&workers, &[6, 0]);
}

#[test]
fn on_sentinel_through_a_failover() {
    let sentinels = Sentinels::start("");
    keeps_one_owner(&["--redis", &sentinels.url()], || sentinels.fail_over());
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start();
    keeps_one_owner(&["--redis", &cluster.url()], || ());
}

#[test]
fn on_a_quorum_with_a_round_trip_through_the_loss_of_a_server() {
    let mut servers = [(); 3].map(|()| Redis::start());
    let relays = servers.each_ref().map(|server| Relay::to(&server.port));
    relays.iter().for_each(|relay| relay.add_latency(10));
    let urls = relays.each_ref().map(Relay::url);
    keeps_one_owner(&urls.each_ref().map(|url| ["--redis", url]).concat(), || servers[0].restart());
}

#[test]
fn without_pub_sub() {
    let redis = Redis::start();
    redis.run("ACL SETUSER default resetchannels");
    keeps_one_owner(&["--redis", &redis.url()], || ());
}

#[test]
fn beside_a_leader_of_the_last_release() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let versions = [Version::Released, Version::Current, Version::Current];
    let group =
        Group::of(3, |pod| Agent::launch(&format!("pod-{pod}"), versions[pod].agent(&["--redis", &redis.url()])));
    let workers = judge.workers(&group[1..], 6);
    let shares = await_shares(&workers, &[3, 3]);
    group[0].keeps(group.token);
    assert_eq!(await_shares(&workers, &[3, 3]), shares);
}

#[test]
fn the_status_and_the_metrics_show_a_set_even_once_nobody_asks() {
    let (redis, judge) = (Redis::start(), Judge::default());
    let (agent, mut other) = (Agent::start("pod", &redis.url()), Agent::start("other", &redis.url()));
    let workers = [judge.worker(&agent, 5)];
    await_shares(&workers, &[5]);
    let expected = json!([{
        "name": "tenants", "count": 5, "owned": 5, "unowned": 0, "callers": 1, "refused": false, "taken": 5,
    }]);
    assert_eq!(agent.status()["shards"], expected);
    assert!(outcome(&mut agent.cli(&["status"])).1.contains("Shards    5 owned here\n  tenants: 5 of 5\n"));
    drop(workers);
    until("the shards to be free", || agent.metric("tenure_shards_owned tenants") == 0.0);
    assert_eq!([agent.metric("tenure_shard_count tenants"), agent.metric("tenure_shards_taken_total")], [5.0, 5.0]);

    let unowned = || agent.metric("tenure_shards_unowned tenants");
    until("the shards to be missed", || unowned() == 5.0);
    let _worker = judge.worker(&other, 5);
    until("the other pod's shards to count", || unowned() == 0.0);
    other.process.kill();
    until("its plan to be out of date", || unowned() == 5.0);
}

#[test]
fn a_bad_request_names_its_cause_and_joins_nothing() {
    let redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    for (line, cause) in [
        ("POST /shards/x", "count is required"),
        ("POST /shards/x?count=0", "from 1 to 4096"),
        ("POST /shards/x?count=4097", "from 1 to 4096"),
        ("POST /shards/x?count=1.5", "whole number"),
        ("POST /shards/x?count=2&hold=true&wait=1s", "unknown parameter"),
        ("POST /shards/?count=2", "must not be empty"),
        ("DELETE /shards/x?shards=1", "token is required"),
        ("DELETE /shards/x?token=1", "shards is required"),
        ("DELETE /shards/x?token=1&shards=1;2", "with commas"),
    ] {
        let response = agent.ask(line);
        assert!(response.status == 400 && response.text.contains(cause), "{line}: {response:?}");
    }
    assert_eq!(agent.status()["shards"], json!([]));
}

#[test]
fn alone_64_sets_of_4096_shards_are_shared_and_one_more_is_refused() {
    let redis = Redis::start();
    let group = Group::with(2, &["--redis", &redis.url(), "--lease", "4s"]);
    let polls = |agent: &Agent| {
        let mut client = agent.client();
        (0..64).for_each(|set| assert_eq!(client.ask(&format!("POST /shards/{set}?count=4096")).unwrap().status, 200));
        agent.status()["shards"].as_array().unwrap().iter().filter(|set| set["owned"] == 2_048).count()
    };
    until("every set to be even", || [polls(&group[0]), polls(&group[1])] == [64, 64]);
    polls(&group[0]);
    let refusal = group[0].ask("POST /shards/another?count=1");
    assert!(refusal.status == 507 && refusal.text.contains("64 sets"), "{refusal:?}");
    until("a set that nobody asks for to make room", || group[0].ask("POST /shards/another?count=1").status == 200);
}

#[test]
fn alone_a_pod_takes_1024_callers_and_refuses_one_more() {
    allow_many_connections();
    let redis = Redis::start();
    let agent = Agent::with("a", &["--redis", &redis.url(), "--lease", "4s"]);
    let mut streams: Vec<_> = (0..1_024).map(|_| agent.begin("POST /shards/tenants?count=1024&hold=true")).collect();
    streams.iter_mut().for_each(|stream| assert_eq!(stream.receive().unwrap().status, 200));
    let refusal = agent.ask("POST /shards/tenants?count=1024&hold=true");
    assert!(refusal.status == 507 && refusal.text.contains("1024 callers"), "{refusal:?}");
    until("them to own every shard", || agent.status()["shards"][0]["owned"] == 1_024);
    streams.pop();
    until("room for another", || agent.ask("POST /shards/tenants?count=1024").status == 200);
}

#[test]
fn a_pod_is_refused_while_256_others_have_a_seat() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let token = agent.await_term();
    let seats: Vec<_> = (0..256).map(|number| format!("s:{number}")).collect();
    let hour = 3_600_000_000;
    let held = format!("r\t{token}\t{}\t{hour}\t1\t1\t0\t0\tother\t", token + hour);
    seats.iter().for_each(|seat| redis.run(&format!("HSET tenure:{{test}} {seat} {held}")));
    let poll = || agent.ask("POST /shards/tenants?count=2");
    let refusal = eventually("the refusal", || Some(poll()).filter(|answer| answer.status == 507));
    assert!(refusal.text.contains("no more pods"), "{refusal:?}");

    redis.run(&format!("HDEL tenure:{{test}} {}", seats.join(" ")));
    until("its shards", || Some(poll()).is_some_and(|answer| answer.status == 200 && listed(&answer.json).len() == 2));
}
