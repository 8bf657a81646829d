//! `tenure status`, `resign`, `transfer` and `check`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::agent::{Agent, outcome, tenure};
use crate::support::app::App;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Process, until};

pub fn check(flags: &[&str]) -> (i32, String) {
    outcome(tenure().args(["check", "--name", "test"]).args(flags))
}

#[test]
fn status_shows_changes_that_outlive_their_pods() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    assert!(outcome(&mut group[1].cli(&["resign"])).1.contains("pod-0 does"));
    let mut watch = Process::spawn(group[1].cli(&["status", "--watch", "--json"]).stdout(Stdio::piped()));
    let mut states = BufReader::new(watch.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(states.next().unwrap().contains(r#""is_leader":false"#));
    assert_eq!(outcome(&mut group[0].cli(&["resign"])).0, 0);
    assert!(states.any(|state| state.contains(r#""is_leader":true"#)));
    until("the change to be shared", || group[0].changes() == (1.0, 0.0));
    group.iter_mut().for_each(|agent| agent.process.kill());

    let agent = Agent::start("new", &redis.url());
    agent.await_term();
    agent.ask("POST /locks/db?ttl=1m").token();
    let (code, text) = outcome(&mut agent.cli(&["status"]));
    for part in [
        "Leader    new for ",
        "pod-0, until it resigned (planned)",
        "pod-1, until the lease expired (unplanned)",
        ": up",
        "  db for ",
    ] {
        assert!(code == 0 && text.contains(part), "{part}: {text}");
    }
    assert_eq!(outcome(&mut group[0].cli(&["status"])).0, 1);
}

#[test]
fn transfer_chooses_the_leader_or_changes_nothing() {
    let (redis, app) = (Redis::start(), App::start());
    let mut group = Group::behind_relays(&redis, 4);
    app.crash();
    group.add(Agent::with("sick", &["--redis", &redis.url(), "--app-probe", &app.url()]));
    for missing in ["nobody", "sick"] {
        let (code, text) = outcome(&mut group[1].cli(&["transfer", missing]));
        assert!(code == 1 && text.contains(&format!("{missing} did not take over")), "{text}");
        assert_eq!(group[0].term(), Some(group.token));
    }
    for pod in [3, 1, 2, 0, 0] {
        assert_eq!(
            outcome(&mut group[1].cli(&["transfer", &format!("pod/pod-{pod}")])),
            (0, format!("pod-{pod} leads.\n"))
        );
        group[pod].await_term();
    }
    assert_eq!(group[0].changes(), (4.0, 0.0));
}

#[test]
fn a_nomination_does_not_outlive_its_author() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    let nominated = || redis.get::<String>("HGET tenure:{test} leader").ends_with("later");
    let _asking = group[1].begin("POST /leader/transfer?to=later");
    until("the nomination", nominated);
    group[1].process.kill();
    until("its withdrawal", || !nominated());
    assert_eq!(group[0].term(), Some(group.token));
}

#[test]
fn check_reports_what_it_reached_and_disturbs_nothing() {
    let redis = Redis::with("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    let group = Group::behind_relays(&redis, 1);
    let epoch = || redis.get::<String>("HGET tenure:{test} group").split(' ').next().unwrap().to_owned();
    let before = epoch();
    let config =
        crate::jobs::config("- {name: warm, cron: '0 0 22 * * *', timeZone: Asia/Shanghai, url: 'http://localhost:1'}");
    let (code, text) = check(&["--redis", &redis.url(), "--lease", "1h", "--config", config.path().to_str().unwrap()]);
    for part in [
        "single server",
        "Version",
        "Round trip",
        "all that the agent uses",
        "allkeys-lru; an eviction",
        "T22:00:00+08:00",
    ] {
        assert!(code == 0 && text.contains(part), "{part}: {text}");
    }
    assert_eq!((epoch(), redis.get::<u64>("DBSIZE"), group[0].term()), (before, 1, Some(group.token)));
}

/// `check`, the log and `/status` all give `cause`, and none gives the password `hunter2`.
#[track_caller]
pub fn all_explain(flags: &[&str], cause: &str) {
    let (code, text) = check(flags);
    assert!(code == 1 && text.contains(cause), "{text}");
    let agent = Agent::with("a", flags);
    until(cause, || agent.log().contains(cause) && agent.status()["redis"].to_string().contains(cause));
    assert!(
        ![text, agent.log(), agent.status().to_string(), agent.ask("GET /metrics").text].concat().contains("hunter2")
    );
    assert_eq!(agent.term(), None);
}

#[test]
fn wrong_logins_and_addresses_are_explained_everywhere() {
    let (guarded, open) = (Redis::with("requirepass right"), Redis::start());
    all_explain(&["--redis", &guarded.url().replace("//", "//:hunter2@")], "wrong user name or password");
    all_explain(&["--redis", &guarded.url()], "needs a password");
    all_explain(&["--redis", &open.replica().url()], "read-only replica");
    open.run("ACL SETUSER weak on >hunter2 ~* &* +@all -hset");
    all_explain(&["--redis", &open.url().replace("//", "//weak:hunter2@")], "permission denied");
}
