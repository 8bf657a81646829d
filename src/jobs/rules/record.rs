//! A job's record: all that the group knows of it. It is stored as JSON, and changed only under its lock.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clocks::Clocks;
use super::cursor::Cursor;
use super::peers::DefinitionId;
use super::timetable::Times;
use crate::protocol::Token;
use crate::protocol::wire::Name;
use crate::schedule::ScheduleText;

pub const RUNS_KEPT: usize = 20;
pub const LONGEST_DETAIL: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    /// It is open, and its pod has been silent for its lease.
    Unknown,
    Succeeded,
    TimedOut,
    /// Its pod or its app died, so nobody knows how far it got.
    Interrupted,
    Cancelled,
    /// It never reached an app, so it does not count as a start.
    Undelivered,
    Skipped,
    #[serde(other)]
    Failed,
}

impl Outcome {
    /// Those of a run that started and is over.
    pub const ENDS: [Self; 5] = [Self::Succeeded, Self::Failed, Self::TimedOut, Self::Interrupted, Self::Cancelled];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Unknown => "unknown",
            Self::Succeeded => "succeeded",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Undelivered => "undelivered",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Interrupted | Self::Unknown | Self::Undelivered)
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    /// An HTTP status, or a command's exit code.
    pub status: Option<u16>,
    pub detail: Option<Name>,
}

impl Ending {
    /// Keeps the start of `detail`, which may be any bytes.
    pub fn new(outcome: Outcome, status: Option<u16>, detail: impl AsRef<[u8]>) -> Self {
        let detail = detail.as_ref();
        // A character may straddle the limit.
        let text = String::from_utf8_lossy(&detail[..detail.len().min(LONGEST_DETAIL + 4)]);
        let text = text[..text.floor_char_boundary(LONGEST_DETAIL)].trim();
        Self { outcome, status, detail: (!text.is_empty()).then(|| text.into()) }
    }
}

/// One line of a job's history: an attempt, or scheduled times in a row that were skipped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The last, if several were skipped.
    pub scheduled: Timestamp,
    pub attempt: Option<u32>,
    pub pod: Option<Name>,
    pub token: Option<Token>,
    pub started: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub detail: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<Skipped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub count: u64,
    pub first: Timestamp,
}

impl Run {
    pub fn new(scheduled: Timestamp, Ending { outcome, status, detail }: Ending) -> Self {
        let (attempt, pod, token, started, duration_ms, skipped) = Default::default();
        Self { scheduled, attempt, pod, token, started, duration_ms, outcome, status, detail, skipped }
    }
}

/// Why a time was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Paused,
    Superseded,
    TooLate,
    Rescheduled,
    Cancelled,
}

impl Skip {
    fn describe(self) -> &'static str {
        match self {
            Self::Paused => "the job was paused",
            Self::Superseded => "a later time came before it could start",
            Self::TooLate => "it could not start within startingDeadline",
            Self::Rescheduled => "the schedule was changed before it could start",
            Self::Cancelled => "it was cancelled before it could start",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    File,
    #[serde(other)]
    Worker,
}

/// As much of the definition in force as a pod that lacks it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InForce {
    pub id: DefinitionId,
    pub source: Source,
    pub schedule: ScheduleText,
    pub jitter_ms: u64,
    pub suspend: bool,
}

/// One try at a scheduled time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub scheduled: Timestamp,
    /// From 1.
    pub number: u32,
    /// Its lateness counts from here.
    pub due: Timestamp,
    /// An operator asked for it, so no later time displaces it, nor a pause its first attempt.
    pub is_requested: bool,
    /// Where the attempt before it ran.
    pub failed_on: Option<Name>,
}

impl Attempt {
    /// Whether the schedule's own count of runs and skips still lacks its time.
    pub fn is_first_scheduled(&self) -> bool {
        self.number == 1 && !self.is_requested
    }
}

/// The runner's word that it is alive, and how long nothing else may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// That of the lock that this was written under, so each renewal's differs.
    pub token: Token,
    /// The time of writing, by the runner's clock and by Redis's.
    pub at: Timestamp,
    pub redis_at: Timestamp,
    pub lease_ms: u64,
    /// At least the lease.
    pub length_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRun {
    pub attempt: Attempt,
    pub token: Token,
    pub pod: Name,
    pub started: Timestamp,
    pub has_retry: bool,
    pub reservation: Reservation,
    pub is_timed_out: bool,
    pub is_cancelled: bool,
}

