//! `--app-probe` and shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::support::agent::Agent;
use crate::support::app::{App, Gate};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, until};

/// The leader probes `probe`; the follower has no probe.
fn pair(redis: &Redis, probe: &str) -> Group {
    let url = redis.url();
    Group::of(2, |index| {
        Agent::with(&format!("pod-{index}"), &["--redis", &url, "--app-probe", probe][..4 - 2 * index])
    })
}

#[test]
fn a_dead_app_hands_over_as_an_unplanned_change() {
    for tcp in [false, true] {
        let (redis, app) = (Redis::start(), App::start());
        let group = pair(&redis, &if tcp { format!("tcp://localhost:{}", app.port.number) } else { app.url() });
        app.crash();
        group.replaces_its_leader();
        group[0].await_reason("app_down");
        assert_eq!(group[0].metric("tenure_app_alive"), 0.0);
        assert_eq!(group[1].status()["changes"]["terms"][1]["ended"], "app_died");
        assert_eq!(group[1].changes(), (0.0, 1.0));
    }
}

#[test]
fn one_slow_reply_keeps_the_lease_and_lasting_errors_do_not() {
    let (redis, status, never) = (Redis::start(), Arc::new(AtomicU16::new(200)), Gate::default());
    let (answer, gate) = (status.clone(), never.clone());
    let app = App::answering(move |_| {
        if answer.compare_exchange(0, 200, Ordering::SeqCst, Ordering::SeqCst).is_ok() {
            gate.pass();
        }
        answer.load(Ordering::SeqCst)
    });
    let group = pair(&redis, &app.url());
    status.store(0, Ordering::SeqCst);
    app.await_calls(app.calls().len() + 3);
    assert_eq!(group[0].term(), Some(group.token));
    status.store(500, Ordering::SeqCst);
    group.replaces_its_leader();
}

#[test]
fn an_app_that_keeps_crashing_does_not_get_the_lease_back() {
    let (redis, mut app) = (Redis::start(), App::start());
    let agent = Agent::with("a", &["--redis", &redis.url(), "--app-probe", &app.url()]);
    let first = agent.await_term();
    for _ in 0..2 {
        app.crash();
        until("the crash to be seen", || agent.status()["app"]["alive"] == false);
        app.revive();
        until("the app to be seen", || agent.status()["app"]["alive"] == true);
        assert_eq!(agent.ask("GET /leader").json["reason"], "app_down");
    }
    assert!(agent.await_term() > first);
    assert_eq!(agent.changes(), (0.0, 1.0));
}

#[test]
fn after_sigterm_the_lease_is_kept_until_the_app_has_exited() {
    let (redis, app) = (Redis::start(), App::start());
    let mut group = pair(&redis, &app.url());
    group[0].process.signal(Signal::TERM);
    group[0].keeps(group.token);
    assert_eq!(group[0].ask("POST /once/job?every=1m").json["reason"], "shutting_down");
    app.crash();
    assert!(group[0].process.exit().success());
    group.replaces_its_leader();
    assert_eq!(group[1].changes(), (1.0, 0.0));
}

#[test]
fn a_draining_follower_stands_for_nothing_and_a_second_signal_ends_it() {
    let (redis, app) = (Redis::start(), App::start());
    let leader = Agent::start("a", &redis.url());
    let token = leader.await_term();
    let mut draining = Agent::with("b", &["--redis", &redis.url(), "--app-probe", &app.url()]);
    draining.await_reason("follower");
    draining.process.signal(Signal::TERM);
    draining.await_reason("shutting_down");
    leader.ask("POST /leader/resign");
    assert!(leader.await_term() > token);
    assert!(!draining.log().contains("leading"));
    draining.process.signal(Signal::TERM);
    assert!(!draining.process.exit().success());
}

#[test]
fn sigterm_ends_an_agent_whose_redis_is_silent() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 1);
    group.relays[0].cut();
    group[0].process.signal(Signal::TERM);
    assert!(group[0].process.exit().success());
}
