//! A real `tenure agent` process.

use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::http::{Client, Response};
use super::{Port, Process, eventually, until};

pub const LEASE: &str = "2s";

pub fn tenure() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenure"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
    command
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
    pub fn with(id: &str, flags: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let mut command = tenure();
        command
            .arg("agent")
            .args(flags)
            .env("TENURE_NAME", "test")
            .env("TENURE_LEASE", LEASE)
            .env("TENURE_LOG_FORMAT", "json");
        Self::launch(id, command)
    }

    pub fn launch(id: &str, mut command: Command) -> Self {
        let (port, metrics_port, log) = (Port::reserve(), Port::reserve(), NamedTempFile::new().unwrap());
        command.env("TENURE_ID", id).env("TENURE_LISTEN", port.number.to_string());
        command
            .env("TENURE_METRICS_LISTEN", format!("127.0.0.1:{}", metrics_port.number))
            .stderr(log.reopen().unwrap());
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
