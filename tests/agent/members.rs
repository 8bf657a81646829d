//! `/members`, and who tries first when the leader goes.

use serde_json::{Value, json};

use crate::support::agent::{Agent, outcome};
use crate::support::app::App;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, eventually, until};

pub fn members(agent: &Agent) -> Vec<Value> {
    agent.ask("GET /members").json["members"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn await_members(agent: &Agent, names: &[&str]) {
    until(&format!("the members {names:?}"), || members(agent).iter().map(|member| &member["name"]).eq(names));
}

/// The names of those who try first, once there are `count`.
fn successors(redis: &Redis, count: usize) -> Vec<String> {
    eventually("the successors to be named", || {
        let extra: String = redis.get("HGET tenure:{test} extra");
        let ids = extra.split('\t').nth(4)?.rsplit(' ').next()?.split(',').filter(|id| !id.is_empty());
        let names = ids.map(|id| {
            let record: String = redis.get::<Option<String>>(&format!("HGET tenure:{{test}} m:{id}"))?;
            let member: Value = serde_json::from_str(record.rsplit('\t').next()?).ok()?;
            Some(member["name"].as_str()?.to_owned())
        });
        names.collect::<Option<Vec<_>>>().filter(|names| names.len() == count)
    })
}

#[test]
fn the_list_follows_joins_exits_crashes_and_a_loss_of_redis() {
    let mut redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 4);
    await_members(&group[3], &["pod-0", "pod-1", "pod-2", "pod-3"]);
    let expected =
        json!({"name": "pod-0", "ready": true, "standby": false, "priority": 0, "version": env!("CARGO_PKG_VERSION")});
    assert_eq!(members(&group[1])[0], expected);
    let (_, text) = outcome(&mut group[1].cli(&["status"]));
    assert!(text.contains("Members   4\n  pod-0: ready, version "), "{text}");

    group[1].process.signal(Signal::TERM);
    group[1].process.exit();
    assert_eq!(members(&group[0]).len(), 3, "one that exits is gone at once");
    group[2].process.kill();
    await_members(&group[0], &["pod-0", "pod-3"]);

    group[3].process.signal(Signal::STOP);
    await_members(&group[0], &["pod-0"]);
    group[3].process.signal(Signal::CONT);
    await_members(&group[0], &["pod-0", "pod-3"]);

    redis.run("HSET tenure:{test} members garbage");
    await_members(&group[0], &["pod-0", "pod-3"]);
    redis.process.kill();
    assert_eq!(group[0].ask("GET /members").json["reason"], "redis_unreachable");
    assert!(outcome(&mut group[0].cli(&["status"])).1.contains("Members   unknown"));
    redis.restart();
    await_members(&group[3], &["pod-0", "pod-3"]);
}

/// At this lease a turn is 100 ms, so the order holds on a busy machine too.
const PATIENT: [&str; 2] = ["--lease", "20s"];

#[test]
fn alone_the_next_in_rank_takes_over_and_a_dead_one_is_passed_over() {
    let redis = Redis::start();
    let mut group = Group::with(6, &[&["--redis", &redis.url()][..], &PATIENT].concat());
    group.is_undisturbed();
    let pod = |name: &str| name["pod-".len()..].parse::<usize>().unwrap();
    let first = successors(&redis, 3);
    group[0].process.signal(Signal::TERM);
    let (leader, token) = group.next_term(group.token, &[]);
    assert_eq!(leader, pod(&first[0]));

    until("the next ranking", || successors(&redis, 3)[..2] == first[1..]);
    group[pod(&first[1])].process.kill();
    group[leader].process.signal(Signal::TERM);
    assert_eq!(group.next_term(token, &[]).0, pod(&first[2]));
}

#[test]
fn a_pod_whose_app_is_down_is_listed_as_not_ready_and_ranked_last() {
    let (redis, apps) = (Redis::start(), [(); 3].map(|()| App::start()));
    let start =
        |pod: usize| Agent::with(&format!("pod-{pod}"), &["--redis", &redis.url(), "--app-probe", &apps[pod].url()]);
    let group = Group::of(3, start);
    until("all to be ready", || members(&group[0]).iter().filter(|member| member["ready"] == true).count() == 3);
    group.is_undisturbed();
    let before = successors(&redis, 2);
    let first: usize = before[0]["pod-".len()..].parse().unwrap();
    apps[first].crash();
    until("it to rank last", || successors(&redis, 2)[1] == before[0]);
    assert_eq!(members(&group[0])[first]["ready"], false);
}
