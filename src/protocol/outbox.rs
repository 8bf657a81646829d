//! What waits to be sent to one server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::acquisition::Acquisition;
use super::ids::{AcquisitionId, CommandId};
use super::time::{Moment, Timing};
use super::wire::{Name, Op};

/// Past this, the oldest give-backs for an absent server are left to expire there.
const MOST_GIVE_BACKS: usize = 32_768;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// The server may lack the version that the agent has.
    WriteBack,
    Write,
}

/// Times the rounds of renewals, while one runs into the next.
struct Backlog {
    round_began: Moment,
    last_round: Duration,
}

/// Each call has a share for each queue, so that none can starve another.
#[derive(Default)]
pub struct Outbox {
    pub commands: BTreeSet<CommandId>,
    /// Attempts and renewals that go first: leadership, runs and scheduled claims.
    pub urgent: BTreeSet<AcquisitionId>,
    /// Other attempts that have yet to be granted.
    pub attempts: BTreeSet<AcquisitionId>,
    pub renewals: BTreeSet<AcquisitionId>,
    last_renewal: Option<AcquisitionId>,
    /// None unless renewals are waiting for room in a call.
    backlog: Option<Backlog>,
    /// The agent's own fixed leases.
    pub write_backs: BTreeSet<AcquisitionId>,
    /// Write-backs that were refused once. They may be for the whole hold-back, so they do not prolong it.
    pub retries: BTreeSet<AcquisitionId>,
    /// They become retries at the next refresh.
    pub deferred: Vec<AcquisitionId>,
    pub registers: BTreeMap<Name, Access>,
    pub give_backs: VecDeque<Op>,
    /// Until then, a request that was given up on may still arrive and be granted. Rule 2.
    doubt_until: Moment,
    /// Give-backs to repeat once that cannot happen.
    echoes: Vec<Op>,
}

impl Outbox {
    /// For its next op, whatever that turns out to be.
    pub fn queue(&mut self, id: AcquisitionId, acquisition: &Acquisition) {
        if acquisition.request.priority.is_urgent() {
            self.urgent.insert(id);
        } else if acquisition.grant().is_some() {
            self.renewals.insert(id);
        } else {
            self.attempts.insert(id);
        }
    }

    fn has_queued(&self) -> bool {
        let leases = [&self.urgent, &self.attempts, &self.renewals, &self.write_backs, &self.retries];
        !self.commands.is_empty() || leases.iter().any(|queue| !queue.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_queued() && self.give_backs.is_empty() && self.registers.is_empty()
    }

    /// Whether nothing that other agents wait for is still to be stored.
    pub fn is_flushed(&self) -> bool {
        let writes_register = self.registers.values().any(|access| *access != Access::Read);
        self.give_backs.is_empty() && self.write_backs.is_empty() && !writes_register
    }

    /// Goes round, as all are queued again at each check. From the lowest, a slow server would never reach the rest.
    pub fn take_renewal(&mut self, now: Moment) -> Option<AcquisitionId> {
        let after_last = self.last_renewal.map_or(Unbounded, Excluded);
        let next = *self.renewals.range((after_last, Unbounded)).next().or(self.renewals.first())?;
        if let Some(backlog) = self.backlog.as_mut().filter(|_| Some(next) <= self.last_renewal) {
            *backlog = Backlog { round_began: now, last_round: now.since(backlog.round_began) };
        }
        self.last_renewal = Some(next);
        self.renewals.take(&next)
    }

    /// Follows each chance to send. Without a connection, renewals wait for other reasons than their number.
    pub fn track_backlog(&mut self, now: Moment, is_connected: bool) {
        if is_connected && !self.renewals.is_empty() {
            self.backlog.get_or_insert(Backlog { round_began: now, last_round: Duration::ZERO });
        } else {
            self.backlog = None;
        }
    }

    /// Whether it takes two renewal intervals to renew all. Leases would be lost at nearly four.
    /// A stall is no such sign, as it breaks the call sooner.
    pub fn is_overloaded(&self, now: Moment, timing: Timing) -> bool {
        let round = self.backlog.as_ref().map(|backlog| backlog.last_round.max(now.since(backlog.round_began)));
        round >= Some(2 * timing.renewal_interval())
    }

    /// Returns whether it was queued.
    pub fn withdraw(&mut self, id: AcquisitionId) -> bool {
        let queues =
            [&mut self.urgent, &mut self.attempts, &mut self.renewals, &mut self.write_backs, &mut self.retries];
        queues.map(|queue| queue.remove(&id)).contains(&true)
    }

    pub fn sync_register(&mut self, name: &Name, access: Access) {
        let queued = self.registers.entry(name.clone()).or_insert(access);
        *queued = access.max(*queued);
    }

    /// Every write, as a release may follow it, and up to `room` of the rest. Write-backs go before reads.
    pub fn take_registers(&mut self, room: usize) -> Vec<(Name, Access)> {
        let mut take = |wanted: Access, most: usize| -> Vec<_> {
            self.registers.extract_if(.., |_, access| *access == wanted).take(most).collect()
        };
        let (writes, write_backs) = (take(Access::Write, usize::MAX), take(Access::WriteBack, room));
        let reads = take(Access::Read, room - write_backs.len());
        [writes, write_backs, reads].concat()
    }

    pub fn is_writing_back(&self) -> bool {
        !self.write_backs.is_empty() || self.registers.values().any(|access| *access == Access::WriteBack)
    }

    pub fn give_back(&mut self, op: Op) {
        if self.give_backs.len() == MOST_GIVE_BACKS {
            self.give_backs.pop_front();
        }
        self.give_backs.push_back(op);
    }

    /// The call sent then was never answered. The script refuses it once its `not_after` has passed.
    pub fn doubt(&mut self, sent: Moment, timing: Timing) {
        self.doubt_until = sent + 2 * timing.timeout();
    }

    pub fn on_given_back(&mut self, op: Op, sent: Moment) {
        if sent < self.doubt_until && self.echoes.len() < MOST_GIVE_BACKS {
            self.echoes.push(op);
        }
    }

    pub fn echoes_at(&self) -> Option<Moment> {
        (!self.echoes.is_empty()).then_some(self.doubt_until)
    }

    pub fn queue_echoes(&mut self, now: Moment) {
        if now >= self.doubt_until {
            self.give_backs.extend(self.echoes.drain(..));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_renewal_gets_its_turn_when_only_some_fit_between_two_checks() {
        let (mut outbox, mut sent) = (Outbox::default(), Vec::new());
        for _ in 0..3 {
            outbox.renewals.extend((0..5).map(AcquisitionId));
            sent.extend(std::iter::from_fn(|| outbox.take_renewal(Moment(0))).take(2).map(|id| id.0));
        }
        assert_eq!(sent, [0, 1, 2, 3, 4, 0]);
    }
}
