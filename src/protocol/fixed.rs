//! Fixed leases that have been granted. Nothing renews one, so it is kept only to be written back. Rule 4.

use super::acquisition::Grant;
use super::quorum::Servers;
use super::time::Moment;
use super::wire::{FixedLease, Name, Op, Source};

/// A fixed lease in an agent's memory.
#[derive(Clone, Debug)]
pub struct Kept {
    pub lease: FixedLease,
    /// It has expired by then.
    pub ends: Moment,
}

impl Kept {
    pub fn write_back(&self, name: &Name, now: Moment, source: Source) -> Option<Op> {
        let left = self.ends.since(now);
        (!left.is_zero()).then(|| Op::Restore { name: name.clone(), lease: self.lease.clone(), left, source })
    }
}

/// One that this agent granted or extended.
pub struct OwnLease {
    pub name: Name,
    pub kept: Kept,
    /// What its caller was promised.
    pub deadline: Moment,
    pub since: Moment,
    /// Those that have stored it at some time.
    pub stored_on: Servers,
    pub refused_by: Servers,
}

impl OwnLease {
    pub fn grant(&self) -> Grant {
        Grant { token: self.kept.lease.token, deadline: self.deadline }
    }

    pub fn write_back(&self, server: usize, now: Moment) -> Option<Op> {
        // A server that once stored it and no longer does, outside a hold-back, has seen it released.
        let source = if self.stored_on.contains(server) { Source::Own } else { Source::Joining };
        self.kept.write_back(&self.name, now, source)
    }
}
