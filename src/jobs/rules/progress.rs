//! A job's progress as version 0.1 keeps it, so that old and new agents share a group and neither repeats a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clocks::TOLERANCE;
use super::record::{Ending, Outcome, Record, Run};
use super::timetable::{Timetable, just_before};
use crate::protocol::Token;
use crate::protocol::wire::Name;

/// Version 0.1 numbers up to four writes under one token.
const VERSIONS_PER_TOKEN: u64 = 4;

/// Names both this register and the lock that version 0.1 holds around a run.
pub fn name(job: &str) -> Name {
    format!("j:{job}").into()
}

/// Version 0.1 starts a run once it has this claim, without waiting for its progress to be stored.
pub fn claim_name(job: &str, scheduled: Timestamp) -> Name {
    format!("t:{job}\tat\t{scheduled}").into()
}

pub fn version(token: Token) -> u64 {
    VERSIONS_PER_TOKEN * token.0
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastRun {
    scheduled: Timestamp,
    started: Timestamp,
    pod: Name,
    outcome: Outcome,
    status: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// Nothing scheduled up to this time is still to run.
    done: Timestamp,
    pub last_success: Option<Timestamp>,
    last_run: Option<LastRun>,
    failing: bool,
    token: Token,
    /// It only repeats the job's record. Version 0.1 drops this key when it writes.
    #[serde(default)]
    pub is_derived: bool,
}

impl Progress {
    pub fn of(record: &Record, token: Token) -> Self {
        let running = record.open.as_ref().map(|open| open.to_run(Ending::new(Outcome::Running, None, ""), None));
        let last_run = running.as_ref().or(record.last_run()).and_then(|run| {
            let &Run { scheduled, outcome, status, .. } = run;
            Some(LastRun { scheduled, started: run.started?, pod: run.pod.clone()?, outcome, status })
        });
        let undelivered = record.pending.as_ref().filter(|attempt| attempt.is_first_scheduled());
        let done = undelivered.map_or(record.cursor.done(), |attempt| just_before(attempt.scheduled));
        Self { done, last_success: record.last_success, last_run, failing: record.failing, token, is_derived: true }
    }

    pub fn is_running(&self) -> bool {
        self.last_run.as_ref().is_some_and(|run| run.outcome == Outcome::Running)
    }

    /// Where a new record takes over. Progress names no schedule, so its last run must show that it is the same.
    pub fn resumes_at(&self, timetable: &Timetable, now: Timestamp) -> Timestamp {
        match &self.last_run {
            Some(run) if !timetable.has(run.scheduled) => now,
            // Its last run is passed when it is taken in.
            Some(run) if !self.is_derived => self.done.min(just_before(run.scheduled)).min(now),
            _ => self.done.min(now),
        }
    }

    /// Takes in what an old agent did. A run that it still shows as running must have been abandoned.
    pub fn merge_into(&self, record: &mut Record, now: Timestamp) {
        let Some(run) = self.last_run.as_ref().filter(|run| run.outcome != Outcome::Undelivered) else { return };
        let was_pending = record.pending.take_if(|left| left.is_first_scheduled() && left.scheduled <= run.scheduled);
        if was_pending.is_some() || run.scheduled > record.cursor.done() || record.runs.is_empty() {
            let outcome = if self.is_running() { Outcome::Interrupted } else { run.outcome };
            let line = Run::new(run.scheduled, Ending::new(outcome, run.status, ""));
            let line = Run { attempt: Some(1), pod: Some(run.pod.clone()), started: Some(run.started), ..line };
            let last_success = record.last_success.max(self.last_success);
            record.add_run(line, now);
            record.last_success = last_success;
        }
        // One with a wrong clock must not silence the job. Its claim still keeps its time from running again.
        record.cursor.pass(run.scheduled.min(now.checked_add(TOLERANCE).unwrap_or(now)));
    }
}
