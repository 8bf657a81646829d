//! How far a job has got, as the whole group knows it.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::claims::SLOT_GRACE;
use crate::protocol::Token;
use crate::schedule::between;

/// The name of both the lock around a job's runs and the register of its progress.
pub fn lease_name(job: &str) -> String {
    format!("j:{job}")
}

/// The versions of the progress register that one holder of the job's lock writes, in rising order.
pub struct Versions(Range<u64>);

impl Versions {
    /// For a job that has never run. It outranks an empty register, and no write made under the lock.
    pub const NEW_JOB: u64 = 1;
    /// Room for the three writes of a turn: an abandoned run's end, and its own run's start and end.
    const PER_TURN: u64 = 4;

    /// Tokens only rise, so these outrank all that an earlier holder wrote.
    pub fn under_lock(token: Token) -> Self {
        let first = Self::PER_TURN * token.0;
        Self(first..first + Self::PER_TURN)
    }

    pub fn take(&mut self) -> u64 {
        self.0.next().expect("a turn writes three times at most")
    }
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
    /// The token of the lock that this was written under, which is Redis's time in microseconds.
    pub token: u64,
}

impl Progress {
    /// A new job does not run for the past.
    pub fn new(first_seen: Timestamp) -> Self {
        Self { done: first_seen, last_success: None, last_run: None, failing: false, token: 0 }
    }

    /// Undoes the work of a pod whose clock was far ahead of both this one's and Redis's, as that would
    /// silence the job until then. `first_seen` stands in for Redis's time before the first run.
    pub fn believable(mut self, now: Timestamp, first_seen: Timestamp) -> Self {
        let written =
            Timestamp::from_microsecond(self.token as i64).ok().filter(|_| self.token > 0).unwrap_or(first_seen);
        if between(now.max(written), self.done) > SLOT_GRACE {
            self.done = written;
        }
        self
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.last_run.as_ref().map(|run| run.outcome)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_whose_clock_leapt_ahead_does_not_silence_the_job() {
        let hour = |hour: i64| Timestamp::from_second(1_800_000_000 + 3600 * hour).unwrap();
        let progress =
            |done, written: Timestamp| Progress { token: written.as_microsecond() as u64, ..Progress::new(done) };
        assert_eq!(progress(hour(24), hour(1)).believable(hour(2), hour(0)).done, hour(1));
        assert_eq!(Progress::new(hour(24)).believable(hour(2), hour(0)).done, hour(0));
        assert_eq!(
            progress(hour(24), hour(24)).believable(hour(2), hour(0)).done,
            hour(24),
            "this pod is the slow one"
        );
    }
}
