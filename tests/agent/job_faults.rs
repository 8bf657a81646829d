//! Jobs through outages, crashes, timeouts and wrong clocks.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::support::agent::Agent;
use crate::support::app::{App, Call};
use crate::support::group::Group;
use crate::support::jobs::{NEVER, SlowApp, command, pod, pod_with_clock};
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::{Signal, until};

const OUTAGE: Duration = Duration::from_secs(6);

fn pods_behind_relays(redis: &Redis, app: &App, keys: &str) -> Group {
    let relays = [Relay::to(&redis.port), Relay::to(&redis.port)];
    let mut group = Group::of(2, |index| pod(&format!("pod-{index}"), &relays[index].url(), app, keys));
    group.relays = relays.into();
    group
}

/// The place of the pod that has the open run.
fn runner(group: &Group) -> usize {
    let pod = group[0].await_outcome("running")["pod"].take();
    group.iter().position(|agent| agent.id == pod).unwrap()
}

/// The fault lasts this long. Nothing is awaited.
fn outlast(length: Duration) {
    std::thread::sleep(length);
}

fn await_redis(agents: &[Agent]) {
    for agent in agents {
        agent.ask(&format!("POST /once/settled?key={}", fastrand::u64(..))).token();
    }
}

fn times_of(calls: &[Call]) -> Vec<i64> {
    calls.iter().map(|call| call.scheduled().as_millisecond()).collect()
}

#[test]
fn a_long_run_is_neither_cut_off_nor_overlapped_in_an_outage() {
    let (mut redis, app) = (Redis::start(), SlowApp::start());
    let group = pods_behind_relays(&redis, &app, "every: 2s");
    let (first, runner) = (app.await_calls(1).remove(0), runner(&group));

    group.relays[runner].cut();
    outlast(OUTAGE);
    group.relays[runner].heal();
    await_redis(&group);
    redis.process.kill();
    outlast(OUTAGE);
    redis.restart();
    await_redis(&group);

    assert_eq!(app.calls().len(), 1);
    app.answer(200);
    assert_eq!(group[1 - runner].await_line("succeeded")["token"], first.token());
    app.await_calls(2);
    assert_eq!(app.most_at_once(), 1);
}

#[test]
fn a_nightly_run_outlasts_its_lease_in_an_outage_and_its_end_is_recorded_afterwards() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let group = pods_behind_relays(&redis, &app, &format!("{NEVER}, lease: 2s"));
    group[0].await_job();
    assert_eq!(group[0].ask("POST /jobs/work/run").status, 202);
    app.await_calls(1);
    let (runner, other) = (runner(&group), &group[1 - runner(&group)]);

    group.relays[runner].cut();
    redis.run("FLUSHALL");
    other.await_outcome("unknown");
    assert_eq!(other.metric("tenure_job_failing"), 1.0);
    outlast(OUTAGE);
    assert_eq!(other.ask("POST /jobs/work/run").status, 409, "the job is still reserved");
    app.answer(200);
    group[runner].await_outcome("succeeded");
    group.relays[runner].heal();

    assert_eq!(other.await_outcome("succeeded")["status"], 200);
    assert_eq!((app.calls().len(), other.metric("tenure_job_failing")), (1, 0.0));
}

#[test]
fn a_pod_that_is_cut_off_hangs_up_before_its_run_is_retried_elsewhere() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let group = pods_behind_relays(&redis, &app, &format!("{NEVER}, lease: 3s, retries: 1"));
    group[0].await_job();
    group[0].ask("POST /jobs/work/run");
    app.await_calls(1);
    let runner = runner(&group);
    group.relays[runner].cut();

    let calls = app.await_calls(2);
    assert_eq!(group[runner].job()["last_run"]["outcome"], "interrupted");
    assert_eq!(calls[0].headers["idempotency-key"], calls[1].headers["idempotency-key"]);
    assert!(calls[0].token() < calls[1].token() && calls[1].headers["tenure-attempt"] == "2");
}

