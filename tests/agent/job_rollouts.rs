//! Jobs whose definitions change, come and go.

use jiff::Timestamp;

use crate::support::agent::{Agent, Version};
use crate::support::app::App;
use crate::support::jobs::{command, pod};
use crate::support::redis::Redis;
use crate::support::until;

/// Once a day, at that second.
fn daily_at(second: i64) -> String {
    format!("cron: '{}'", Timestamp::from_second(second).unwrap().strftime("%S %M %H * * *"))
}

fn await_second(second: i64) {
    until("the time to pass", || Timestamp::now().as_second() > second);
}

/// A lease of renewals is time enough for any run that is due.
fn settle(agent: &Agent) {
    agent.keeps(agent.await_term());
}

#[test]
fn a_time_missed_in_a_recreate_rollout_runs_unless_the_schedule_was_moved_to_it() {
    for (moved_by, runs) in [(0, 1), (1, 0)] {
        let (redis, app, due) = (Redis::start(), App::start(), Timestamp::now().as_second() + 8);
        let mut old = pod("old", &redis.url(), &app, &daily_at(due + 3600 * moved_by));
        old.await_job();
        old.stop();
        await_second(due);
        let new = pod("new", &redis.url(), &app, &daily_at(due));
        app.await_calls(runs);
        settle(&new);
        assert_eq!((app.calls().len(), &new.job()["overdue_ms"]), (runs, &0.into()));
    }
}

#[test]
fn a_job_that_is_removed_over_its_time_and_put_back_starts_afresh() {
    let (redis, app, due) = (Redis::start(), App::start(), Timestamp::now().as_second() + 8);
    let mut first = pod("first", &redis.url(), &app, &daily_at(due));
    first.await_job();
    first.ask("POST /jobs/work/pause");
    let without = Agent::start("without", &redis.url());
    until("it to hear of the job", || without.job()["paused"] == true);
    first.stop();
    until("the removal", || without.ask("GET /jobs/work").status == 404);
    until("the log to say so", || without.log_lines("removed the job, as no pod defines it").len() == 1);
    assert_eq!(without.ask("GET /jobs").json["jobs"], serde_json::json!([]));

    await_second(due);
    let again = pod("again", &redis.url(), &app, &daily_at(due));
    until("the job to be back", || without.job()["paused"] == false);
    settle(&without);
    assert_eq!((app.calls().len(), &again.job()["skipped"]), (0, &0.into()));
}

#[test]
fn the_newest_definition_of_a_ready_pod_is_in_force_and_only_its_pods_run_it() {
    let (redis, old_app, mut new_app) = (Redis::start(), App::start(), App::start());
    let old = pod("old", &redis.url(), &old_app, "every: 200ms");
    old_app.await_calls(1);

    new_app.crash();
    let mut new = command(&redis.url(), &new_app.url(), "every: 300ms");
    new.args(["--app-probe", &format!("tcp://localhost:{}", new_app.port.number)]);
    let mut new = Agent::launch("new", new);
    old_app.await_calls(old_app.calls().len() + 10);
    assert_eq!(new.job()["every"], "200ms", "a pod that is not ready changes nothing");

    new_app.revive();
    new_app.await_calls(1);
    let before = old_app.calls().len();
    new_app.await_calls(15);
    assert_eq!((old_app.calls().len(), &old.job()["every"]), (before, &"300ms".into()));

    assert_eq!(new.log_lines("this pod's definition of the job is in force")[0]["schedule"], "every 300ms");
    new.process.kill();
    old_app.await_calls(before + 2);
    assert_eq!(old.job()["every"], "200ms");
}

