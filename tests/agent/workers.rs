//! Workers: processes that define a job and take its runs.

use serde_json::Value;

use crate::support::agent::Agent;
use crate::support::app::App;
use crate::support::group::Group;
use crate::support::http::Response;
use crate::support::jobs::{NEVER, pod};
use crate::support::redis::Redis;
use crate::support::{eventually, together, until};

fn take(agent: &Agent, keys: &str) -> Value {
    let next = || Some(agent.ask(&format!("POST /jobs/work/next?{keys}"))).filter(|answer| answer.status != 204);
    let answer = eventually("a run", next);
    assert_eq!(answer.json["token"], answer.token());
    answer.json
}

fn renew(agent: &Agent, run: &Value) -> Response {
    agent.ask(&format!("POST /jobs/work/renew?token={}", run["token"]))
}

fn finish(agent: &Agent, run: &Value, outcome: &str) -> u16 {
    agent.ask(&format!("POST /jobs/work/finish?token={}&outcome={outcome}", run["token"])).status
}

#[test]
fn several_workers_on_several_pods_share_the_times_and_each_runs_once() {
    let redis = Redis::start();
    let group = Group::with(2, &["--redis", &redis.url()]);
    let times = together([0, 0, 1, 1], |pod| {
        let runs = (0..5).map(|_| {
            let run = take(&group[pod], "every=100ms&catchUp=all");
            assert_eq!(finish(&group[pod], &run, "succeeded"), 204);
            assert_eq!(run["idempotency_key"], format!("work@{}", run["scheduled"].as_str().unwrap()));
            run["scheduled"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
        });
        runs.collect::<Vec<_>>()
    });
    let mut times = times.concat();
    times.sort_unstable();
    assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 100), "{times:?}");
    until("the count", || group[0].metric("tenure_job_runs_total \"succeeded") == 20.0);
}

#[test]
fn a_retry_comes_though_its_pause_is_longer_than_each_request_of_the_worker() {
    let redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    for attempt in 1..=3 {
        let run = take(&agent, "every=1s&retries=2&wait=100ms");
        assert_eq!(run["attempt"], attempt);
        assert_eq!(finish(&agent, &run, "failed"), 204);
    }
}

#[test]
fn a_worker_keeps_its_run_by_renewing_even_while_redis_is_away() {
    let mut redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    let keys = "every=3650d&lease=2s";
    assert_eq!(agent.ask(&format!("POST /jobs/work/next?{keys}&wait=0")).status, 204);
    agent.await_job();
    agent.ask("POST /jobs/work/run");
    let run = take(&agent, keys);
    redis.process.kill();
    for _ in 0..15 {
        let renewal = renew(&agent, &run);
        assert!((1_000..=2_000).contains(&renewal.json["expires_in_ms"].as_u64().unwrap()), "{renewal:?}");
    }
    assert_eq!(finish(&agent, &run, "succeeded"), 204);
    redis.restart();
    assert!(Agent::start("other", &redis.url()).await_outcome("succeeded")["duration_ms"].as_u64() > Some(2_000));
}

#[test]
fn a_worker_that_hangs_up_is_interrupted_long_before_its_lease_ends() {
    let redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    let keys = "every=1s&lease=1h&retries=2";
    let mut run = take(&agent, keys);
    for hold in [false, true] {
        let mut renewal = agent.begin(&format!("POST /jobs/work/renew?token={}&hold={hold}", run["token"]));
        if hold {
            renewal.receive().unwrap();
            assert_eq!(renewal.next().unwrap()["token"], run["token"]);
        } else {
            // The agent has taken up the renewal by the time that it answers a later request.
            agent.status();
        }
        drop(renewal);
        let retry = take(&agent, keys);
        assert_eq!(
            (&retry["scheduled"], &agent.await_line("interrupted")["token"]),
            (&run["scheduled"], &run["token"])
        );
        assert_eq!((renew(&agent, &run).status, finish(&agent, &run, "succeeded")), (409, 409));
        run = retry;
    }
}

