//! `/locks`.

mod listing;
mod long;
mod semaphores;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::{Signal, together, until};

/// Returns once the agent has read everything sent to it before.
fn settle(agent: &Agent) {
    agent.ask("GET /locks/unrelated");
}

#[test]
fn a_fixed_lock_is_taken_extended_and_released_through_any_agent() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let granted = group[1].ask_with("POST /locks/db", "Content-Type: application/x-www-form-urlencoded\r\n", "ttl=1m");
    let token = granted.token();
    assert_eq!(granted.json["token"], token);
    group[1].process.kill();
    let refused = group[0].ask("POST /locks/db?ttl=1m");
    assert_eq!((refused.status, refused.json["holder"].as_str()), (409, Some("pod-1")));
    assert_eq!(group[2].ask(&format!("PUT /locks/db?token={token}&ttl=1h")).token(), token);
    assert_eq!(group[2].ask(&format!("PUT /locks/db?token={token}")).token(), token);
    redis.run("FLUSHALL");
    assert!(
        group[0].ask("GET /locks/db").json["expires_in_ms"].as_u64() > Some(3_000_000),
        "the extender writes it back"
    );
    assert_eq!(group[0].ask(&format!("DELETE /locks/db?token={token}")).status, 204);
    assert!(group[2].ask("GET /locks/db").json["holder"].is_null());
}

#[test]
fn a_stale_release_or_renewal_changes_nothing() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let stale = group[0].ask("POST /locks/db?ttl=1s").token();
    let current = group[1].ask("POST /locks/db?ttl=1m&wait=60s").token();
    assert!(current > stale);
    for agent in group.iter() {
        assert_eq!(agent.ask(&format!("DELETE /locks/db?token={stale}")).status, 409);
        assert_eq!(agent.ask(&format!("PUT /locks/db?token={stale}&ttl=1s")).status, 409);
    }
    assert_eq!(group[0].ask("GET /locks/db").json["token"], current);
}

fn left(agent: &Agent, lock: &str) -> u64 {
    agent.ask(&format!("GET /locks/{lock}")).json["expires_in_ms"].as_u64().unwrap_or(0)
}

#[test]
fn a_lock_is_shortened_only_through_the_one_agent_that_keeps_it() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let token = group[0].ask("POST /locks/db?ttl=1h").token();
    let extend = |agent: usize, ttl| {
        group[agent].ask(&format!("PUT /locks/db?token={token}&ttl={ttl}")).json["expires_in_ms"].as_u64().unwrap()
    };
    assert!(extend(0, "30m") <= 1_800_000 && extend(0, "10m") <= 600_000 && left(&group[1], "db") <= 600_000);
    assert!(extend(1, "1m") > 400_000 && extend(0, "1m") > 400_000 && left(&group[1], "db") > 400_000);
}

#[test]
fn an_extension_that_arrives_late_does_not_shorten_the_lock() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    // The first copy is either given up on and repeated, or overtaken through another agent at once.
    for (lock, other) in [("repeated", 0), ("overtaken", 1)] {
        let token = group[0].ask(&format!("POST /locks/{lock}?ttl=1m")).token();
        group.relays[0].delay_request("extend");
        let mut first = group[0].begin(&format!("PUT /locks/{lock}?token={token}&ttl=30s"));
        group.relays[0].await_delay();
        if other == 0 {
            first.receive().unwrap().token();
        }
        group[other].ask(&format!("PUT /locks/{lock}?token={token}&ttl=1h")).token();
        group.relays[0].deliver_delayed();
        drop(first);
        group[0].keeps(group.token);
        assert!(left(&group[1], lock) > 3_000_000, "{lock}");
    }
}

#[test]
fn a_caller_that_hangs_up_on_its_extension_keeps_the_lock() {
    let redis = Redis::start();
    let relay = Relay::to(&redis.port);
    let agent = Agent::with("a", &["--redis", &relay.url(), "--lease", "5s"]);
    let token = agent.ask("POST /locks/db?ttl=1h").token();
    for _ in 0..40 {
        relay.delay_request("extend");
        let caller = agent.begin(&format!("PUT /locks/db?token={token}"));
        relay.await_delay();
        // The agent wakes to find both the reply and the hang-up.
        agent.process.signal(Signal::STOP);
        relay.deliver_delayed();
        redis.run("PING");
        drop(caller);
        agent.process.signal(Signal::CONT);
        assert_eq!(agent.ask("GET /locks/db").json["token"], token);
    }
}

#[test]
fn a_held_lock_lasts_through_five_leases_and_ends_with_its_caller() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let (mut held, token) = group[1].hold("job");
    while held.next().unwrap()["until_ms"].as_u64().unwrap() < 12_000 {
        assert_eq!(group[0].ask("POST /locks/job?hold=true").status, 409);
    }
    assert_eq!(group[0].ask(&format!("PUT /locks/job?token={token}&ttl=1m")).status, 400);
    drop(held);
    assert!(group[0].hold("job").1 > token);
}