#[test]
fn a_time_missed_while_the_last_release_is_replaced_still_runs_once() {
    let (redis, app, due) = (Redis::start(), App::start(), Timestamp::now().as_second() + 8);
    let config = crate::jobs::config(&format!("- {{name: work, url: '{}', {}}}", app.url(), daily_at(due)));
    let flags = ["--redis", &redis.url(), "--config", config.path().to_str().unwrap()];
    let mut agent = Agent::launch("pod", Version::Released.agent(&flags));
    agent.await_term();
    agent.process.kill();
    await_second(due);
    agent.restart_as(Version::Current);
    agent.await_outcome("succeeded");

    agent.replace_with(Version::Released);
    settle(&agent);
    assert_eq!((app.calls().len(), &agent.status()["jobs"][0]["last_run"]["outcome"]), (1, &"succeeded".into()));
}

#[test]
fn a_time_that_the_last_release_has_claimed_is_not_started_again() {
    let (redis, app, due) = (Redis::start(), App::start(), Timestamp::now().as_second() + 8);
    let agent = pod("pod", &redis.url(), &app, &daily_at(due));
    agent.await_job();
    // As an old agent leaves it if it dies just after its claim.
    let field = format!("t:work\tat\t{}", Timestamp::from_second(due).unwrap());
    let claim = format!("f\t1\t{}\t3600000000\t7\t7\t0\t0\told\t", (due + 3000) * 1_000_000);
    redis.try_run::<()>(&["HSET", "tenure:{test}", &field, &claim]).unwrap();
    agent.await_outcome("interrupted");
    assert!(app.calls().is_empty());
}

#[test]
fn alone_a_thousand_jobs_run_and_survive_an_empty_redis_and_one_more_is_refused() {
    let (mut redis, app) = (Redis::start(), App::start());
    let jobs = |names: std::ops::Range<u32>| {
        let lines = names.map(|name| format!("- {{name: job-{name}, every: 6s, url: '{}'}}\n", app.url()));
        crate::jobs::config(&lines.collect::<String>())
    };
    let (full, one_more) = (jobs(0..1000), jobs(999..1001));
    let start = |id, config: &tempfile::NamedTempFile| {
        Agent::with(id, &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()])
    };
    let pods = [start("a", &full), start("b", &full)];
    let succeeded = |agent: &Agent| {
        let jobs = agent.ask("GET /jobs").json["jobs"].take();
        jobs.as_array().map_or(0, |jobs| jobs.iter().filter(|job| job["last_success"].is_string()).count())
    };
    until("each job to run", || succeeded(&pods[0]) == 1000);

    let late = start("c", &one_more);
    until("the refusal", || {
        late.metric("tenure_jobs_refused") == 1.0 && late.log().contains("the group has 1000 jobs")
    });
    assert_eq!(late.ask("POST /jobs/worker/next?every=1s").status, 507);
    assert_eq!(late.ask("POST /jobs/job-7/pause").status, 200);
    redis.restart();
    let calls = app.await_calls(app.calls().len() + 1500);
    let keys: std::collections::BTreeSet<_> = calls.iter().map(|call| &call.headers["idempotency-key"]).collect();
    assert!(keys.len() == calls.len() && !keys.iter().any(|key| key.starts_with("job-1000@")));
    assert_eq!(Agent::start("d", &redis.url()).ask("GET /jobs/job-7").json["paused"], true);
}

#[test]
fn idle_jobs_cost_redis_no_commands() {
    let (redis, app) = (Redis::start(), App::start());
    let lines = (0..100).map(|name| format!("- {{name: job-{name}, every: 3650d, url: '{}'}}\n", app.url()));
    let config = crate::jobs::config(&lines.collect::<String>());
    let agent = Agent::with("pod", &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()]);
    until("the last job to exist", || agent.ask("POST /jobs/job-99/resume").status == 200);
    settle(&agent);
    let counts = || {
        let commands: f64 = redis.info("total_commands_processed").parse().unwrap();
        (commands, agent.metric("tenure_renewal_duration_seconds_count"))
    };
    let before = counts();
    settle(&agent);
    let after = counts();
    let per_renewal = (after.0 - before.0) / (after.1 - before.1);
    assert!(per_renewal < 11.0, "{per_renewal} commands for each renewal");
}