#[test]
fn hanging_up_on_one_renewal_does_no_harm_while_another_is_open() {
    let redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    let run = take(&agent, "every=1s");
    let [old, mut new] = [(); 2].map(|()| {
        let mut renewal = agent.begin(&format!("POST /jobs/work/renew?token={}&hold=true", run["token"]));
        renewal.receive().unwrap();
        renewal
    });
    drop(old);
    (0..3).for_each(|_| assert_eq!(new.next().unwrap()["token"], run["token"]));
}

#[test]
fn a_worker_that_falls_silent_loses_its_run_only_once_it_has_expired() {
    let redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    let keys = "every=200ms&lease=2s";
    let run = take(&agent, keys);
    take(&agent, keys);
    let line = agent.await_line("interrupted");
    assert!(line["token"] == run["token"] && line["duration_ms"].as_u64() >= run["expires_in_ms"].as_u64());
}

#[test]
fn a_worker_is_told_to_stop_and_its_run_stays_open_until_it_has() {
    let redis = Redis::start();
    let group = Group::with(2, &["--redis", &redis.url()]);
    for (keys, reason) in [("every=200ms", "cancelled"), ("every=200ms&timeout=1s&onTimeout=abandon", "timed_out")] {
        let run = take(&group[0], keys);
        if reason == "cancelled" {
            until("the cancel", || group[1].ask("POST /jobs/work/cancel").status == 202);
        }
        let stop = eventually("the stop", || Some(renew(&group[0], &run)).filter(|answer| answer.status == 409));
        assert_eq!(stop.json["reason"], reason);
        assert_eq!(group[1].ask(&format!("POST /jobs/work/next?{keys}&wait=1s")).status, 204);
        assert_eq!(finish(&group[0], &run, "failed"), 204);
        assert_eq!(group[1].await_line(reason)["token"], run["token"]);
    }
}

#[test]
fn a_missing_worker_is_overdue_and_its_time_runs_when_it_returns() {
    let redis = Redis::start();
    let mut agent = Agent::start("pod", &redis.url());
    let second = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 6).unwrap();
    let keys = format!("cron={}&tz=UTC", second.strftime("%S+%M+%H+*+*+*"));
    agent.ask(&format!("POST /jobs/work/next?{keys}&wait=0"));
    agent.await_job();
    agent.restart();
    until("it to be overdue", || agent.job()["overdue_ms"].as_u64() > Some(3_000));
    assert_eq!(take(&agent, &keys)["scheduled"], second.to_string());
}

#[test]
fn a_workers_job_is_checked_and_can_be_withdrawn() {
    let (redis, app) = (Redis::start(), App::start());
    let agent = pod("pod", &redis.url(), &app, NEVER);
    for (request, status, cause) in [
        ("POST /jobs/work/next?every=1s", 409, "settings"),
        ("DELETE /jobs/work", 409, "settings"),
        ("DELETE /jobs/a%2Fb", 404, "no job"),
        ("POST /jobs/a%2Fb/next", 400, "cron or every"),
        ("POST /jobs/a%2Fb/next?every=1s&retries=many", 400, "retries must"),
        ("POST /jobs/a%2Fb/next?every=1s&url=x", 400, "unknown parameter"),
        ("POST /jobs/a%2Fb/next?every=1h&wait=0", 204, ""),
        ("GET /jobs/a/b", 200, "\"worker\":true"),
    ] {
        let answer = agent.ask(request);
        assert!(answer.status == status && answer.text.contains(cause), "{request}: {answer:?}");
    }
    until("it to be stored", || agent.ask("POST /jobs/a/b/pause").status == 200);
    assert_eq!(agent.ask("DELETE /jobs/a%2Fb").status, 204);
    until("its removal", || agent.ask("GET /jobs/a%2Fb").status == 404);
}
