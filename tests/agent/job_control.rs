//! Operating jobs: run now, pause, cancel and history, from any pod.

use std::io::Write;

use jiff::Timestamp;

use crate::support::agent::{Agent, outcome};
use crate::support::app::App;
use crate::support::jobs::{NEVER, SlowApp, command, pod};
use crate::support::redis::Redis;
use crate::support::{Port, until};

/// One with the job, and one that only hears of it.
fn runner_and_operator(redis: &Redis, app: &App, keys: &str) -> (Agent, Agent) {
    let pods = (pod("runner", &redis.url(), app, keys), Agent::start("operator", &redis.url()));
    pods.1.await_job();
    pods
}

#[test]
fn a_run_is_made_now_or_for_a_past_time_and_never_beside_another() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let (_runner, operator) = runner_and_operator(&redis, &app, "cron: '0 0 29 2 *'");
    let accepted = operator.ask("POST /jobs/work/run");
    assert_eq!(
        (accepted.status, accepted.json["scheduled"].as_str()),
        (202, Some(&*app.await_calls(1)[0].headers["tenure-slot"]))
    );
    let refused = operator.ask("POST /jobs/work/run");
    assert!(refused.status == 409 && refused.text.contains("runner"), "{refused:?}");
    app.answer(200);
    operator.await_outcome("succeeded");

    for (at, hint) in
        [("2024-03-01T00:00:00Z", "2024-02-29T00:00:00Z"), ("2096-02-29T00:00:00Z", "past"), ("today", "offset")]
    {
        let refused = operator.ask(&format!("POST /jobs/work/run?at={at}"));
        assert!(refused.status == 400 && refused.text.contains(hint), "{refused:?}");
    }
    assert_eq!(operator.ask("POST /jobs/work/run?at=2024-02-29T08:00:00+08:00").status, 202);
    assert_eq!(app.await_calls(2)[1].headers["idempotency-key"], "work@2024-02-29T00:00:00Z");
    assert_eq!(operator.ask("POST /jobs/other/run").status, 404);
}

#[test]
fn a_pause_outlasts_a_rollout_and_an_empty_redis_and_its_times_are_skipped() {
    let (mut redis, app) = (Redis::start(), App::start());
    let keys = "every: 200ms, catchUp: all";
    let (mut runner, mut operator) = runner_and_operator(&redis, &app, keys);
    app.await_calls(1);
    assert_eq!(operator.ask("POST /jobs/work/pause").json["paused"], true);
    let paused = Timestamp::now();

    let successor = pod("successor", &redis.url(), &app, keys);
    until("the successor to know", || successor.job()["paused"] == true);
    runner.stop();
    operator.stop();
    redis.restart();
    successor.keeps(successor.await_term());
    assert_eq!((successor.metric("tenure_job_paused"), successor.metric("tenure_job_overdue_seconds")), (1.0, 0.0));
    assert!(successor.metric("tenure_job_paused_seconds") > 2.0);

    let (resumed, before) = (Timestamp::now(), app.calls().len());
    assert_eq!(successor.ask("POST /jobs/work/resume").json["paused"], false);
    let calls = app.await_calls(before + 2);
    assert!(calls.iter().all(|call| !(paused..resumed).contains(&call.scheduled())));
    let gaps =
        calls.windows(2).map(|pair| pair[1].scheduled().duration_since(pair[0].scheduled()).as_millis() / 200 - 1);
    assert!(successor.job()["skipped"].as_i64().unwrap() as i128 >= gaps.sum::<i128>().max(10));
}

#[test]
fn a_suspended_job_runs_only_when_asked_to() {
    let (redis, app) = (Redis::start(), App::start());
    let agent = pod("pod", &redis.url(), &app, "every: 200ms, suspend: true");
    until("skips", || agent.job()["skipped"].as_u64() > Some(3));
    assert!(app.calls().is_empty() && agent.job()["runs"].as_array().unwrap().len() == 1);
    assert_eq!((agent.metric("tenure_job_paused"), agent.metric("tenure_job_paused_seconds")), (1.0, 0.0));
    assert!(agent.ask("POST /jobs/work/resume").text.contains("suspend"));
    assert_eq!(agent.ask("POST /jobs/work/run").status, 202);
    agent.await_outcome("succeeded");
}

#[test]
fn a_cancelled_run_is_hung_up_on_and_not_retried() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let (runner, operator) = runner_and_operator(&redis, &app, &format!("{NEVER}, retries: 3"));
    assert_eq!(operator.ask("POST /jobs/work/cancel").status, 409);
    operator.ask("POST /jobs/work/run");
    app.await_calls(1);
    assert_eq!(operator.ask("POST /jobs/work/cancel").status, 202);
    operator.await_outcome("cancelled");
    assert_eq!(operator.ask("POST /jobs/work/cancel").status, 409, "no retry is waiting");
    assert_eq!((app.calls().len(), runner.metric("tenure_job_failing")), (1, 0.0));
}

