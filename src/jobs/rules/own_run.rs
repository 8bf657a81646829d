//! A run that this pod has open, and how long it may go on.

use std::time::Duration;

use super::clocks::Clocks;
use super::peers::DefinitionId;
use super::record::{Ending, OpenRun, Outcome, Record, Reservation, Run};
use crate::jobs::{Definition, OnTimeout};
use crate::protocol::{CommandId, DRIFT, Moment, Token};

const RENEWALS_PER_LEASE: u32 = 5;
/// With `onTimeout: wait`, a run is given up after this many timeouts, and no sooner than [`SHORTEST_WAIT`].
const TIMEOUTS_WAITED: u32 = 10;
const SHORTEST_WAIT: Duration = Duration::from_secs(3600);

/// Why a run must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cancelled,
    TimedOut,
    /// Its reservation could not be renewed, so another may start.
    Expired,
    /// Another pod has ended it in the record.
    Closed,
}

/// Whether an agent of version 0.1 has claimed the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldClaim {
    Asking(CommandId),
    None,
    Found,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The app has not heard of it yet.
    Starting {
        definition: DefinitionId,
        old_claim: OldClaim,
        gives_up: Moment,
    },
    Running,
    /// It stays open until the app has let go.
    Stopping(Stop),
    /// It never started, and the record must say so.
    Withdrawn,
    Ended(Ending, Duration),
}

pub struct OwnRun {
    pub open: OpenRun,
    pub stage: Stage,
    began: Moment,
    pub lease: Duration,
    /// From its beginning: the time to the next scheduled start, if it has no retry left.
    reserved: Duration,
    /// When the last renewal that is known to be stored was written.
    renewed: Option<Moment>,
    times_out: Moment,
    is_abandoned: Moment,
}

impl OwnRun {
    pub fn new(open: OpenRun, stage: Stage, definition: &Definition, now: Moment) -> Self {
        let patience = match definition.on_timeout {
            OnTimeout::Wait => (TIMEOUTS_WAITED * definition.timeout).max(SHORTEST_WAIT),
            OnTimeout::Abandon => definition.timeout,
        };
        Self {
            lease: Duration::from_millis(open.reservation.lease_ms),
            reserved: Duration::from_millis(open.reservation.length_ms),
            open,
            stage,
            began: now,
            renewed: None,
            times_out: now + definition.timeout,
            is_abandoned: now + patience,
        }
    }

    /// No other run of the job starts before this. Others time the reservation from when they read it, which is later.
    pub fn deadline(&self) -> Moment {
        let Some(renewed) = self.renewed else { return Moment::default() };
        (self.began + DRIFT.taken_from(self.reserved)).max(renewed + DRIFT.taken_from(self.lease))
    }

    pub fn on_committed(&mut self, written: Moment) {
        self.renewed = Some(written);
    }

    /// Whether the app may be told of it now.
    pub fn may_start(&self, now: Moment) -> bool {
        let has_time = now + self.lease / 2 < self.deadline();
        matches!(self.stage, Stage::Starting { old_claim: OldClaim::None, .. }) && has_time
    }

    pub fn is_open_in(&self, record: &Record) -> bool {
        record.open.as_ref().is_some_and(|open| open.token == self.open.token)
    }

    pub fn is_with_app(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Stopping(_))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Withdrawn | Stage::Ended(..))
    }

    pub fn reason_to_stop(&self, record: &Record, now: Moment) -> Option<Stop> {
        match record.open.as_ref().filter(|open| open.token == self.open.token) {
            None => Some(Stop::Closed),
            Some(_) if now >= self.deadline() && self.is_with_app() => Some(Stop::Expired),
            Some(open) if open.is_cancelled => Some(Stop::Cancelled),
            Some(_) => (now >= self.is_abandoned).then_some(Stop::TimedOut),
        }
    }

    pub fn is_timed_out(&self, now: Moment) -> bool {
        self.is_with_app() && now >= self.times_out
    }

    /// `ending` is how it looked from the app's side. Returns the line for the log.
    pub fn end(&mut self, mut ending: Ending, now: Moment) -> Run {
        let is_timed_out = self.is_timed_out(now);
        match self.stage {
            _ if ending.outcome == Outcome::Undelivered => {}
            Stage::Stopping(Stop::Cancelled) if ending.outcome != Outcome::Succeeded => {
                ending.outcome = Outcome::Cancelled
            }
            _ if is_timed_out => ending.outcome = Outcome::TimedOut,
            Stage::Stopping(Stop::Expired) if ending.outcome != Outcome::Succeeded => {
                ending = Ending::new(Outcome::Interrupted, ending.status, "its pod could not renew it in time");
            }
            Stage::Stopping(Stop::Closed) if ending.outcome != Outcome::Succeeded => {
                ending.outcome = Outcome::Interrupted
            }
            _ => {}
        }
        let duration = now.since(self.began);
        self.stage = Stage::Ended(ending.clone(), duration);
        self.open.to_run(ending, Some(duration))
    }

    /// When the record next needs word of it.
    pub fn report_at(&self, record: &Record) -> Moment {
        let open = record.open.as_ref().filter(|open| open.token == self.open.token);
        match (open, self.renewed) {
            _ if self.has_ended() => Moment::default(),
            (None, _) | (_, None) => Moment::NEVER,
            _ if self.stage == Stage::Stopping(Stop::Expired) => Moment::NEVER,
            (Some(open), Some(renewed)) => {
                let renewal = renewed + self.lease / RENEWALS_PER_LEASE;
                if open.is_timed_out || !self.is_with_app() { renewal } else { renewal.min(self.times_out) }
            }
        }
    }

    /// When it changes by itself.
    pub fn next_wake(&self) -> Moment {
        match self.stage {
            Stage::Starting { gives_up, .. } => gives_up,
            Stage::Running => self.deadline().min(self.is_abandoned),
            Stage::Stopping(_) | Stage::Withdrawn | Stage::Ended(..) => Moment::NEVER,
        }
    }

    /// Writes its end in `record`, or renews its reservation.
    pub fn report(&self, record: &mut Record, lock: Token, now: Moment, clocks: Clocks) {
        match (&self.stage, record.open_with(self.open.token)) {
            (Stage::Ended(ending, duration), Some(_)) => drop(record.close(ending.clone(), Some(*duration), clocks)),
            (Stage::Ended(ending, duration), None) => {
                record.correct(self.open.to_run(ending.clone(), Some(*duration)), clocks.wall);
            }
            (Stage::Withdrawn, Some(open)) if open.is_cancelled => {
                record.close(Ending::new(Outcome::Cancelled, None, ""), None, clocks);
            }
            (Stage::Withdrawn, Some(_)) => record.pending = record.open.take().map(|open| open.attempt),
            (_, Some(open)) => {
                let length = self.reserved.saturating_sub(now.since(self.began)).max(self.lease);
                open.reservation = Reservation::new(lock, clocks, self.lease, length);
                open.is_timed_out = self.is_timed_out(now);
            }
            (_, None) => {}
        }
    }
}

impl Reservation {
    pub fn new(token: Token, clocks: Clocks, lease: Duration, length: Duration) -> Self {
        let (lease_ms, length_ms) = (lease.as_millis() as u64, length.as_millis() as u64);
        Self { token, at: clocks.own, redis_at: clocks.redis, lease_ms, length_ms }
    }
}
