//! One job's dealings with the agent: define it, take its runs, and report their ends.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::execution::{Outcome, Terms, execute};
use crate::cli::local::{LocalAgent, complaint, named_path, read};
use crate::crontab::Entry;
use crate::process::{Children, Holding};
use crate::{clock, text};

/// How long one request waits for a run.
const WAIT: Duration = Duration::from_secs(30);
/// Allows for the agent being frozen, on top of any time that it was told to wait.
const AGENT_SLACK: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_millis(250);
/// A refusal can end, as when another job is removed from a full group.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// What the crontab now asks of a worker.
#[derive(Clone)]
pub enum Wanted {
    Runs(Rc<Entry>),
    /// Its line has gone.
    Withdrawn,
    Exit,
}

impl Wanted {
    fn entry(&self) -> Option<&Entry> {
        if let Self::Runs(entry) = self { Some(entry) } else { None }
    }
}

/// Shared by all workers, so that the agent's absence is logged once.
pub struct Agent {
    address: LocalAgent,
    is_away: Cell<bool>,
}

impl Agent {
    pub fn new(address: LocalAgent) -> Self {
        Self { address, is_away: Cell::new(false) }
    }

    /// None, after a pause, if the agent did not answer.
    async fn heard(&self, answer: Result<(StatusCode, Value), String>) -> Option<(StatusCode, Value)> {
        match (&answer, self.is_away.replace(answer.is_err())) {
            (Err(reason), false) => warn!(reason, "waiting for the agent"),
            (Ok(_), true) => info!("the agent answers"),
            _ => {}
        }
        if answer.is_err() {
            sleep(RECONNECT).await;
        }
        answer.ok()
    }
}

#[derive(Deserialize)]
struct Run {
    token: u64,
    scheduled: String,
    attempt: u32,
    idempotency_key: String,
}

pub struct Worker {
    pub name: String,
    pub wanted: watch::Receiver<Wanted>,
    pub agent: Rc<Agent>,
    pub children: Children,
}

impl Worker {
    /// A run in progress is never disturbed by a change in what is wanted.
    pub async fn run(self) {
        let mut changes = self.wanted.clone();
        loop {
            let wanted = changes.borrow_and_update().clone();
            match wanted {
                Wanted::Runs(entry) => {
                    let Some(run) = self.next_run(&entry).await else { continue };
                    let latest = self.wanted.borrow().clone();
                    self.perform(latest.entry().unwrap_or(&entry), run).await;
                }
                Wanted::Withdrawn => tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = self.withdraw() => return,
                },
                Wanted::Exit => return,
            }
        }
    }

    fn path(&self, action: &str) -> String {
        named_path("/jobs", &self.name) + action
    }

    /// None once the line has changed. A run that was handed over just then would be lost if it were not taken.
    async fn next_run(&self, entry: &Entry) -> Option<Run> {
        let keys = entry.keys().cloned().unwrap_or_default();
        let is_outdated = |now: &Wanted| now.entry().map(Entry::keys) != Some(entry.keys());
        let (mut wait, mut last_refusal) = (WAIT, None);
        while !is_outdated(&self.wanted.borrow()) {
            let params: Vec<_> = keys.clone().into_iter().chain([("wait", text::show(wait))]).collect();
            let outdated = async { drop(self.wanted.clone().wait_for(is_outdated).await) };
            let answer = self
                .agent
                .address
                .ask_until(Method::POST, &self.path("/next"), &params, WAIT + AGENT_SLACK, outdated)
                .await;
            if answer.is_err() && is_outdated(&self.wanted.borrow()) {
                break;
            }
            let answer = self.agent.heard(answer).await;
            // After an absence, a prompt answer lets the log say that the agent is back.
            wait = if answer.is_some() { WAIT } else { Duration::ZERO };
            let reason = match answer {
                None | Some((StatusCode::NO_CONTENT, _)) => continue,
                Some((status, body)) => match Run::deserialize(&body) {
                    Ok(run) => return Some(run),
                    Err(_) => complaint(status, &body),
                },
            };
            if last_refusal.as_ref() != Some(&reason) {
                warn!(job = self.name, line = entry.line, reason, "the agent refuses the job");
            }
            last_refusal = Some(reason);
            sleep(AFTER_REFUSAL).await;
        }
        None
    }

    async fn perform(&self, entry: &Entry, run: Run) {
        let job = self.name.as_str();
        let held = timeout(AGENT_SLACK, self.hold(run.token)).await;
        let mut holding = match held.unwrap_or_else(|_| Err("the agent does not answer".into())) {
            Ok(holding) => holding,
            Err(reason) => return warn!(job, scheduled = run.scheduled, reason, "run could not start"),
        };
        info!(job, scheduled = run.scheduled, attempt = run.attempt, token = run.token, "run started");
        let variables = vec![
            ("TENURE_SLOT", run.scheduled),
            ("TENURE_TOKEN", run.token.to_string()),
            ("TENURE_ATTEMPT", run.attempt.to_string()),
            ("TENURE_IDEMPOTENCY_KEY", run.idempotency_key),
        ];
        let outcome = execute(&self.children, entry, Terms::Lease { holding: &mut holding, variables }).await;
        if let Some(reason) = &holding.loss {
            warn!(job, reason, "the agent ended the run");
        }
        // The agent takes a connection that closes before the report as an interruption.
        self.report(run.token, outcome).await;
        drop(holding);
    }

    async fn hold(&self, token: u64) -> Result<Holding, String> {
        let (params, sent) = ([("token", token.to_string()), ("hold", "true".into())], clock::now());
        let (response, connection) = self.agent.address.open(Method::POST, &self.path("/renew"), &params).await?;
        if response.status() != StatusCode::OK {
            let (status, body) = read(response).await?;
            return Err(complaint(status, &body));
        }
        Holding::begin_run(response, connection, sent).await.ok_or("its lease has run out".into())
    }

    async fn report(&self, token: u64, outcome: Outcome) {
        let mut params = vec![("token", token.to_string()), ("status", outcome.end.code.to_string())];
        if outcome.is_success() {
            params.push(("outcome", "succeeded".into()));
        } else {
            params.extend([("outcome", "failed".into()), ("detail", outcome.detail)]);
        }
        let reason = match self.agent.address.ask(Method::POST, &self.path("/finish"), &params, AGENT_SLACK).await {
            Ok((status, _)) if status.is_success() => return,
            Ok((status, body)) => complaint(status, &body),
            Err(reason) => reason,
        };
        warn!(job = self.name, reason, "the run's outcome could not be reported");
    }

    async fn withdraw(&self) {
        let (agent, path) = (&self.agent, self.path(""));
        while agent.heard(agent.address.ask(Method::DELETE, &path, &[], AGENT_SLACK).await).await.is_none() {}
        info!(job = self.name, "withdrew the job, as its line has gone");
    }
}
