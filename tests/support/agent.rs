//! A real `tenure agent` process.

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::http::{Client, Response};
use super::{Port, Process, Signal, eventually, until};

pub const LEASE: &str = "2s";

#[derive(Clone, Copy, Debug)]
pub enum Version {
    /// Built from this checkout.
    Current,
    /// The last release, which `scripts/tools.sh released` builds.
    Released,
}

impl Version {
    fn program(self) -> PathBuf {
        match self {
            Self::Current => env!("CARGO_BIN_EXE_tenure").into(),
            Self::Released => {
                let cache = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
                let cache = cache.map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
                cache.join("tenure/released/tenure")
            }
        }
    }

    fn command(self) -> Command {
        let mut command = Command::new(self.program());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
        command
    }

    /// The group is `test` and the lease [`LEASE`], unless `flags` say otherwise.
    pub fn agent(self, flags: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.command();
        command.arg("agent").args(flags);
        command.env("TENURE_NAME", "test").env("TENURE_LEASE", LEASE).env("TENURE_LOG_FORMAT", "json");
        command
    }
}

pub fn tenure() -> Command {
    Version::Current.command()
}

/// The exit code, and all that was printed.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

pub struct Agent {
    pub id: String,
    pub port: Port,
    pub metrics_port: Port,
    pub process: Process,
    command: Command,
    log: NamedTempFile,
}

impl Agent {
    pub fn start(id: &str, url: &str) -> Self {
        Self::with(id, &["--redis", url])
    }

    /// The group is `test` and the lease [`LEASE`], unless `flags` say otherwise.
    pub fn with(id: &str, flags: &[impl AsRef<OsStr>]) -> Self {
        Self::launch(id, Version::Current.agent(flags))
    }

    pub fn launch(id: &str, mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.stderr(log.reopen().unwrap());
        Self::spawn(id, command, log)
    }

    /// [`Self::log`] then stays empty.
    pub fn logging_to(stderr: impl Into<Stdio>, id: &str, flags: &[impl AsRef<OsStr>]) -> Self {
        let mut command = Version::Current.agent(flags);
        command.stderr(stderr);
        Self::spawn(id, command, NamedTempFile::new().unwrap())
    }

    fn spawn(id: &str, mut command: Command, log: NamedTempFile) -> Self {
        let (port, metrics_port) = (Port::reserve(), Port::reserve());
        command.env("TENURE_ID", id).env("TENURE_LISTEN", port.number.to_string());
        command.env("TENURE_METRICS_LISTEN", format!("127.0.0.1:{}", metrics_port.number));
        let mut agent = Self { id: id.into(), port, metrics_port, process: Process::spawn(&mut command), command, log };
        agent.await_serving();
        agent
    }

    fn await_serving(&mut self) {
        until("the agent to listen", || {
            assert!(self.process.is_running(), "the agent exited");
            Client::connect(self.port.number).and_then(|mut client| client.ask("GET /readyz")).is_ok()
        });
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.await_serving();
    }

    /// Sends SIGTERM, and checks that it exits cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.exit().success(), "{} did not exit cleanly", self.id);
    }

    /// As in a rollout: stops it, and starts `version` with the same settings and ports.
    pub fn replace_with(&mut self, version: Version) {
        self.stop();
        self.restart_as(version);
    }

    pub fn restart_as(&mut self, version: Version) {
        let mut command = version.command();
        command.args(self.command.get_args());
        command.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stderr(File::options().append(true).open(self.log.path()).unwrap());
        self.command = command;
        self.restart();
    }

    pub fn url(&self) -> String {
        format!("http://localhost:{}", self.port.number)
    }

    /// A `tenure` command that talks to this agent.
    pub fn cli(&self, words: &[&str]) -> Command {
        let mut command = tenure();
        command.env("TENURE_URL", self.url()).args(words);
        command
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port.number).unwrap()
    }

    pub fn ask(&self, line: &str) -> Response {
        self.ask_with(line, "", "")
    }

    pub fn ask_with(&self, line: &str, headers: &str, body: &str) -> Response {
        let mut client = self.client();
        client.send(line, headers, body).unwrap();
        client.receive().unwrap()
    }

    /// Sends a request and leaves its response unread.
    pub fn begin(&self, line: &str) -> Client {
        let mut client = self.client();
        client.send(line, "", "").unwrap();
        client
    }

    /// Takes a lock for as long as the client lives.
    #[track_caller]
    pub fn hold(&self, name: &str) -> (Client, u64) {
        let mut client = self.begin(&format!("POST /locks/{name}?hold=true&wait=60s"));
        let token = client.receive().unwrap().token();
        (client, token)
    }

    pub fn status(&self) -> Value {
        self.ask("GET /status").json
    }

    /// The token, if it says that it leads.
    pub fn term(&self) -> Option<u64> {
        let response = Client::connect(self.port.number).ok()?.ask("GET /leader").ok()?;
        (response.status == 200).then(|| response.token())
    }

    #[track_caller]
    pub fn await_term(&self) -> u64 {
        eventually(&format!("{} to lead", self.id), || self.term())
    }

    #[track_caller]
    pub fn await_reason(&self, reason: &str) {
        until(&format!("{} to say {reason}", self.id), || self.ask("GET /leader").json["reason"] == reason);
    }

    /// Waits until it has renewed for longer than a lease, and checks that it led throughout.
    #[track_caller]
    pub fn keeps(&self, token: u64) {
        let servers =
            self.status()["redis"]["servers"].as_array().unwrap().iter().filter(|server| server["up"] == true).count();
        let target = self.metric("tenure_renewal_duration_seconds_count") + 7.0 * servers.max(1) as f64;
        until("a lease of renewals", || {
            assert_eq!(self.term(), Some(token), "{} lost its term", self.id);
            self.metric("tenure_renewal_duration_seconds_count") >= target
        });
    }

    /// The first series that starts with `name` and, after a space in `name`, holds the rest.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (name, label) = name.split_once(' ').unwrap_or((name, ""));
        let text = self.ask("GET /metrics").text;
        let line = text.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
        line.unwrap_or_else(|| panic!("no {name}")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn changes(&self) -> (f64, f64) {
        (self.metric("tenure_leader_changes_total \"planned"), self.metric("tenure_leader_changes_total \"unplanned"))
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.id, self.log());
        }
    }
}
