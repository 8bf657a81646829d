//! Claims and long locks outlive the pod that won them.

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, until};

const REQUESTS: [&str; 3] = ["POST /once/job?key=k", "POST /once/job?every=24h", "POST /locks/db?ttl=1h"];

fn win_all(agent: &Agent) -> [u64; 3] {
    REQUESTS.map(|line| agent.ask(line).token())
}

#[track_caller]
fn all_are_refused(agent: &Agent) {
    for line in REQUESTS {
        let answer = agent.ask(&format!("{line}&timeout=1m"));
        assert_eq!((answer.status, answer.json["holder"].as_str()), (409, Some("pod-0")), "{line}");
    }
}

/// Waits for more than the two leases that a copy may take, by the renewals of a lock.
pub fn await_copies(agent: &Agent) {
    agent.hold("timer").0.next_where(|line| line["until_ms"].as_u64() > Some(6_500));
}

fn outlive_a_rollout(signal: Signal) {
    let mut redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let [.., lock] = win_all(&group[0]);
    for old in 0..3 {
        group.add(Agent::start(&format!("new-{old}"), &redis.url()));
        group[old].process.signal(signal);
        group[old].process.exit();
    }
    await_copies(&group[3]);
    group[3].process.kill();
    redis.restart();
    all_are_refused(&group[4]);
    assert_eq!(group[5].ask(&format!("PUT /locks/db?token={lock}&timeout=1m")).token(), lock);
}

#[test]
fn grants_outlive_a_rollout_and_then_an_empty_restart() {
    outlive_a_rollout(Signal::TERM);
}

#[test]
fn grants_outlive_the_crash_of_every_pod_that_saw_them_made() {
    outlive_a_rollout(Signal::KILL);
}

#[test]
fn a_grant_is_copied_while_its_pod_lives() {
    let mut redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    await_copies(&group[1]);
    win_all(&group[0]);
    await_copies(&group[1]);
    group[0].process.kill();
    redis.restart();
    all_are_refused(&group[1]);
}

#[test]
fn what_was_given_back_is_not_written_back_from_a_stale_copy() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let [key, period, lock] = win_all(&group[0]);
    await_copies(&group[0]);
    group.relays[1].cut();
    for path in [format!("once/job?token={key}"), format!("once/job?token={period}"), format!("locks/db?token={lock}")]
    {
        assert_eq!(group[0].ask(&format!("DELETE /{path}")).status, 204);
    }
    redis.run("FLUSHALL");
    group.relays[1].heal();
    until("the hold-back", || group[1].status()["redis"]["hold_back"] == true);
    group.is_undisturbed();
    win_all(&group[1]);
}

#[test]
fn a_lock_that_was_shortened_and_ran_out_does_not_come_back_at_its_old_length() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let token = group[0].ask("POST /locks/db?ttl=1h").token();
    await_copies(&group[0]);
    group[0].ask(&format!("PUT /locks/db?token={token}&ttl=100ms")).token();
    await_copies(&group[0]);
    redis.run("FLUSHALL");
    group[1].ask("POST /locks/db?ttl=1h&timeout=1m").token();
}

#[test]
fn giving_back_one_of_an_older_agents_claims_keeps_another_with_the_same_owner() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let far = (jiff::Timestamp::now().as_second() + 3600) * 1_000_000;
    for (key, token) in [("kept", 41), ("given-back", 42)] {
        redis.run(&format!("HSET tenure:{{test}} c:job\tkey\t{key} f\t{token}\t{far}\t3600000000\t7\t7\t0\t0\told\t"));
        redis.run(&format!("HSET tenure:{{test}} #c:job\t{token} i\t0\t{far}\t3600000000\tc:job\tkey\t{key}"));
    }
    redis.run("HDEL tenure:{test} extra");
    await_copies(&group[0]);
    assert_eq!(group[0].ask("DELETE /once/job?token=42").status, 204);
    await_copies(&group[0]);
    redis.run("FLUSHALL");
    group[0].keeps(group.token);
    group.is_undisturbed();
    assert_eq!(["kept", "given-back"].map(|key| group[1].ask(&format!("POST /once/job?key={key}")).status), [409, 200]);
}

#[test]
fn a_claim_that_is_written_back_after_the_hold_back_still_counts() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[1].cut();
    group[1].await_reason("redis_unreachable");
    win_all(&group[0]);
    group.relays[0].cut();
    redis.run("FLUSHALL");
    group.relays[1].heal();
    group.replaces_its_leader();
    until("the hold-back to end", || group[1].status()["redis"]["hold_back"] == false);
    group.relays[0].heal();
    until("the lock to be given up", || group[0].metric("tenure_locks_held") == 0.0);
    assert_eq!(REQUESTS.map(|line| group[1].ask(line).status), [409, 409, 200]);
}
