//! How far a job has got, as the whole group knows it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The name of both the lock around a job's runs and the note of its progress.
pub fn lease_name(job: &str) -> String {
    format!("j:{job}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    Succeeded,
    TimedOut,
    /// The app could not be reached. The scheduled time is still open.
    Undelivered,
    /// The pod died or lost the lock, so nobody knows how the run ended.
    Interrupted,
    #[serde(other)]
    Failed,
}

impl Outcome {
    pub const ALL: [Self; 6] =
        [Self::Running, Self::Succeeded, Self::TimedOut, Self::Undelivered, Self::Interrupted, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::TimedOut => "timed_out",
            Self::Undelivered => "undelivered",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub scheduled: Timestamp,
    pub started: Timestamp,
    pub pod: String,
    pub outcome: Outcome,
    /// The app's status code, if it answered.
    pub status: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// Nothing scheduled up to this time is still to run.
    pub done: Timestamp,
    pub last_success: Option<Timestamp>,
    pub last_run: Option<Run>,
    pub failing: bool,
}

impl Progress {
    /// A new job does not run for the past.
    pub fn new(first_seen: Timestamp) -> Self {
        Self { done: first_seen, last_success: None, last_run: None, failing: false }
    }

    /// Closes a run whose pod no longer holds the job's lock.
    pub fn close_abandoned_run(&mut self) -> bool {
        let Some(run) = self.last_run.as_mut().filter(|run| run.outcome == Outcome::Running) else { return false };
        (run.outcome, self.failing) = (Outcome::Interrupted, true);
        self.done = self.done.max(run.scheduled);
        true
    }

    pub fn record(&mut self, run: Run, now: Timestamp) {
        if !matches!(run.outcome, Outcome::Running | Outcome::Undelivered) {
            self.done = self.done.max(run.scheduled);
        }
        if run.outcome != Outcome::Running {
            self.failing = run.outcome != Outcome::Succeeded;
        }
        if run.outcome == Outcome::Succeeded {
            self.last_success = Some(now);
        }
        self.last_run = Some(run);
    }
}
