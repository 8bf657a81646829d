//! The limits of parts 6 and 7. These go by the faults alone, and never ask an agent what it has.

use std::ops::Range;

use super::SKEW;
use super::history::History;
use crate::excuses::last_calm;
use crate::world::{LEASE, Time, World};

/// A clock that is wrong by less is not outvoted. It is the rules' tolerance, and a second for rounding.
const UNNOTICED_ERROR: i64 = 6_000_000;
/// A fault holds up a job's lock for this long after it: a connection, a hold-back, and a dead holder's lease.
const AFTERMATH: Time = 5 * LEASE / 2;

/// A change to a job's record, which that agent then knew to be stored.
#[derive(Clone, Copy)]
pub struct Stored {
    pub agent: usize,
    pub at: Time,
}

fn meet(one: &Range<Time>, other: &Range<Time>) -> bool {
    one.start < other.end && other.start < one.end
}

impl World {
    /// Whether in some loss no agent that had the change reached Redis during the hold-back.
    pub(super) fn may_be_forgotten(&self, stored: Stored) -> bool {
        // A replaced primary stores changes for up to a lease.
        let mut losses = self.referee.excuses.losses.iter().filter(|loss| stored.at <= loss.start + LEASE);
        losses.any(|loss| !(0..self.agents.len()).any(|agent| self.writes_back(agent, stored, loss)))
            || self.may_tokens_have_fallen(stored.at)
    }

    /// A record's version is a token. If those fall, an old copy that comes back late displaces what came after it.
    /// That takes a clock that went back, and a loss that no agent from before it attended.
    fn may_tokens_have_fallen(&self, now: Time) -> bool {
        let mut losses = self.referee.excuses.losses.iter().filter(|loss| loss.start <= now);
        let remembers = |agent: usize, loss: &Range<Time>| {
            let span = loss.start.saturating_sub(LEASE)..loss.end + LEASE;
            !self.absences(agent).any(|absence| meet(&absence, &span))
        };
        !self.referee.must_tokens_rise()
            && losses.any(|loss| !(0..self.agents.len()).any(|agent| remembers(agent, loss)))
    }

    fn absences(&self, agent: usize) -> impl Iterator<Item = Range<Time>> {
        self.referee.excuses.absences.iter().filter(move |(absent, _)| *absent == agent).map(|(_, span)| span.clone())
    }

    /// An idle agent calls less than twice in a lease, so it must be there for the whole hold-back.
    fn writes_back(&self, agent: usize, stored: Stored, loss: &Range<Time>) -> bool {
        let hold_back = loss.start..loss.end + LEASE;
        !self.absences(agent).any(|absence| meet(&absence, &hold_back)) && self.has_by(agent, stored, loss.start)
    }

    fn has_by(&self, agent: usize, stored: Stored, time: Time) -> bool {
        let excuses = &self.referee.excuses;
        let restarts = excuses.restarts.iter().filter(|(restarted, down)| *restarted == agent && down.start <= time);
        let born = restarts.map(|(_, down)| down.end).next_back().unwrap_or(0);
        if agent == stored.agent && born <= stored.at {
            return true;
        }
        // A process that starts after a job was removed does not follow it.
        if born > stored.at && self.jobs.histories.iter().any(History::may_have_been_removed) {
            return false;
        }
        let recoveries = excuses.losses.iter().map(|loss| loss.start..loss.end + LEASE);
        let mut disturbances = self.absences(agent).chain(recoveries);
        if !self.setup.has_hints {
            return last_calm(stored.at.max(born)..time, LEASE, disturbances).is_some();
        }
        // It reads the record when it starts, and then at each hint. In a large group it waits its turn.
        let heard = stored.at.max(born) + if self.setup.bystanders > 0 { LEASE } else { LEASE / 10 };
        let listening = stored.at.saturating_sub(LEASE).max(born)..heard;
        heard <= time && !disturbances.any(|disturbance| meet(&disturbance, &listening))
    }

    /// Whether no fault can have kept a pod from a job's lock, for some stretch of `length` in `span`.
    pub(super) fn was_calm(&self, span: Range<Time>, length: Time) -> bool {
        let excuses = &self.referee.excuses;
        let faults = excuses.absences.iter().map(|(_, span)| span).chain(&excuses.losses);
        last_calm(span, length, faults.map(|fault| fault.start..fault.end + AFTERMATH)).is_some()
    }

    /// The error of the time of day that a pod may go by. One that finds itself alone goes by its own.
    fn believed_error(&self) -> i64 {
        let error = self.jobs.plan.clock_error;
        if self.setup.has_witness && error.abs() > UNNOTICED_ERROR { 0 } else { error }
    }

    /// How far ahead of the true time a pod may act.
    pub(super) fn lead(&self) -> i64 {
        self.believed_error().max(0) + self.clock_rounding()
    }

    /// How far behind it.
    pub(super) fn lag(&self) -> i64 {
        (-self.believed_error()).max(0) + self.clock_rounding()
    }

    /// A pod that is out of step knows the group's time only to a second or two.
    fn clock_rounding(&self) -> i64 {
        if self.jobs.plan.clock_error == 0 { SKEW as i64 } else { 2_000_000 }
    }
}
