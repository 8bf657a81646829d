//! Password and certificate files that never finish reading. A pipe stands in for a hung volume.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use crate::commands::check;
use crate::support::agent::{Agent, outcome, tenure};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, until};
use crate::tls::Certificates;

fn turn_into_a_pipe(path: &str) {
    let pipe = format!("{path}.pipe");
    assert_eq!(outcome(Command::new("mkfifo").arg(&pipe)).0, 0);
    std::fs::rename(pipe, path).unwrap();
}

fn threads(agent: &Agent) -> usize {
    std::fs::read_dir(format!("/proc/{}/task", agent.process.0.id())).unwrap().count()
}

fn stops_on_a_signal(agent: &mut Agent) {
    agent.process.signal(Signal::TERM);
    assert!(agent.process.exit().success());
}

#[test]
fn a_password_file_that_hangs_costs_nothing_and_may_be_replaced() {
    let (redis, files) = (Redis::start(), Certificates::new());
    let file = files.path("password");
    redis.run("ACL SETUSER app on >old ~* &* +@all");
    std::fs::write(&file, "old").unwrap();
    let mut group =
        Group::with(1, &["--redis", &redis.url(), "--redis-username", "app", "--redis-password-file", &file]);
    let before = threads(&group[0]);
    turn_into_a_pipe(&file);
    redis.run("CLIENT KILL USER app");
    group.is_undisturbed();
    assert!(threads(&group[0]) <= before + 1, "threads pile up");

    std::fs::remove_file(&file).unwrap();
    std::fs::write(&file, "new").unwrap();
    redis.run("ACL SETUSER app >new <old");
    group.is_undisturbed();
    stops_on_a_signal(&mut group[0]);
}

#[test]
fn a_ca_file_that_hangs_costs_nothing() {
    let files = Certificates::new();
    files.self_sign("own");
    let (server, file) = (files.serve("own", ""), files.path("own.pem"));
    let mut group = Group::with(1, &["--redis", &server.url, "--redis-ca-file", &file]);
    turn_into_a_pipe(&file);
    group.is_undisturbed();
    stops_on_a_signal(&mut group[0]);
}

#[test]
fn system_roots_that_hang_are_explained_and_stall_nothing() {
    let files = Certificates::new();
    files.self_sign("own");
    let (server, roots) = (files.serve("own", ""), files.path("roots.pem"));
    turn_into_a_pipe(&roots);
    let mut command = tenure();
    command.args(["agent", "--name", "test", "--lease", "1s", "--redis", &server.url]).env("SSL_CERT_FILE", roots);
    let mut agent = Agent::launch("a", command);
    until("the cause", || agent.log().contains("does not end") && agent.status().to_string().contains("does not end"));
    stops_on_a_signal(&mut agent);
}

#[test]
fn a_file_that_hangs_from_the_start_is_a_wrong_setting() {
    let (redis, files) = (Redis::start(), Certificates::new());
    turn_into_a_pipe(&files.path("password"));
    let (code, text) = check(&["--redis", &redis.url(), "--redis-password-file", &files.path("password")]);
    assert!(code == 2 && text.contains("--redis-password-file: reading"), "{text}");
}

#[test]
fn a_rotated_password_arrives_though_every_read_is_overdue() {
    const SLOWER_THAN_ANY_TIMEOUT: Duration = Duration::from_millis(400);
    let (redis, files) = (Redis::start(), Certificates::new());
    let file = files.path("password");
    redis.run("ACL SETUSER app on >old ~* &* +@all");
    std::fs::write(&file, "old").unwrap();
    let url = redis.url().replace("//", "//app:@");
    let agent = Agent::with("a", &["--redis", &url, "--redis-password-file", &file, "--lease", "1s"]);
    agent.await_term();
    turn_into_a_pipe(&file);
    redis.run("ACL SETUSER app >new <old");
    agent.await_reason("redis_unreachable");
    let slow_volume = move || {
        // Opening waits for a read. The next read gets a pipe of its own.
        while let Ok(mut pipe) = OpenOptions::new().write(true).open(&file) {
            turn_into_a_pipe(&file);
            std::thread::spawn(move || {
                std::thread::sleep(SLOWER_THAN_ANY_TIMEOUT);
                pipe.write_all(b"new")
            });
        }
    };
    std::thread::spawn(slow_volume);
    until("the new password to be used", || agent.status()["redis"]["reachable"] == true);
}
