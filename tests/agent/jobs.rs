//! Jobs from the config file.

use jiff::Timestamp;
use tempfile::NamedTempFile;

use crate::support::agent::Agent;
use crate::support::app::{App, Call, Gate};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, eventually, until};

pub fn config(jobs: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("jobs:\n{jobs}\n")).unwrap();
    file
}

fn job(app: &App, settings: &str) -> NamedTempFile {
    config(&format!("- {{name: work, url: '{}', {settings}}}", app.url()))
}

fn agent(index: usize, redis: &Redis, config: &NamedTempFile) -> Agent {
    Agent::with(&format!("pod-{index}"), &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()])
}

fn outcome(agent: &Agent) -> serde_json::Value {
    agent.status()["jobs"][0]["last_run"]["outcome"].take()
}

#[test]
fn no_tick_runs_twice_or_is_lost_through_handovers_kills_and_restarts() {
    let (mut redis, app) = (Redis::start(), App::start());
    let config = job(&app, "cron: '* * * * * *'");
    let mut group = Group::of(5, |index| agent(index, &redis, &config));
    let more = |count| app.await_calls(app.calls().len() + count);
    let first = more(1).len();
    for pod in group.iter_mut() {
        pod.process.signal(Signal::TERM);
        assert!(pod.process.exit().success());
        pod.restart();
        more(1);
    }
    let seconds: Vec<_> = app.calls()[first..].iter().map(|call| call.scheduled().as_second()).collect();
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "a tick was lost: {seconds:?}");
    redis.run("SAVE");
    for round in 0..3 {
        more(2);
        group[round].restart();
        if round == 1 { redis.run("FLUSHALL") } else { redis.restart() }
    }
    let calls = more(2);
    assert!(calls.iter().map(Call::scheduled).is_sorted_by(|earlier, later| earlier < later), "a tick ran twice");
    assert!(
        calls
            .iter()
            .map(|call| call.headers["tenure-token"].parse::<u64>().unwrap())
            .is_sorted_by(|earlier, later| earlier < later)
    );
}

#[test]
fn the_request_is_as_configured_and_every_agent_shows_the_outcome() {
    let (redis, app, absent) = (Redis::start(), App::start(), App::start());
    absent.crash();
    let settings = "name: 缓存 a, every: 1s, method: put, headers: {X-Key: s3cret}, body: '{\"n\": 1}'";
    let configs = [&absent, &app].map(|app| config(&format!("- {{url: '{}?q=1', {settings}}}", app.url())));
    // The first pod cannot deliver, so each of its ticks goes to the second.
    let group = Group::of(2, |index| agent(index, &redis, &configs[index]));
    let call = &app.await_calls(3)[0];
    assert_eq!((call.line.as_str(), call.body.as_str()), ("PUT /work?q=1 HTTP/1.1", "{\"n\": 1}"));
    assert_eq!((call.headers["x-key"].as_str(), call.headers["content-type"].as_str()), ("s3cret", "application/json"));
    assert!(call.headers["idempotency-key"].starts_with("%E7%BC%93%E5%AD%98%20a@20"));
    until("the success to be shared", || group[0].metric("tenure_job_last_success_timestamp_seconds") > 0.0);
    assert!(group[0].status()["jobs"][0]["next_run"].is_string());
    assert!(!format!("{}{}", group[0].log(), group[0].status()).contains("s3cret"));
}