impl OpenRun {
    pub fn to_run(&self, ending: Ending, duration: Option<Duration>) -> Run {
        Run {
            attempt: Some(self.attempt.number),
            pod: Some(self.pod.clone()),
            token: Some(self.token),
            started: Some(self.started),
            duration_ms: duration.map(|duration| duration.as_millis() as u64),
            ..Run::new(self.attempt.scheduled, ending)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// None before the job exists, and once it is removed.
    pub definition: Option<InForce>,
    /// Older definitions that some pod still has.
    pub replaced: Vec<DefinitionId>,
    pub cursor: Cursor,
    pub paused_since: Option<Timestamp>,
    /// The pause has been lifted. It ends when a pod that can tell the time has skipped what fell in it.
    pub is_resuming: bool,
    pub open: Option<OpenRun>,
    /// A retry, an operator's request or an undelivered time. It goes before any other time.
    pub pending: Option<Attempt>,
    /// Newest first.
    pub runs: Vec<Run>,
    pub ends: BTreeMap<Outcome, u64>,
    pub skipped: u64,
    pub last_success: Option<Timestamp>,
    pub last_lateness_ms: Option<u64>,
    pub failing: bool,
    /// The first time that was missed since a run last reached an app.
    pub missed_since: Option<Timestamp>,
    /// The last requests to run it and their times, newest first, so that a repeated write of one is known.
    pub requests: Vec<(u64, Timestamp)>,
    /// The version of the [`super::progress::Progress`] that this has taken in.
    pub progress_version: u64,
}

impl Record {
    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some() || self.definition.as_ref().is_some_and(|definition| definition.suspend)
    }

    pub fn open_with(&mut self, token: Token) -> Option<&mut OpenRun> {
        self.open.as_mut().filter(|open| open.token == token)
    }

    /// The last that is not a skip.
    pub fn last_run(&self) -> Option<&Run> {
        self.runs.iter().find(|run| run.outcome != Outcome::Skipped)
    }

    /// Ends the open run, and plans its retry if it has one.
    pub fn close(&mut self, mut ending: Ending, duration: Option<Duration>, clocks: Clocks) -> Run {
        let open = self.open.take().expect("a run is open");
        // It is not offered again, so this is the only count that its time gets.
        if open.is_cancelled && ending.outcome == Outcome::Undelivered {
            ending.outcome = Outcome::Cancelled;
        }
        let run = open.to_run(ending, duration);
        self.add_run(run.clone(), clocks.wall);
        let has_failed = matches!(run.outcome, Outcome::Failed | Outcome::Interrupted);
        if open.is_cancelled {
            return run;
        }
        if run.outcome == Outcome::Undelivered {
            self.pending = Some(open.attempt);
        } else if has_failed && open.has_retry && !open.is_timed_out {
            let number = open.attempt.number + 1;
            self.pending = Some(Attempt { number, due: clocks.latest(), failed_on: Some(open.pod), ..open.attempt });
        }
        run
    }

    /// Takes the runner's late word on a run that was closed for its silence.
    pub fn correct(&mut self, run: Run, now: Timestamp) {
        let is_that_run = |line: &Run| line.token == run.token && line.outcome == Outcome::Interrupted;
        let Some(place) = self.runs.iter().position(is_that_run) else { return };
        if matches!(run.outcome, Outcome::Interrupted | Outcome::Undelivered) {
            return;
        }
        let was_last = self.last_run() == Some(&self.runs[place]);
        let (failing, last_success) = (self.failing, self.last_success);
        self.count(&run, now);
        if !was_last {
            (self.failing, self.last_success) = (failing, last_success.max(self.last_success));
        }
        if run.outcome != Outcome::Failed {
            self.pending.take_if(|retry| retry.scheduled == run.scheduled && retry.number > 1);
        }
        self.runs[place] = run;
    }

    pub fn add_run(&mut self, run: Run, now: Timestamp) {
        self.count(&run, now);
        self.push(run);
    }

    fn count(&mut self, run: &Run, now: Timestamp) {
        if run.outcome != Outcome::Undelivered {
            *self.ends.entry(run.outcome).or_default() += 1;
            self.missed_since = None;
        }
        if run.outcome == Outcome::Succeeded {
            // It may have ended long before Redis could be told.
            let ended = run
                .started
                .zip(run.duration_ms)
                .and_then(|(started, millis)| started.checked_add(Duration::from_millis(millis)).ok());
            self.last_success = Some(ended.unwrap_or(now));
        }
        self.failing = run.outcome.is_failure();
    }

    /// Returns the line for these times alone. In the history, skips in a row for one reason share a line.
    pub fn skip(&mut self, times: Times, why: Skip) -> Run {
        self.skipped += times.count;
        if matches!(why, Skip::Superseded | Skip::TooLate) {
            self.missed_since.get_or_insert(times.first);
        }
        let skipped = Some(Skipped { count: times.count, first: times.first });
        let line = Run { skipped, ..Run::new(times.last, Ending::new(Outcome::Skipped, None, why.describe())) };
        match self.runs.iter_mut().find(|run| run.outcome != Outcome::Undelivered) {
            Some(Run { scheduled, detail, skipped: Some(earlier), .. }) if *detail == line.detail => {
                (*scheduled, earlier.count) = (times.last, earlier.count + times.count);
            }
            _ => self.push(line.clone()),
        }
        line
    }

    /// An app that stays out of reach must not push the real runs out, so one line says that.
    fn push(&mut self, run: Run) {
        if run.outcome != Outcome::Skipped {
            self.runs.retain(|earlier| earlier.outcome != Outcome::Undelivered);
        }
        self.runs.insert(0, run);
        self.runs.truncate(RUNS_KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_is_text_of_at_most_200_bytes() {
        let detail = |bytes: &[u8]| Ending::new(Outcome::Failed, None, bytes).detail;
        assert_eq!(detail("缓".repeat(100).as_bytes()), Some("缓".repeat(66).into()));
        assert_eq!(detail(&[0xff; 300]), Some("\u{fffd}".repeat(66).into()));
        assert_eq!((detail(b" no\n"), detail(b"\n")), (Some("no".into()), None));
    }
}