#[test]
fn a_killed_run_is_repeated_only_under_retries() {
    for (retries, repeats) in [(0, 1), (1, 2)] {
        let (redis, app) = (Redis::start(), SlowApp::start());
        let keys = format!("every: 1s, lease: 2s, retries: {retries}");
        let mut first = pod("first", &redis.url(), &app, &keys);
        let killed = app.await_calls(1)[0].scheduled();
        let second = pod("second", &redis.url(), &app, &keys);
        first.process.kill();
        (0..3).for_each(|_| app.answer(200));

        assert_eq!(second.await_line("interrupted")["pod"], "first");
        assert_eq!(app.await_calls(3).iter().filter(|call| call.scheduled() == killed).count(), repeats);
        assert_eq!(second.log_lines("job did not succeed").len(), 1);
    }
}

#[test]
fn a_retry_goes_to_another_pod() {
    let (redis, apps) = (Redis::start(), [App::answering(|_| 500), App::start()]);
    let keys = "every: 500ms, retries: 3, catchUp: all";
    let group = Group::of(2, |index| pod(&format!("pod-{index}"), &redis.url(), &apps[index], keys));
    let joined = apps[1].await_calls(1)[0].scheduled();
    let failed = || apps[0].calls().into_iter().filter(|call| call.scheduled() > joined).collect::<Vec<_>>();
    until("three failures", || failed().len() >= 3);

    for failure in &failed()[..3] {
        assert_eq!(failure.headers["tenure-attempt"], "1");
        until("its retry", || apps[1].calls().iter().any(|call| call.scheduled() == failure.scheduled()));
    }
    assert!(group[1].metric("tenure_job_runs_total \"failed") >= 3.0);
}

#[test]
fn a_timeout_is_recorded_and_the_next_run_waits_for_the_app() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let keys = "every: 200ms, timeout: 300ms, retries: 3";
    let group = Group::of(2, |index| pod(&format!("pod-{index}"), &redis.url(), &app, keys));
    group.iter().for_each(|agent| drop(agent.await_outcome("timed_out")));
    group[0].keeps(group.token);
    assert_eq!((app.calls().len(), group[1].metric("tenure_job_failing")), (1, 1.0));

    assert_eq!(group.iter().flat_map(|agent| agent.log_lines("job has outlasted its timeout")).count(), 1);
    app.answer(500);
    let calls = app.await_calls(2);
    assert!(calls[0].scheduled() < calls[1].scheduled(), "a run that timed out is not retried");
    assert_eq!(app.most_at_once(), 1);
}

#[test]
fn on_timeout_abandon_hangs_up_at_once() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let agent = pod("pod", &redis.url(), &app, "every: 200ms, timeout: 200ms, retries: 3, onTimeout: abandon");
    assert!(times_of(&app.await_calls(3)).is_sorted_by(|earlier, later| earlier < later));
    assert!(agent.metric("tenure_job_runs_total \"timed_out") >= 2.0);
}

#[test]
fn times_missed_while_no_agent_ran_are_counted_and_logged_or_all_made_up() {
    for catch_up in ["latest", "all"] {
        let (redis, app) = (Redis::start(), App::start());
        let mut agent = pod("pod", &redis.url(), &app, &format!("every: 500ms, catchUp: {catch_up}"));
        app.await_calls(2);
        agent.stop();
        let (before, skipped_before) = (app.calls().len(), agent.log_lines("job skipped").len());
        outlast(Duration::from_secs(2));
        agent.restart();

        let times = times_of(&app.await_calls(before + 6));
        let missed = (times[before] - times[before - 1]) / 500 - 1;
        if catch_up == "all" {
            assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 500), "{times:?}");
            assert_eq!(agent.job()["skipped"], 0);
        } else {
            assert!(missed >= 3, "{times:?}");
            assert_eq!(agent.log_lines("job skipped")[skipped_before]["count"], missed);
            assert!(agent.job()["runs"].as_array().unwrap().iter().any(|run| run["skipped"]["count"] == missed));
        }
    }
}