#[test]
fn a_mapping_or_list_as_the_body_is_sent_as_json_and_any_other_as_written() {
    const JSON: Option<&str> = Some("application/json");
    let bodies = [
        ("{a: 1, b: [true, ~, 1.5, 缓存]}", r#"{"a":1,"b":[true,null,1.5,"缓存"]}"#, JSON),
        ("[NO, on, 01234, 1_000, '7']", r#"["NO","on","01234","1_000","7"]"#, JSON),
        ("{}", "{}", JSON),
        ("&price 1.10", "1.10", JSON),
        ("*price", "1.10", JSON),
        ("0x1F", "0x1F", None),
        ("True", "True", None),
        ("a=1", "a=1", None),
        ("~", "", None),
    ];
    let (redis, app) = (Redis::start(), App::start());
    let mut jobs = String::new();
    for (index, (written, ..)) in bodies.iter().enumerate() {
        jobs += &format!("- {{name: {index}, every: 1s, leaderOnly: yes, url: '{}', body: {written}}}\n", app.url());
    }
    let config = config(&jobs);
    let _agent = agent(0, &redis, &config);
    for (index, (_, sent, content_type)) in bodies.into_iter().enumerate() {
        let is_this_job = |call: &Call| call.headers["idempotency-key"].starts_with(&format!("{index}@"));
        let call = eventually("the job's call", || app.calls().into_iter().find(is_this_job));
        assert_eq!((call.body.as_str(), call.headers.get("content-type").map(String::as_str)), (sent, content_type));
    }
}

#[test]
fn runs_do_not_overlap_and_shutdown_waits_for_one() {
    let (redis, gate) = (Redis::start(), Gate::default());
    let held = gate.clone();
    let app = App::answering(move |_| (held.pass(), 200).1);
    let config = job(&app, "every: 200ms");
    let mut first = agent(0, &redis, &config);
    let long = app.await_calls(1)[0].scheduled();
    let second = agent(1, &redis, &config);
    first.process.signal(Signal::TERM);
    second.keeps(second.await_term());
    assert_eq!((app.calls().len(), outcome(&second)), (1, "running".into()));
    assert!(first.process.is_running());
    gate.open();
    assert!(first.process.exit().success());
    assert!(
        app.await_calls(2)[1].scheduled().duration_since(long).as_secs() >= 2,
        "missed ticks collapse into the latest"
    );
}

#[test]
fn a_delivered_request_is_repeated_only_under_retries() {
    for (retries, repeats) in [(0, 1), (2, 3)] {
        let (redis, app) = (Redis::start(), App::answering(|_| 500));
        let config = job(&app, &format!("every: 1s, retries: {retries}"));
        let agent = agent(0, &redis, &config);
        let calls = app.await_calls(repeats + 1);
        assert_eq!(calls.iter().filter(|call| call.scheduled() == calls[0].scheduled()).count(), repeats);
        assert_eq!(agent.metric("tenure_job_failing"), 1.0);
    }
}

#[test]
fn only_a_tick_missed_within_the_deadline_is_made_up() {
    let (mut redis, app) = (Redis::start(), App::start());
    let soon = Timestamp::now().as_second() + 5;
    let entry = |name: &str, second: i64, deadline: &str| {
        format!(
            "- {{name: {name}, cron: '{} * * * * *', url: '{}', startingDeadline: {deadline}}}\n",
            second % 60,
            app.url()
        )
    };
    let config =
        config(&(entry("late", soon, "1h") + &entry("too-late", soon, "1s") + &entry("past", soon - 10, "1h")));
    redis.process.kill();
    let agent = agent(0, &redis, &config);
    until("the tick to be overdue", || agent.metric("tenure_job_overdue_seconds \"late") > 0.5);
    redis.restart();
    app.await_calls(1);
    agent.keeps(agent.await_term());
    let keys: Vec<_> = app.calls().iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys, [format!("late@{}", Timestamp::from_second(soon).unwrap())]);
}

#[test]
fn leader_only_jobs_follow_the_leader() {
    let (redis, apps) = (Redis::start(), [App::start(), App::start()]);
    let configs = apps.each_ref().map(|app| job(app, "every: 200ms, leaderOnly: true"));
    let group = Group::of(2, |index| agent(index, &redis, &configs[index]));
    apps[0].await_calls(apps[0].calls().len() + 8);
    assert!(apps[1].calls().is_empty());
    group[0].ask("POST /leader/resign");
    apps[1].await_calls(1);
}

#[test]
fn an_edited_file_is_reloaded_and_a_bad_edit_keeps_the_old_jobs() {
    let (redis, app) = (Redis::start(), App::start());
    let config = job(&app, "every: 200ms");
    let agent = agent(0, &redis, &config);
    std::fs::write(&config, format!("jobs: [{{name: next, cron: nightly, url: '{}'}}]", app.url())).unwrap();
    until("the refusal", || agent.status()["config_error"].as_str().is_some_and(|error| error.contains("nightly")));
    assert!(
        app.await_calls(app.calls().len() + 2).iter().all(|call| call.headers["idempotency-key"].starts_with("work@"))
    );
    std::fs::write(&config, format!("jobs: [{{name: next, every: 200ms, url: '{}'}}]", app.url())).unwrap();
    until("the new job", || app.calls().last().unwrap().headers["idempotency-key"].starts_with("next@"));
    assert_eq!((agent.status()["jobs"].as_array().unwrap().len(), agent.metric("tenure_config_valid")), (1, 1.0));
}
