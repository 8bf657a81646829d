//! One timer at most for each acquisition, lease and command.

use std::collections::{BTreeMap, BTreeSet};

use crate::protocol::ids::{AcquisitionId, CommandId};
use crate::protocol::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Its next attempt, the end of its patience with this one, or its deadline once it is held.
    Acquisition(AcquisitionId),
    /// The end of a fixed lease.
    Expiry(AcquisitionId),
    /// Its next try.
    Command(CommandId),
}

#[derive(Default)]
pub struct Timers {
    moments: BTreeMap<Timer, Moment>,
    in_order: BTreeSet<(Moment, Timer)>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Moment) {
        self.clear(timer);
        self.moments.insert(timer, at);
        self.in_order.insert((at, timer));
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(at) = self.moments.remove(&timer) {
            self.in_order.remove(&(at, timer));
        }
    }

    pub fn get(&self, timer: Timer) -> Option<Moment> {
        self.moments.get(&timer).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = Timer> {
        self.moments.keys().copied()
    }

    pub fn next(&self) -> Option<Moment> {
        self.in_order.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Timer> {
        let &(_, timer) = self.in_order.first().filter(|(at, _)| *at <= now)?;
        self.clear(timer);
        Some(timer)
    }
}
