//! The config file after the start: SIGHUP, and files that must not cost the lease.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::agent::{Agent, outcome};
use crate::support::redis::Redis;
use crate::support::{Process, Signal, until};

/// A leader with a config file that has the job `first`.
struct Pod {
    agent: Agent,
    token: u64,
    config: PathBuf,
    _folder: TempDir,
    _redis: Redis,
}

fn job(name: &str, settings: &str) -> String {
    format!("jobs: [{{name: {name}, cron: '@yearly', url: 'http://localhost:1', {settings}}}]")
}

fn with_headers(count: usize) -> String {
    let headers: Vec<_> = (0..count).map(|number| format!("h{number}: a")).collect();
    job("many", &format!("headers: {{{}}}", headers.join(", ")))
}

/// Makes every `open` of the file hang, as on a hung volume, until the process is dropped.
pub fn hang(file: &Path) -> Process {
    let take_file_lease = "import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('hung', flush=True)
signal.pause()";
    let mut python = Command::new("python3");
    let mut holder = Process::spawn(python.args(["-c", take_file_lease]).arg(file).stdout(Stdio::piped()));
    let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
    assert_eq!(said.expect("no lease on the file").unwrap(), "hung");
    holder
}

impl Pod {
    fn start() -> Self {
        let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
        let config = folder.path().join("config.yaml");
        std::fs::write(&config, job("first", "")).unwrap();
        let agent = Agent::with("a", &["--redis", &redis.url(), "--config", config.to_str().unwrap()]);
        Self { token: agent.await_term(), agent, config, _folder: folder, _redis: redis }
    }

    /// Swaps in whatever `create` makes, in one step, as the kubelet does.
    fn swap_config(&self, create: impl FnOnce(&PathBuf)) {
        let draft = self.config.with_extension("draft");
        create(&draft);
        std::fs::rename(draft, &self.config).unwrap();
    }

    fn edit(&self, text: &str) {
        self.swap_config(|draft| std::fs::write(draft, text).unwrap());
    }

    #[track_caller]
    fn await_error(&self, cause: &str) {
        until(cause, || self.agent.status()["config_error"].as_str().is_some_and(|error| error.contains(cause)));
        assert_eq!(self.agent.metric("tenure_config_valid"), 0.0);
    }

    #[track_caller]
    fn await_job(&self, name: &str) {
        until(&format!("the job {name}"), || {
            let status = self.agent.status();
            status["jobs"][0]["name"] == name && status["config_error"].is_null()
        });
    }

    fn hang_config(&self) -> Process {
        let mut holder = None;
        // A copy, as the kernel refuses a lease on a file that the agent happens to have open.
        self.swap_config(|draft| {
            std::fs::copy(&self.config, draft).unwrap();
            holder = Some(hang(draft));
        });
        holder.unwrap()
    }

    fn proc(&self, path: &str) -> PathBuf {
        format!("/proc/{}/{path}", self.agent.process.0.id()).into()
    }

    fn threads(&self) -> usize {
        std::fs::read_dir(self.proc("task")).unwrap().count()
    }

    /// The CPU time in a `stat` file, in clock ticks.
    fn cpu_ticks(&self, stat: &str) -> u64 {
        let text = std::fs::read_to_string(self.proc(stat)).unwrap();
        let user_and_system = text.split(' ').skip(13).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }
}

#[test]
fn a_file_that_becomes_a_fifo_is_reported_until_it_is_a_file_again() {
    let pod = Pod::start();
    pod.swap_config(|draft| assert!(Command::new("mkfifo").arg(draft).status().unwrap().success()));
    pod.await_error("cannot read");
    pod.agent.keeps(pod.token);
    assert_eq!(pod.agent.status()["jobs"][0]["name"], "first");
    pod.edit(&job("second", ""));
    pod.await_job("second");
}

#[test]
fn a_read_that_hangs_costs_no_lease_no_thread_and_no_shutdown() {
    let mut pod = Pod::start();
    let threads = pod.threads();
    let hang = pod.hang_config();
    pod.await_error("cannot read");
    drop(hang);
    pod.await_job("first");

    let _hang = pod.hang_config();
    pod.await_error("cannot read");
    for _ in 0..2 {
        pod.agent.process.signal(Signal::HUP);
        pod.agent.keeps(pod.token);
    }
    assert_eq!(pod.threads(), threads);
    pod.agent.stop();
}

#[test]
fn sighup_reloads_the_file_without_waiting_for_a_change() {
    let pod = Pod::start();
    pod.agent.process.signal(Signal::HUP);
    until("the reload", || pod.agent.log().contains("reloaded the config file"));
    pod.edit(&job("second", ""));
    pod.agent.process.signal(Signal::HUP);
    pod.await_job("second");
    assert_eq!(pod.agent.term(), Some(pod.token));
}

#[test]
fn an_emptied_file_keeps_its_jobs_and_an_empty_list_removes_them() {
    let pod = Pod::start();
    pod.edit("");
    pod.await_error("is empty");
    assert_eq!(pod.agent.status()["jobs"][0]["name"], "first");
    pod.edit("jobs: []");
    until("the removal", || pod.agent.status()["jobs"][0].is_null());
}

#[test]
fn sighup_does_no_harm_without_a_file() {
    let redis = Redis::start();
    let mut agent = Agent::start("a", &redis.url());
    let token = agent.await_term();
    agent.process.signal(Signal::HUP);
    agent.keeps(token);
    agent.stop();
}

#[test]
fn too_many_headers_are_refused_at_a_reload_and_at_the_start() {
    let pod = Pod::start();
    let limit = "job \"many\": there can be at most 1000 headers";
    pod.edit(&with_headers(40_000));
    pod.await_error(limit);
    let (code, text) = outcome(pod.agent.cli(&["agent", "--config"]).arg(&pod.config));
    assert!(code == 2 && text.contains(limit), "{text}");
    pod.edit(&with_headers(1000));
    pod.await_job("many");
}

#[test]
fn the_largest_file_is_not_parsed_on_the_thread_that_renews() {
    let pod = Pod::start();
    let main_thread = format!("task/{}/stat", pod.agent.process.0.id());
    let (main_before, all_before) = (pod.cpu_ticks(&main_thread), pod.cpu_ticks("stat"));
    let list = "1234, ".repeat(174_000);
    for round in 1..=5 {
        pod.edit(&job("large", &format!("body: [{list}]")));
        pod.agent.process.signal(Signal::HUP);
        until("the reload", || pod.agent.log().matches("reloaded the config file").count() >= round);
    }
    // Shares of CPU time do not depend on how busy the machine is.
    let (main, all) = (pod.cpu_ticks(&main_thread) - main_before, pod.cpu_ticks("stat") - all_before);
    assert!(2 * main < all, "the main thread spent {main} of {all} ticks");
    assert_eq!(pod.agent.term(), Some(pod.token));
}
