//! `tenure run`.

use tempfile::NamedTempFile;

use crate::support::agent::{Agent, outcome};
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Process, Signal, eventually, together, until};

/// A command that ignores SIGTERM and has a child. Each start adds "token, its id, its child's id".
struct Stubborn {
    wrapper: Process,
    starts: NamedTempFile,
}

impl Stubborn {
    fn under(agent: &Agent, flags: &[&str]) -> Self {
        let starts = NamedTempFile::new().unwrap();
        let script = r#"trap '' TERM; sleep 100 & echo "$TENURE_TOKEN $$ $!" >>"$0"; wait"#;
        Self {
            wrapper: Process::spawn(
                agent.cli(&["run"]).args(flags).args(["--", "sh", "-c", script]).arg(starts.path()),
            ),
            starts,
        }
    }

    fn start(&self, number: usize) -> Vec<u64> {
        eventually("the command to start", || {
            let text = std::fs::read_to_string(&self.starts).unwrap();
            Some(text.lines().nth(number)?.split(' ').map(|word| word.parse().unwrap()).collect())
        })
    }
}

#[track_caller]
fn assert_dead(start: &[u64]) {
    for id in &start[1..] {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        assert!(stat.is_empty() || stat.contains(") Z ") || stat.contains(") X "), "still running: {stat}");
    }
}

/// After `fault`, the next holder is granted only once the command is dead.
fn stops_first(fault: fn(&mut Group, &mut Stubborn)) {
    together([false, true], |locked| {
        let redis = Redis::start();
        let mut group = Group::behind_relays(&redis, 2);
        let mut command = Stubborn::under(&group[0], if locked { &["--lock", "x"] } else { &[] });
        let start = command.start(0);
        fault(&mut group, &mut command);
        let next = if locked {
            group[1].hold("x").1
        } else {
            let _resigning = crate::support::http::Client::connect(group[0].port.number).map(|mut client| {
                let _ = client.send("POST /leader/resign", "", "");
                client
            });
            group[1].ask("GET /leader?wait=60s").token()
        };
        assert_dead(&start);
        assert!(next > start[0]);
    });
}

#[test]
fn the_command_stops_first_when_the_agent_freezes() {
    stops_first(|group, _| group[0].process.signal(Signal::STOP));
}

#[test]
fn the_command_stops_first_when_the_agent_is_killed() {
    stops_first(|group, _| group[0].process.kill());
}

#[test]
fn the_command_stops_first_when_its_lock_is_released_by_token() {
    stops_first(|group, command| _ = group[0].ask(&format!("DELETE /locks/x?token={}", command.start(0)[0])));
}

#[test]
fn the_command_stops_first_when_the_wrapper_is_killed() {
    stops_first(|_, command| command.wrapper.kill());
}

#[test]
fn the_command_stops_first_when_the_wrapper_freezes_and_redis_is_lost() {
    stops_first(|group, command| {
        command.wrapper.signal(Signal::STOP);
        group.relays[0].cut();
    });
}

#[test]
fn the_command_runs_only_while_this_pod_leads_and_again_when_it_next_does() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let commands = [0, 1].map(|pod| Stubborn::under(&group[pod], &[]));
    let first = commands[0].start(0);
    assert_eq!(first[0], group.token);
    group.is_undisturbed();
    assert_eq!(std::fs::read_to_string(&commands[1].starts).unwrap(), "");
    group[0].ask("POST /leader/resign");
    let second = commands[1].start(0);
    assert_dead(&first);
    assert_eq!(group[0].ask("POST /leader/transfer?to=pod-0").status, 200);
    assert!(commands[0].start(1)[0] > second[0]);
    assert_dead(&second);
}

#[test]
fn exit_codes_and_signals_pass_through() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    assert_eq!(outcome(&mut agent.cli(&["run", "--", "sh", "-c", "echo hi; exit 7"])), (7, "hi\n".into()));
    assert_eq!(outcome(&mut agent.cli(&["run", "--lock", "a b/c", "--", "sh", "-c", "kill -9 $$"])).0, 137);
    assert_eq!(outcome(&mut agent.cli(&["run", "--", "no-such-program"])).0, 127);
    let ready = NamedTempFile::new().unwrap();
    let script = r#"trap 'exit 42' USR1; echo >"$0"; while :; do sleep 1; done"#;
    let mut wrapper = Process::spawn(agent.cli(&["run", "--lock", "x", "--", "sh", "-c", script]).arg(ready.path()));
    until("the trap", || ready.as_file().metadata().unwrap().len() > 0);
    wrapper.signal(Signal::USR1);
    assert_eq!(wrapper.exit().code(), Some(42));
}

#[test]
fn another_has_it_exits_0_and_cannot_tell_does_not() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    let words = ["run", "--once", "job", "--key", "k", "--lock", "db", "--timeout", "2s", "--", "echo", "ran"];
    assert_eq!(outcome(&mut group[0].cli(&["run", "--once", "job", "--key", "k", "--", "no-such-program"])).0, 127);
    let (held, _) = group[0].hold("db");
    assert_eq!(outcome(&mut group[1].cli(&words)), (0, "tenure: skipped, as pod-0 has db\n".into()));
    drop(held);
    until("the lock to be free", || group[0].ask("GET /locks/db").json["holder"].is_null());
    let outcomes = together(group.iter(), |agent| outcome(&mut agent.cli(&words)));
    assert!(outcomes.iter().all(|(code, _)| *code == 0));
    assert_eq!(outcomes.iter().filter(|(_, text)| text == "ran\n").count(), 1, "{outcomes:?}");
    group.relays[0].cut();
    assert_eq!(outcome(&mut group[0].cli(&words)).0, 75);
    assert_eq!(outcome(&mut group[1].cli(&["run", "--once", "job", "--every", "soon", "--", "true"])).0, 2);
}
