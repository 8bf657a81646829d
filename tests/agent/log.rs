//! The log, and a stderr that nobody reads.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::jobs::config;
use crate::support::agent::Agent;
use crate::support::redis::Redis;
use crate::support::{PATIENCE, Signal, until};

/// A stderr on which the very first write blocks, and the end that could read it.
fn full_stderr() -> (OwnedFd, UnixStream) {
    let (mut stderr, reader) = UnixStream::pair().unwrap();
    stderr.set_nonblocking(true).unwrap();
    while stderr.write(b"\n").is_ok() {}
    stderr.set_nonblocking(false).unwrap();
    reader.set_read_timeout(Some(PATIENCE)).unwrap();
    (stderr.into(), reader)
}

fn entries(reader: UnixStream) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(reader).lines().map(|line| line.expect("the log went silent"));
    lines.filter(|line| !line.is_empty()).map(|line| serde_json::from_str(&line).unwrap())
}

#[test]
fn an_agent_whose_stderr_is_not_read_leads_and_obeys_sigterm() {
    let redis = Redis::start();
    let (stderr, _unread) = full_stderr();
    let mut agent = Agent::logging_to(stderr, "a", &["--redis", &redis.url()]);
    agent.keeps(agent.await_term());
    agent.stop();
}

#[test]
fn an_agent_whose_stderr_is_not_read_can_exit_with_an_error() {
    let redis = Redis::start();
    let (stderr, _unread) = full_stderr();
    let mut agent = Agent::logging_to(stderr, "a", &["--redis", &redis.url()]);
    let _keeps_it_running = agent.hold("a");
    agent.process.signal(Signal::TERM);
    agent.await_reason("shutting_down");
    agent.process.signal(Signal::TERM);
    assert_eq!(agent.process.exit().code(), Some(1));
}

#[test]
fn an_agent_whose_stderr_is_closed_leads_and_obeys_sigterm() {
    let redis = Redis::start();
    let (stderr, _) = full_stderr();
    let mut agent = Agent::logging_to(stderr, "a", &["--redis", &redis.url()]);
    agent.await_term();
    agent.stop();
}

#[test]
fn lines_that_find_no_room_are_counted_once_stderr_is_read_again() {
    const EDITS: u64 = 20;
    let (redis, config) = (Redis::start(), config(""));
    let (stderr, reader) = full_stderr();
    let agent = Agent::logging_to(stderr, "a", &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()]);
    agent.await_term();
    // A refusal quotes the name that is too long, which makes each a line of 50 kB.
    for edit in 0..EDITS {
        let name = format!("edit-{edit}-{}", "x".repeat(50_000));
        std::fs::write(&config, format!("jobs: [{{name: {name}, url: 'http://localhost:1', every: 1h}}]")).unwrap();
        agent.process.signal(Signal::HUP);
        until("the refusal", || agent.status()["config_error"].to_string().contains(&format!("edit-{edit}-")));
    }
    let mut refusals = 0;
    let notice = entries(reader).find(|entry| {
        refusals += u64::from(entry["reason"].to_string().contains("edit-"));
        entry["dropped"].is_u64()
    });
    let dropped = notice.unwrap()["dropped"].as_u64().unwrap();
    assert!((1..EDITS).contains(&refusals) && refusals + dropped >= EDITS, "{refusals} kept, {dropped} dropped");
}

#[test]
fn alone_the_log_is_whole_up_to_the_exit() {
    let redis = Redis::start();
    let (stderr, reader) = full_stderr();
    let mut agent = Agent::logging_to(stderr, "a", &["--redis", &redis.url()]);
    agent.await_term();
    agent.process.signal(Signal::TERM);
    // Reading starts only now, so that the lines are still waiting when the agent is ready to exit.
    until("the agent to wind up", || agent.term().is_none());
    let messages: Vec<_> =
        entries(reader).map(|mut entry| entry["message"].take()).take_while(|message| message != "stopped").collect();
    assert!(messages[0] == "started" && messages.contains(&"shutting down".into()), "{messages:?}");
    assert!(agent.process.exit().success());
}
