//! The stated limits, and what lies past them.

use crate::members::members;
use crate::support::agent::Agent;
use crate::support::allow_many_connections;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{eventually, together, until};

/// Claims keys from 32 callers, each until `count` or a refusal. Returns how many were granted.
fn claim(agent: &Agent, job: &str, keep: &str, count: usize) -> usize {
    let callers = together(0..32, |caller| {
        let mut client = agent.client();
        let mut ask = |key: &usize| {
            client.ask(&format!("POST /once/{job}?key={caller}-{key}&keep={keep}")).unwrap().status == 200
        };
        (0..count / 32).take_while(&mut ask).count()
    });
    callers.into_iter().sum()
}

fn fields_but_the_journal(redis: &Redis) -> usize {
    redis.get::<Vec<String>>("HKEYS tenure:{test}").iter().filter(|field| !field.starts_with('+')).count()
}

#[test]
fn alone_the_leader_keeps_its_lease_at_the_limits_through_a_write_back() {
    allow_many_connections();
    let mut redis = Redis::start();
    let group = Group::with(2, &["--redis", &redis.url(), "--lease", "5s"]);
    let claims = claim(&group[0], "job", "1h", 256_000);
    assert!((190_000..=210_000).contains(&claims), "{claims}");
    assert_eq!(group[1].ask("POST /once/job?key=more").status, 507);
    for scheduled in ["cron=0+3+*+*+*", "every=1h"] {
        group[1].ask(&format!("POST /once/job?{scheduled}")).token();
    }
    let held: Vec<_> = (0..10_000).map(|lock| group[0].hold(&format!("lock-{lock}"))).collect();
    let before = fields_but_the_journal(&redis);

    redis.restart();
    group[1].await_reason("follower");
    assert_eq!(group[1].ask("POST /once/job?key=31-5000").status, 409);
    group.is_undisturbed();
    assert_eq!(fields_but_the_journal(&redis), before);
    assert_eq!(group[0].metric("tenure_locks_held"), 10_000.0);
    assert_eq!(group[1].ask("GET /locks/lock-9999").json["token"], held[9_999].1);
}

#[test]
fn alone_new_names_every_time_leave_nothing_behind() {
    let redis = Redis::start();
    let group = Group::with(1, &["--redis", &redis.url()]);
    let series = || group[0].ask("GET /metrics").text.lines().count();
    let before = series();
    assert_eq!(claim(&group[0], "brief", "500ms", 1_600), 1_600);
    for lock in 0..200 {
        group[0].ask(&format!("POST /locks/{lock}?ttl=500ms")).token();
    }
    until("the sweep", || redis.get::<usize>("HLEN tenure:{test}") == 8);
    assert_eq!((series(), group[0].metric("tenure_locks_held")), (before, 0.0));
}

#[test]
fn alone_a_crowd_hands_over_and_all_of_it_learns_the_new_leader() {
    let redis = Redis::start();
    let agents: Vec<_> =
        (0..200).map(|pod| Agent::with(&format!("pod-{pod}"), &["--redis", &redis.url(), "--lease", "5s"])).collect();
    let leader = |but: usize| {
        eventually("a leader", || (0..agents.len()).find(|pod| *pod != but && agents[*pod].term().is_some()))
    };
    let first = leader(usize::MAX);
    until("all to be members", || members(&agents[first]).len() == agents.len());
    agents[first].ask("POST /leader/resign");
    let name = format!("pod-{}", leader(first));
    until("all to name it", || agents.iter().all(|agent| agent.status()["name"] == name));
    assert_eq!(agents[first].changes(), (1.0, 0.0));
}

#[test]
fn a_held_lock_takes_little_memory_and_gives_it_back() {
    const HOLDS: usize = 800;
    let redis = Redis::start();
    let agent = Agent::with("pod", &["--redis", &redis.url(), "--lease", "5s"]);
    let heap_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process.0.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "RssAnon:");
        words.nth(1).unwrap().parse::<usize>().unwrap()
    };
    agent.await_term();
    let before = heap_kib();
    let holds: Vec<_> = (0..HOLDS).map(|lock| agent.hold(&format!("lock-{lock}"))).collect();
    let taken = heap_kib() - before;
    assert!(taken <= 6 * HOLDS, "{taken} KiB");
    drop(holds);
    until("the memory to be given back", || heap_kib() < before + taken / 2);
}
