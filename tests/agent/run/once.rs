//! `tenure run --once` and `--lock`: exit codes, and when a claim is spent.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use jiff::{Timestamp, ToSpan};
use tempfile::TempDir;

use crate::support::agent::{Agent, outcome};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Process, Signal, together, until};

fn run(agent: &Agent, flags: &str, command: &[&str]) -> Command {
    let mut run = agent.cli(&["run"]);
    run.args(flags.split(' ')).arg("--").args(command);
    run
}

fn echo(agent: &Agent, flags: &str) -> (i32, String) {
    outcome(&mut run(agent, flags, &["echo", "ran"]))
}

fn ran() -> (i32, String) {
    (0, "ran\n".into())
}

#[test]
fn a_busy_lock_exits_75_and_a_claim_for_another_pod_0() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    let both = "--once job --key k --lock db --timeout 2s";
    let (held, _) = group[0].hold("db");
    for flags in ["--lock db --wait 100ms", both] {
        assert_eq!(echo(&group[1], flags), (75, "tenure: not run, as pod-0 holds the lock db\n".into()));
    }
    assert_eq!(echo(&group[1], "--lock db --conflict-exit-code 0 --quiet"), (0, String::new()));
    drop(held);
    until("the lock to be free", || group[0].ask("GET /locks/db").json["holder"].is_null());
    let outcomes = together(group.iter(), |agent| echo(agent, both));
    assert!(outcomes.iter().all(|(code, _)| *code == 0), "{outcomes:?}");
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == ran()).count(), 1, "{outcomes:?}");
    assert_eq!(echo(&group[1], "--once job --key k -q -E 9"), (9, String::new()));

    group[2].ask("POST /standby");
    assert_eq!(echo(&group[2], "--once job --key new"), (0, "tenure: skipped, as this pod is on standby\n".into()));
    assert_eq!(echo(&group[2], "--once job --key new -E 9").0, 9);

    group.relays[0].cut();
    let (code, text) = echo(&group[0], &format!("{both} --quiet -E 0"));
    assert!(code == 75 && text.contains("cannot tell"), "{code} {text}");
    for wrong in ["--once job --every soon", "--lock db --lease 2d", "--lease 1m", "-E 1", "--lock db -E 256"] {
        assert_eq!(echo(&group[1], wrong).0, 2, "{wrong}");
    }
}

#[test]
fn a_limit_lets_that_many_commands_run_and_another_limit_is_a_usage_error() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let mut running = [(); 2].map(|()| Process::spawn(&mut run(&agent, "--lock db --limit 2", &["sleep", "60"])));
    until("both to run", || agent.status()["locks"]["count"] == 2);
    assert_eq!(echo(&agent, "--lock db --limit 2"), (75, "tenure: not run, as all 2 permits of db are taken\n".into()));
    let (code, text) = echo(&agent, "--lock db --limit 3 --wait 1m");
    assert!(code == 2 && text.contains("in use with limit=2"), "{code} {text}");
    for wrong in ["--limit 2", "--lock db --limit 0", "--lock db --limit 257"] {
        assert_eq!(echo(&agent, wrong).0, 2, "{wrong}");
    }
    running[0].signal(Signal::TERM);
    assert_eq!(echo(&agent, "--lock db --limit 2 --wait 1m -q"), ran());
    running[1].signal(Signal::TERM);
    running.iter_mut().for_each(|command| _ = command.exit());
}

#[test]
fn a_claim_is_spent_only_on_a_command_that_started() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let folder = TempDir::new().unwrap();
    let script = |name: &str, text: &str, mode| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let claim = "--once job --every 1h";
    for (program, code) in [
        ("no-such-program".into(), 127),
        (script("not-executable", "#!/bin/sh\n", 0o644), 126),
        (folder.path().to_str().unwrap().into(), 126),
        (script("crlf", "#!/bin/sh\r\n", 0o755), 127),
    ] {
        let (got, text) = outcome(&mut run(&agent, claim, &[&program]));
        assert!(got == code && text.contains("cannot run"), "{program}: {got} {text}");
    }

    let _held = agent.hold("db");
    let mut waiting = Process::spawn(&mut run(&agent, &format!("{claim} --lock db --wait 1h"), &["true"]));
    until("the claim", || redis.get::<bool>("HEXISTS tenure:{test} c:job\tevery"));
    waiting.signal(Signal::TERM);
    assert_eq!(waiting.exit().code(), Some(143));

    let fail = ["sh", "-c", "exit 127"];
    assert_eq!(outcome(&mut run(&agent, &format!("{claim} --give-back-on-failure"), &fail)).0, 127);
    assert_eq!(outcome(&mut run(&agent, claim, &fail)).0, 127);
    assert_eq!(echo(&agent, claim), (0, "tenure: skipped, as a has job\n".into()));

    let succeed = "--once job --key k --give-back-on-failure --quiet";
    assert_eq!([echo(&agent, succeed), echo(&agent, succeed)], [ran(), (0, String::new())]);
}

#[test]
fn a_claim_that_crosses_a_signal_is_given_back() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 1);
    group.relays[0].delay_request("c:job");
    let mut wrapper = Process::spawn(&mut run(&group[0], "--once job --key k", &["true"]));
    group.relays[0].await_delay();
    // It wakes to find both the grant and the signal.
    wrapper.signal(Signal::STOP);
    group.relays[0].deliver_delayed();
    assert_eq!(group[0].ask("POST /once/job?key=k").status, 409);
    wrapper.signal(Signal::TERM);
    wrapper.signal(Signal::CONT);
    assert_eq!(wrapper.exit().code(), Some(143));
    group[0].ask("POST /once/job?key=k").token();
}

#[test]
fn the_schedule_is_read_in_the_local_zone() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    // Far from now in each zone, so that no call comes before its time and the next after.
    let month = Timestamp::now().in_tz("UTC").unwrap().checked_add(6.months()).unwrap().month();
    let cron = format!("0 9 15 {month} *");
    for (job, variables, flag, zone) in [
        ("tz", &[("TZ", "Asia/Shanghai")][..], "", "Asia/Shanghai"),
        ("crontab", &[("TZ", "Asia/Shanghai"), ("CRON_TZ", "Asia/Tokyo")], "", "Asia/Tokyo"),
        ("east", &[("CRON_TZ", "GMT+8")], "", "Asia/Shanghai"),
        ("posix", &[("TZ", "GMT+8")], "", "-08:00"),
        ("west", &[], "--tz -03:30", "-03:30"),
        ("flag", &[("TZ", "Asia/Shanghai")], "--tz=UTC", "UTC"),
    ] {
        let mut run = agent.cli(&["run", "--once", job, "--cron", &cron]);
        run.args(flag.split_whitespace()).args(["--", "echo", "ran"]).envs(variables.iter().copied());
        assert_eq!(outcome(&mut run), ran());
        assert_eq!(agent.ask(&format!("POST /once/{job}?cron={}&tz={zone}", cron.replace(' ', "+"))).status, 409);
    }
    let (code, text) = outcome(run(&agent, "--once job --cron @daily", &["true"]).env("TZ", "Europe/Berlim"));
    assert!(code == 2 && text.contains("give --tz"), "{text}");
    let needs_none = ["run", "--once=job", "--cron=CRON_TZ=UTC @daily", "--", "echo", "ran"];
    assert_eq!(outcome(agent.cli(&needs_none).env("TZ", "Europe/Berlim")), ran());
    assert!(echo(&agent, "--once job --every 1m --tz UTC").1.contains("--tz"));
}