#[test]
fn releasing_another_agents_held_lock_stops_it_and_frees_it_at_expiry() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let (mut held, token) = group[1].hold("job");
    assert_eq!(group[0].ask(&format!("DELETE /locks/job?token={token}")).status, 204);
    assert_eq!(group[0].ask("POST /locks/job?ttl=1s").status, 409);
    assert_eq!(held.next_where(|line| line["lost"] == true)["reason"], "released");
    assert_eq!(held.chunk(), None);

    let (mut held, token) = group[0].hold("job");
    assert_eq!(group[0].ask(&format!("DELETE /locks/job?token={token}")).status, 204);
    assert_eq!(held.next_where(|line| line["lost"] == true)["reason"], "released");
    group[1].ask("POST /locks/job?ttl=1s").token();
}

#[test]
fn waiters_go_in_order_of_arrival_and_one_that_left_gets_nothing() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let mut token = group[0].ask("POST /locks/x?ttl=1h").token();
    let wait = |_| (group[1].begin("POST /locks/x?ttl=1h&wait=1h"), settle(&group[1])).0;
    let mut waiters: Vec<_> = (0..6).map(wait).collect();
    waiters.remove(3);
    waiters.remove(0);
    settle(&group[1]);
    for waiter in &mut waiters {
        assert_eq!(group[0].ask(&format!("DELETE /locks/x?token={token}")).status, 204);
        token = waiter.receive().unwrap().token();
    }
    assert_eq!(group[0].ask("POST /locks/x?ttl=1s&wait=100ms").status, 409);
}

#[test]
fn a_busy_agent_does_not_starve_another() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let mut token = group[0].ask("POST /locks/x?ttl=1h").token();
    let mut remote = group[1].begin("POST /locks/x?ttl=1h&wait=1h");
    settle(&group[1]);
    let mut local = group[0].begin("POST /locks/x?ttl=1h&wait=1h");
    settle(&group[0]);
    for waiter in [&mut remote, &mut local] {
        assert_eq!(group[0].ask(&format!("DELETE /locks/x?token={token}")).status, 204);
        token = waiter.receive().unwrap().token();
    }
}

/// Callers on every agent take one lock in turn.
pub fn excludes(agents: &[Agent]) {
    let (inside, tokens) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    together(agents.iter().chain(agents), |agent| {
        for _ in 0..20 {
            let token = agent.ask("POST /locks/contended?ttl=1m&wait=1m").token();
            assert!(!inside.swap(true, Ordering::SeqCst), "two holders");
            tokens.lock().unwrap().push(token);
            agent.ask("GET /healthz");
            inside.store(false, Ordering::SeqCst);
            assert_eq!(agent.ask(&format!("DELETE /locks/contended?token={token}")).status, 204);
        }
    });
    assert!(tokens.into_inner().unwrap().is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn contending_callers_never_overlap() {
    let redis = Redis::start();
    excludes(&Group::behind_relays(&redis, 3));
}

#[test]
fn a_grant_whose_caller_has_left_is_given_back() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[1].lose_reply_to("l:x");
    let caller = group[1].begin("POST /locks/x?ttl=1h");
    group.relays[1].await_loss();
    drop(caller);
    group[0].ask("POST /locks/x?ttl=1s&wait=60s").token();
}

#[test]
fn names_are_text_and_cannot_collide() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let names = [
        "leader",
        "format",
        "group",
        "n:leader",
        "shop:cache:warm-up",
        "%E7%BC%93%E5%AD%98",
        "a/b",
        "a%20b",
        "a+b",
        "c:a",
        "a",
    ];
    for name in names {
        group[0].ask(&format!("POST /locks/{name}?ttl=1m")).token();
        group[0].ask(&format!("POST /once/{name}?key={name}")).token();
        assert_eq!(group[1].ask(&format!("POST /locks/{name}?ttl=1m")).status, 409);
    }
    group[0].ask("POST /once/a:b?key=c").token();
    group[0].ask("POST /once/a?key=b:c").token();
    assert_eq!(group[0].status()["locks"]["oldest"][5]["name"], "缓存");
    group.is_undisturbed();
}

#[test]
fn shutdown_waits_for_a_held_lock() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    let (mut held, token) = group[0].hold("x");
    group[0].process.signal(Signal::TERM);
    group.replaces_its_leader();
    held.next_where(|line| line["until_ms"].as_u64() > Some(4_000));
    assert_eq!(group[1].ask("GET /locks/x").json["token"], token);
    drop(held);
    assert!(group[0].process.exit().success());
    until("the lock to be free", || group[1].ask("GET /locks/x").json["token"].is_null());
}