#[test]
fn only_force_starts_a_run_while_a_dead_pods_reservation_lasts() {
    let (redis, app) = (Redis::start(), SlowApp::start());
    let keys = format!("{NEVER}, lease: 1s");
    let mut dead = pod("dead", &redis.url(), &app, &keys);
    dead.await_job();
    dead.ask("POST /jobs/work/run");
    app.await_calls(1);
    dead.process.kill();
    let agent = pod("pod", &redis.url(), &app, &keys);
    agent.await_outcome("unknown");
    agent.keeps(agent.await_term());
    assert_eq!(agent.ask("POST /jobs/work/run").status, 409);
    assert_eq!(agent.ask("POST /jobs/work/run?force=true").status, 202);
    app.await_calls(2);
    assert_eq!(agent.await_line("cancelled")["pod"], "dead");
}

#[test]
fn an_async_run_stays_open_until_it_is_finished_from_any_pod() {
    let (redis, app) = (Redis::start(), App::answering(|_| 202));
    let (runner, operator) = runner_and_operator(&redis, &app, "every: 200ms, async: true, retries: 1");
    let first = app.await_calls(1).remove(0);
    runner.keeps(runner.await_term());
    assert_eq!(app.calls().len(), 1);
    let finish = |agent: &Agent, token: u64, outcome: &str| {
        agent.ask(&format!("POST /jobs/work/finish?token={token}&outcome={outcome}&detail=no+space")).status
    };
    assert_eq!((finish(&operator, first.token() + 1, "failed"), finish(&operator, first.token(), "done")), (409, 400));
    assert_eq!(finish(&operator, first.token(), "failed"), 204);

    let retry = app.await_calls(2).remove(1);
    assert_eq!((retry.scheduled(), &operator.await_line("failed")["detail"]), (first.scheduled(), &"no space".into()));
    assert_eq!(finish(&runner, retry.token(), "succeeded"), 204);
    assert_eq!(operator.await_line("succeeded")["attempt"], 2);
    assert_eq!(runner.log_lines("job did not succeed").len() + operator.log_lines("job did not succeed").len(), 1);
}

#[test]
fn a_failure_keeps_the_start_of_its_output_and_the_commands_show_it() {
    let (redis, port) = (Redis::start(), Port::reserve());
    let listener = port.listen();
    let runner = Agent::launch("runner", command(&redis.url(), &format!("http://localhost:{}/", port.number), NEVER));
    let operator = Agent::start("operator", &redis.url());
    operator.await_job();
    let job = |words: &[&str]| outcome(operator.cli(&["job"]).args(words));
    assert!(job(&["run", "work"]).1.starts_with("Some pod will run work"));

    let mut app = crate::support::http::Client(std::io::BufReader::new(listener.accept().unwrap().0));
    app.message().unwrap();
    let body = format!("disk\x1b[2J\nfull {}", "缓".repeat(5000));
    write!(app.0.get_mut(), "HTTP/1.1 507 X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let run = operator.await_outcome("failed");
    assert_eq!((&run["status"], &run["pod"], &run["attempt"]), (&507.into(), &"runner".into(), &1.into()));
    assert!(run["duration_ms"].is_u64() && run["detail"] == body[..200]);
    assert_eq!(runner.log_lines("job did not succeed")[0]["detail"], run["detail"]);

    for (code, shown) in [job(&["history", "work"]), outcome(&mut operator.cli(&["status"]))] {
        assert!(code == 0 && shown.contains("507") && shown.contains("disk [2J full 缓"), "{shown}");
    }
    assert_eq!(job(&["pause", "work"]).0, 0);
    assert!(job(&["list"]).1.contains("paused since"));
    assert!(job(&["resume", "work"]).1.starts_with("work runs next at"));
    assert_eq!(job(&["cancel", "work"]), (1, "tenure: no run is open or waiting\n".into()));
    assert_eq!(job(&["history", "other"]), (1, "tenure: no job has that name\n".into()));
}

#[test]
fn an_app_that_cannot_be_reached_makes_its_job_overdue_and_is_logged_once() {
    let (redis, mut app) = (Redis::start(), App::start());
    app.crash();
    let agent = pod("pod", &redis.url(), &app, "every: 200ms");
    until("it to be overdue", || agent.metric("tenure_job_overdue_seconds") > 4.0);
    assert!(agent.await_line("undelivered")["detail"].as_str().unwrap().contains("cannot connect to localhost"));
    assert_eq!(agent.log_lines("job did not succeed").len(), 1);
    app.revive();
    until("it to be on time", || agent.metric("tenure_job_overdue_seconds") < 1.0 && agent.job()["failing"] == false);
}

#[test]
fn jitter_delays_a_run_but_not_its_scheduled_time() {
    let (redis, starts) = (Redis::start(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let noted = starts.clone();
    let app = App::answering(move |call| {
        noted.lock().unwrap().push(Timestamp::now().duration_since(call.scheduled()).as_millis());
        200
    });
    let _agent = pod("pod", &redis.url(), &app, "every: 300ms, jitter: 300ms");
    let calls = app.await_calls(30);
    assert!(calls.iter().all(|call| call.scheduled().as_millisecond() % 300 == 0));
    assert!(starts.lock().unwrap().iter().filter(|delay| **delay >= 100).count() >= 8);
}
