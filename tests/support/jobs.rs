//! Agents with the job `work`, and an app whose runs end when the test says so.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use jiff::Timestamp;
use serde_json::Value;

use super::agent::{Agent, Version};
use super::app::{App, Call};
use super::{eventually, preload, until};

/// A schedule that never comes during a test.
pub const NEVER: &str = "every: 3650d";

/// An agent whose job calls `url`. `keys` are the job's others, as in a YAML flow mapping.
pub fn command(redis_url: &str, url: &str, keys: &str) -> std::process::Command {
    let mut command = Version::Current.agent(&["--redis", redis_url]);
    command.env("TENURE_JOBS", format!("[{{name: work, url: '{url}', {keys}}}]"));
    command
}

pub fn pod(id: &str, redis_url: &str, app: &App, keys: &str) -> Agent {
    Agent::launch(id, command(redis_url, &app.url(), keys))
}

pub fn pod_with_clock(id: &str, redis_url: &str, app: &App, keys: &str, ahead_ms: i64) -> Agent {
    let mut command = command(redis_url, &app.url(), keys);
    command.env("LD_PRELOAD", &*preload::WALL_CLOCK_SHIM).env("WALL_CLOCK_AHEAD_MS", ahead_ms.to_string());
    Agent::launch(id, command)
}

impl Call {
    pub fn scheduled(&self) -> Timestamp {
        self.headers["idempotency-key"].rsplit_once('@').unwrap().1.parse().unwrap()
    }

    pub fn token(&self) -> u64 {
        self.headers["tenure-token"].parse().unwrap()
    }
}

impl Agent {
    pub fn job(&self) -> Value {
        self.ask("GET /jobs/work").json
    }

    /// Waits until the job is in force, and this agent knows it.
    pub fn await_job(&self) {
        until("the job to exist", || self.ask("POST /jobs/work/resume").status == 200);
    }

    /// Waits until the last run that is not a skip has `outcome`, and returns it.
    #[track_caller]
    pub fn await_outcome(&self, outcome: &str) -> Value {
        let last_run = || Some(self.job()["last_run"].take()).filter(|run| run["outcome"] == outcome);
        eventually(&format!("{} to show {outcome}", self.id), last_run)
    }

    /// Waits until the history has a line with `outcome`, and returns the newest.
    #[track_caller]
    pub fn await_line(&self, outcome: &str) -> Value {
        let line = || self.job()["runs"].as_array()?.iter().find(|run| run["outcome"] == outcome).cloned();
        eventually(&format!("{} to list {outcome}", self.id), line)
    }

    pub fn log_lines(&self, message: &str) -> Vec<Value> {
        let log = self.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"] == message).collect()
    }
}

/// It works on, whether or not its caller has hung up.
pub struct SlowApp {
    pub app: App,
    statuses: mpsc::Sender<u16>,
    most_at_once: Arc<AtomicUsize>,
}

impl SlowApp {
    pub fn start() -> Self {
        let (statuses, waiting) = mpsc::channel();
        let (waiting, at_once, most_at_once) =
            (Mutex::new(waiting), AtomicUsize::new(0), Arc::<AtomicUsize>::default());
        let most = most_at_once.clone();
        let app = App::answering(move |_| {
            most.fetch_max(at_once.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            let status = waiting.lock().unwrap().recv().unwrap_or(200);
            at_once.fetch_sub(1, Ordering::SeqCst);
            status
        });
        Self { app, statuses, most_at_once }
    }

    /// Ends the oldest run.
    pub fn answer(&self, status: u16) {
        self.statuses.send(status).unwrap();
    }

    pub fn most_at_once(&self) -> usize {
        self.most_at_once.load(Ordering::SeqCst)
    }
}

impl std::ops::Deref for SlowApp {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}
