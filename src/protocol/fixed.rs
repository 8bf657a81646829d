//! Fixed leases that have been granted. Nothing renews one, so it is kept only to be written back.

use std::collections::{BTreeMap, BTreeSet};

use super::Id;
use super::acquisition::Grant;
use super::time::{Micros, Moment};
use super::wire::{Kind, Name, Op, Restoration, Source};

/// All that it takes to store a fixed lease again.
#[derive(Clone, Debug)]
pub struct FixedLease {
    pub kind: Kind,
    pub token: u64,
    pub length: Micros,
    pub owner: u64,
    pub attempt: Option<u64>,
    /// None for this agent.
    pub holder: Option<Name>,
    /// It has expired by then.
    pub ends: Moment,
}

impl FixedLease {
    pub fn write_back(&self, name: &Name, now: Moment, source: Source) -> Option<Op> {
        let Self { kind, token, length, owner, attempt, ref holder, ends } = *self;
        let (name, holder, left) = (name.clone(), holder.clone(), ends.since(now));
        let restoration = Restoration { name, kind, token, length, owner, attempt, holder, left, source };
        (left > 0).then(|| Op::Restore(Box::new(restoration)))
    }
}

/// Some of a quorum's servers, by their place in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Servers(u16);

impl Servers {
    pub fn set(&mut self, server: usize, member: bool) {
        self.0 = self.0 & !(1 << server) | u16::from(member) << server;
    }

    pub fn contains(self, server: usize) -> bool {
        self.0 & 1 << server != 0
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

/// One that this agent granted or extended.
pub struct OwnLease {
    pub name: Name,
    pub lease: FixedLease,
    /// What its caller was promised.
    pub deadline: Moment,
    pub since: Moment,
    /// Those that have stored it at some time.
    pub stored_on: Servers,
    pub refused_by: Servers,
}

impl OwnLease {
    pub fn grant(&self) -> Grant {
        Grant { token: self.lease.token, deadline: self.deadline }
    }

    pub fn write_back(&self, server: usize, now: Moment) -> Option<Op> {
        // A server that once stored it and no longer does, outside a hold-back, has seen it released.
        let source = if self.stored_on.contains(server) { Source::Own } else { Source::Joining };
        self.lease.write_back(&self.name, now, source)
    }
}

#[derive(Default)]
pub struct OwnLeases {
    by_id: BTreeMap<Id, OwnLease>,
    by_end: BTreeSet<(Moment, Id)>,
}

impl OwnLeases {
    pub fn insert(&mut self, id: Id, own: OwnLease) {
        self.by_end.insert((own.lease.ends, id));
        self.by_id.insert(id, own);
    }

    pub fn remove(&mut self, id: Id) -> Option<OwnLease> {
        let own = self.by_id.remove(&id)?;
        self.by_end.remove(&(own.lease.ends, id));
        Some(own)
    }

    pub fn get(&self, id: Id) -> Option<&OwnLease> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut OwnLease> {
        self.by_id.get_mut(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.by_id.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn first_to_end(&self) -> Option<(Moment, Id)> {
        self.by_end.first().copied()
    }
}
