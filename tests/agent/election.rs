//! Electing, handing over and counting, with a sound Redis.

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, until};

#[test]
fn after_a_kill_all_survivors_name_the_new_leader() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let mut streams: Vec<_> = group[1..].iter().map(|agent| agent.begin("GET /sse")).collect();
    for stream in &mut streams {
        assert_eq!(stream.receive().unwrap().headers["content-type"], "text/event-stream");
        assert_eq!(stream.next().unwrap()["name"], "pod-0");
    }
    group[0].process.kill();
    let name = group[group.replaces_its_leader().0].id.as_str();
    for (agent, stream) in group[1..].iter().zip(&mut streams) {
        until("the new name", || {
            agent.ask("GET /leader").json["name"] == name && agent.ask("GET /").json["name"] == name
        });
        stream.next_where(|event| event["name"] == name);
        until("the count", || agent.changes() == (0.0, 1.0));
    }
}

#[test]
fn a_release_wakes_followers_without_waiting_for_expiry() {
    let redis = Redis::start();
    let leader = Agent::start("a", &redis.url());
    let token = leader.await_term();
    // This follower would not look again for most of an hour, but for the expiry and the release.
    let follower = Agent::with("b", &["--redis", &redis.url(), "--lease", "1h"]);
    follower.await_reason("follower");
    leader.process.signal(Signal::TERM);
    let second = follower.ask("GET /leader?wait=60s").token();
    assert!(second > token);

    let third = Agent::with("c", &["--redis", &redis.url(), "--lease", "1h"]);
    third.await_reason("follower");
    follower.process.signal(Signal::TERM);
    assert!(third.ask("GET /leader?wait=60s").token() > second);
    assert_eq!(third.changes(), (2.0, 0.0));
}

#[test]
fn a_signalled_leader_releases_and_leaves_in_its_first_call() {
    let redis = Redis::start();
    for _ in 0..5 {
        let mut leader = Agent::start("a", &redis.url());
        leader.await_term();
        let mut commands = redis.monitor();
        leader.stop();
        let is_news = |call: &String| ["announce", "release", "leave"].iter().any(|word| call.contains(word));
        let first = commands.find(is_news).unwrap();
        assert!(first.contains(r#""release" "leader""#) && first.contains(r#""leave""#), "{first}");
    }
}

#[test]
fn pods_with_one_name_have_one_leader() {
    let redis = Redis::start();
    let mut group = Group::of(3, |index| Agent::start(["app-1", "app-1", "app-10"][index], &redis.url()));
    assert_eq!(group[1].ask("GET /").json["name"], "", "a twin must not read its own name");
    assert_eq!(group[2].ask("GET /").json["name"], "app-1");
    group.is_undisturbed();
    group[0].restart();
    group.next_term(group.token, &[]);
}

#[test]
fn an_agent_starts_without_redis_and_joins_when_it_appears() {
    let mut redis = Redis::start();
    redis.process.kill();
    let agent = Agent::start("a", &redis.url());
    assert_eq!(agent.ask("GET /leader").status, 503);
    agent.await_reason("redis_unreachable");
    for probe in ["GET /healthz", "GET /readyz", "GET /status"] {
        assert_eq!(agent.ask(probe).status, 200);
    }
    assert_eq!(agent.ask("POST /locks/x?ttl=1s").json["reason"], "redis_unreachable");
    assert_eq!(agent.log().lines().count(), 2, "an outage is logged once");
    redis.restart();
    agent.await_reason("hold_back");
    agent.await_term();
}

#[test]
fn resigning_hands_over_and_a_lone_agent_comes_back() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    assert_eq!(group[1].ask("POST /leader/resign").status, 409);
    assert_eq!(group[0].ask("POST /leader/resign").json["reason"], "resigned");
    let (leader, token) = group.replaces_its_leader();
    assert_eq!(leader, 1);
    group[0].process.kill();
    assert_eq!(group[1].ask("POST /leader/resign").status, 200);
    group.next_term(token, &[]);
    assert_eq!(group[1].changes(), (2.0, 0.0));
}

#[test]
fn counts_of_changes_survive_a_wipe_and_reach_new_agents() {
    let mut redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    group[0].process.kill();
    let (_, token) = group.replaces_its_leader();
    redis.restart();
    let newcomer = Agent::start("new", &redis.url());
    until("the count", || newcomer.changes() == (0.0, 1.0));
    group[1].keeps(token);
}

#[test]
fn groups_with_odd_names_do_not_meet() {
    let redis = Redis::start();
    let names = ["a", "a}", "{a}", "商店 \"x\"\\"];
    let agents = names.map(|name| Agent::with("pod", &["--redis", &redis.url(), "--name", name]));
    for agent in &agents {
        agent.await_term();
    }
    assert!(agents[3].ask("GET /metrics").text.contains(r#"tenure_leader{election="商店 \"x\"\\"} 1"#));
}

#[test]
fn a_transfer_during_a_hold_back_waits_for_its_end() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 4);
    for successor in [1, 2, 3] {
        redis.run("HDEL tenure:{test} group");
        until("the hold-back", || group[0].status()["redis"]["hold_back"] == true);
        assert_eq!(group[0].ask(&format!("POST /leader/transfer?to=pod-{successor}")).status, 200);
    }
    until("three changes and no more", || group[0].changes() == (3.0, 0.0));
}

#[test]
fn a_leader_does_not_step_down_into_a_hold_back_that_began_after_the_nomination() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 4);
    group.relays[1].cut();
    let mut transfer = group[2].begin("POST /leader/transfer?to=pod-1");
    until("the nomination", || redis.get::<String>("HGET tenure:{test} leader").ends_with("pod-1"));
    redis.run("HDEL tenure:{test} group");
    until("the hold-back", || group[0].status()["redis"]["hold_back"] == true);
    group.relays[1].heal();
    let expected = if transfer.receive().unwrap().status == 200 { 1 } else { 0 };
    group[expected].await_term();
    until("no other change", || group[expected].changes() == (expected as f64, 0.0));
}

#[test]
fn a_newer_format_is_left_alone() {
    let redis = Redis::start();
    redis.run("HSET tenure:{test} format 2");
    let agent = Agent::start("a", &redis.url());
    until("the cause", || agent.log().contains("stored in format 2"));
    assert_eq!(redis.get::<u64>("HLEN tenure:{test}"), 1);
}

#[test]
fn a_hash_in_format_1_opens_whole() {
    let redis = Redis::start();
    let far = (jiff::Timestamp::now().as_second() + 3600) * 1_000_000;
    let record = format!("f\t41\t{far}\t3600000000\t7\t7\t0\t0\told-pod\t");
    let terms = r#"{"planned":4,"unplanned":2,"terms":[{"leader":"old-pod","token":40,"began":"2027-01-01T00:00:00Z","ended":"shutdown"}]}"#;
    let note = format!("n\t00000000000000000081\t{far}\t3024000000000\t{terms}");
    let group = "9 0 1 7000000000000000 2000000 1 0 0 0 0 old:server";
    let fields = ["format", "1", "group", group, "l:db", &record, "c:mail\tkey\t7", &record, "n:leader", &note];
    redis.try_run::<u64>(&[&["HSET", "tenure:{test}"], &fields[..]].concat()).unwrap();
    let agent = Agent::start("a", &redis.url());
    assert_eq!(agent.await_term(), 7_000_000_000_000_001);
    assert_eq!(agent.changes(), (5.0, 2.0));
    assert_eq!(agent.ask("GET /locks/db").json["token"], 41);
    assert_eq!(agent.ask("POST /once/mail?key=7").json["holder"], "old-pod");
}