#[test]
fn a_pod_that_is_five_minutes_fast_and_alone_silences_nothing_and_repeats_nothing() {
    let (redis, app) = (Redis::start(), App::start());
    let mut fast = pod_with_clock("fast", &redis.url(), &app, "every: 500ms", 300_000);
    assert!(app.await_calls(1)[0].scheduled().duration_since(Timestamp::now()).as_secs() > 200);
    fast.stop();
    let before = app.calls().len();

    let _right = pod("right", &redis.url(), &app, "every: 500ms");
    let calls = app.await_calls(before + 10);
    assert!(calls[before..].iter().all(|call| call.scheduled() <= Timestamp::now()));
    assert_eq!(times_of(&calls).into_iter().collect::<BTreeSet<_>>().len(), calls.len());
}

#[test]
fn a_pod_whose_clock_is_out_of_step_stands_aside_and_says_so() {
    for ahead in [300, -300] {
        let (redis, apps) = (Redis::start(), [App::start(), App::start()]);
        let _right = pod("right", &redis.url(), &apps[0], "every: 200ms");
        apps[0].await_calls(1);
        let wrong = pod_with_clock("wrong", &redis.url(), &apps[1], "every: 200ms", ahead * 1000);
        until("it to notice", || wrong.status()["clock_error_seconds"] == ahead);

        apps[0].await_calls(apps[0].calls().len() + 20);
        assert_eq!((apps[1].calls().len(), wrong.metric("tenure_clock_out_of_step")), (0, 1.0));
        assert_eq!(wrong.log_lines("this pod's clock is out of step, so it takes no runs").len(), 1);
    }
}

#[test]
fn jobs_go_by_the_pods_when_it_is_the_clock_of_redis_that_is_wrong() {
    let (redis, app) = (Redis::with_movable_clock(), App::start());
    let _group = Group::of(2, |index| pod(&format!("pod-{index}"), &redis.url(), &app, "every: 200ms, catchUp: all"));
    for offset in [86_400, -86_400] {
        redis.set_clock(offset);
        app.await_calls(app.calls().len() + 25);
    }
    let times = times_of(&app.calls());
    assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 200), "{times:?}");
    assert!(app.calls().iter().all(|call| call.scheduled() <= Timestamp::now()));
}

#[test]
fn runs_spread_though_one_clock_is_a_little_ahead() {
    let (redis, apps) = (Redis::start(), [App::start(), App::start()]);
    let _ahead = pod_with_clock("ahead", &redis.url(), &apps[0], "every: 200ms", 3);
    let _other = pod("other", &redis.url(), &apps[1], "every: 200ms");
    apps[1].await_calls(1);
    let before = apps.each_ref().map(|app| app.calls().len());
    let shares = || [0, 1].map(|pod| apps[pod].calls().len() - before[pod]);
    until("sixty runs", || shares().iter().sum::<usize>() >= 60);
    assert!(shares().iter().all(|share| *share >= 10), "{:?}", shares());
}

#[test]
fn an_app_that_dies_interrupts_its_async_run_at_once_with_or_without_a_probe() {
    for has_probe in [true, false] {
        let (redis, app) = (Redis::start(), App::answering(|_| 202));
        let mut command = command(&redis.url(), &app.url(), &format!("{NEVER}, async: true"));
        command.args(has_probe.then(|| format!("--app-probe=tcp://localhost:{}", app.port.number)));
        let agent = Agent::launch("pod", command);
        agent.await_job();
        agent.ask("POST /jobs/work/run");
        app.await_calls(1);
        agent.keeps(agent.await_term());
        assert_eq!(agent.job()["last_run"]["outcome"], "running");
        app.crash();
        agent.await_outcome("interrupted");
    }
}

#[test]
fn an_exiting_agent_waits_out_a_short_outage_to_record_its_run() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let mut group = pods_behind_relays(&redis, &app, NEVER);
    group[0].await_job();
    group[0].ask("POST /jobs/work/run");
    app.await_calls(1);
    let runner = runner(&group);
    group.relays[runner].cut();
    group[runner].process.signal(Signal::TERM);
    app.answer(200);
    outlast(Duration::from_secs(2));
    group.relays[runner].heal();
    assert!(group[runner].process.exit().success());
    group[1 - runner].await_outcome("succeeded");
}
