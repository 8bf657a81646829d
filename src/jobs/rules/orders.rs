//! What an operator, or an app on another pod, can ask of a job.

use jiff::Timestamp;

use super::draft::Draft;
use super::record::{Attempt, Ending, Outcome, Skip};
use super::timetable::just_after;
use crate::protocol::Token;
use crate::protocol::wire::Name;
use crate::schedule::between;

/// A request runs again if this many others are obeyed while its pod waits to hear that it was stored.
const REQUESTS_KEPT: usize = 16;

/// Random, so that it also names the order to other pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OrderId(pub u64);

/// `force` ends an open run in the record at once, without its runner's word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// `at` is a past time of the schedule.
    Run {
        at: Option<Timestamp>,
        force: bool,
    },
    Pause,
    Resume,
    Cancel {
        force: bool,
    },
    Finish {
        token: Token,
        ending: Ending,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("no job has that name")]
    NoSuchJob,
    #[error("a run is open on {0}; wait for it, cancel it, or force this if that pod is dead")]
    RunIsOpen(Name),
    #[error("a run for {0} is waiting to start; wait for it, or cancel it")]
    RunIsWaiting(Timestamp),
    #[error("at must be one of the job's past scheduled times, such as {0}")]
    NotScheduled(Timestamp),
    #[error("that time has not been run or skipped yet, so it will run by itself")]
    StillDue,
    #[error("the job's definition has suspend: true; change that to resume it")]
    Suspended,
    #[error("no run is open or waiting")]
    NothingToCancel,
    #[error("no run is open with that token")]
    NotOpen,
}

/// The scheduled time of the run that was asked for, cancelled or finished.
pub type Reply = Result<Option<Timestamp>, Refusal>;

impl Draft {
    pub fn obey(&mut self, id: OrderId, order: &Order) -> Reply {
        let is_suspended = self.record.definition.as_ref().ok_or(Refusal::NoSuchJob)?.suspend;
        match order {
            Order::Run { at, force } => self.request_run(id, *at, *force).map(Some),
            Order::Pause => {
                self.record.paused_since.get_or_insert(self.clocks.wall);
                self.record.is_resuming = false;
                self.skip_paused_times();
                Ok(None)
            }
            Order::Resume if is_suspended && self.record.paused_since.is_none() => Err(Refusal::Suspended),
            Order::Resume => {
                self.record.is_resuming = self.record.paused_since.is_some();
                self.skip_paused_times();
                Ok(None)
            }
            Order::Cancel { force } => self.cancel(*force).map(Some),
            Order::Finish { token, ending } => self.finish(*token, ending.clone()).map(Some),
        }
    }

    fn request_run(&mut self, id: OrderId, at: Option<Timestamp>, force: bool) -> Result<Timestamp, Refusal> {
        if let Some((_, scheduled)) = self.record.requests.iter().find(|(known, _)| *known == id.0) {
            return Ok(*scheduled);
        }
        let scheduled = self.time_to_request(at)?;
        match (&self.record.open, &self.record.pending) {
            (None, None) => {}
            _ if force => drop(self.cancel(true)),
            (Some(open), _) => return Err(Refusal::RunIsOpen(open.pod.clone())),
            (None, Some(waiting)) => return Err(Refusal::RunIsWaiting(waiting.scheduled)),
        }
        let due = self.clocks.latest();
        self.record.pending = Some(Attempt { scheduled, number: 1, due, is_requested: true, failed_on: None });
        self.record.requests.insert(0, (id.0, scheduled));
        self.record.requests.truncate(REQUESTS_KEPT);
        Ok(scheduled)
    }

    fn time_to_request(&self, at: Option<Timestamp>) -> Result<Timestamp, Refusal> {
        let now = self.clocks.wall;
        let Some(timetable) = &self.timetable else { return Ok(at.unwrap_or(now)) };
        match at {
            // It must not share an idempotency key with a scheduled run.
            None => Ok(if timetable.has(now) { just_after(now) } else { now }),
            Some(at) if at > now || !timetable.has(at) => {
                Err(Refusal::NotScheduled(timetable.schedule.latest(at.min(now)).unwrap_or(now)))
            }
            Some(at) if at > self.record.cursor.done() => Err(Refusal::StillDue),
            Some(at) => Ok(at),
        }
    }

    fn cancel(&mut self, force: bool) -> Result<Timestamp, Refusal> {
        let Some(open) = &mut self.record.open else {
            return self.drop_pending(Skip::Cancelled).ok_or(Refusal::NothingToCancel);
        };
        open.is_cancelled = true;
        let scheduled = open.attempt.scheduled;
        if force {
            self.close(Ending::new(Outcome::Cancelled, None, "it was ended by force"), None);
        }
        Ok(scheduled)
    }

    fn finish(&mut self, token: Token, ending: Ending) -> Result<Timestamp, Refusal> {
        let Some(open) = self.record.open_with(token) else {
            // This may be the same order again.
            let ended = self.record.runs.iter().find(|run| run.token == Some(token) && run.outcome == ending.outcome);
            return ended.map(|run| run.scheduled).ok_or(Refusal::NotOpen);
        };
        let (scheduled, duration) = (open.attempt.scheduled, between(open.started, self.clocks.wall));
        let outcome = if open.is_timed_out { Outcome::TimedOut } else { ending.outcome };
        self.close(Ending { outcome, ..ending }, Some(duration));
        Ok(scheduled)
    }
}
