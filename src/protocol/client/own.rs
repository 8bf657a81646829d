//! The life of a fixed lease once it is granted: written back after each loss, until it ends.

use super::LeaseClient;
use crate::protocol::Id;
use crate::protocol::acquisition::{Acquisition, Grant, Loss, Vote};
use crate::protocol::command::{PendingCommand, Response};
use crate::protocol::fixed::{FixedLease, OwnLease, Servers};
use crate::protocol::link::Queue;
use crate::protocol::time::Moment;
use crate::protocol::wire::{Kind, Name, Op, Outcome};

impl LeaseClient {
    pub(super) fn keep_granted(&mut self, id: Id, acquisition: Acquisition, grant: Grant, now: Moment) {
        let mut stored_on = Servers::default();
        for (server, seat) in acquisition.seats.iter().enumerate() {
            stored_on.set(server, matches!(seat.vote, Vote::Ack(stored) if stored.token == grant.token));
        }
        let ends = acquisition.stored().map(|stored| stored.ends).fold(grant.deadline, Moment::max);
        let attempt = acquisition.attempt;
        let lease = FixedLease {
            kind: attempt.kind,
            token: grant.token,
            length: attempt.length,
            owner: attempt.owner,
            attempt: Some(attempt.owner),
            holder: None,
            ends,
        };
        let (deadline, refused_by) = (grant.deadline, Servers::default());
        self.keep(id, OwnLease { name: attempt.name, lease, deadline, since: now, stored_on, refused_by });
    }

    /// Whoever extends a lease writes it back from then on. It gets an id that no caller has, so that a
    /// caller who leaves cannot give it back.
    pub(super) fn keep_extended(&mut self, name: &Name, query: &PendingCommand, grant: Grant, now: Moment) {
        let mut lease = FixedLease {
            kind: Kind::Fixed,
            token: grant.token,
            length: 0,
            owner: 0,
            attempt: Some(query.attempt),
            holder: None,
            ends: grant.deadline,
        };
        let mut stored_on = Servers::default();
        for (server, response) in query.responses.iter().enumerate() {
            let Response::Extended { record, stored } = response else { continue };
            stored_on.set(server, true);
            (lease.owner, lease.holder) = (record.owner, Some(record.holder.clone()));
            (lease.length, lease.ends) = (lease.length.max(record.length), lease.ends.max(stored.ends));
            lease.attempt = lease.attempt.filter(|_| record.attempt == lease.attempt);
        }
        let before = self.holding(name, grant.token).and_then(|before| self.forget_own(before));
        let since = before.as_ref().map_or(now, |before| before.since);
        let (id, deadline, refused_by) = (self.next_id(), grant.deadline, Servers::default());
        self.keep(id, OwnLease { name: name.clone(), lease, deadline, since, stored_on, refused_by });
    }

    fn keep(&mut self, id: Id, own: OwnLease) {
        for (server, link) in self.links.iter_mut().enumerate() {
            if !own.stored_on.contains(server) {
                link.enqueue(Queue::WriteBacks, id);
            }
        }
        self.list(id, &own.name, own.lease.token, own.since);
        self.own.insert(id, own);
    }

    pub(super) fn forget_own(&mut self, id: Id) -> Option<OwnLease> {
        let own = self.own.remove(id)?;
        self.unlist(id, own.lease.token, own.since);
        Some(own)
    }

    pub(super) fn expire_own(&mut self, now: Moment) {
        while let Some((_, id)) = self.own.first_to_end().filter(|(ends, _)| *ends <= now) {
            self.lose(id, Loss::Expired);
        }
    }

    /// Its caller left without being told of it.
    pub(super) fn give_back_own(&mut self, id: Id) {
        let Some(own) = self.forget_own(id) else { return };
        let (owner, length) = (own.lease.owner, Some(own.lease.length));
        for link in &mut self.links {
            link.give_back(Op::Release { name: own.name.clone(), owner, ticket: 0, quiet: false, length });
        }
    }

    pub(super) fn on_written_back(&mut self, server: usize, id: Id, outcome: &Outcome) {
        let majority = self.majority();
        let Some(own) = self.own.get_mut(id) else { return };
        own.refused_by.set(server, *outcome == Outcome::Gone);
        match outcome {
            Outcome::Done => own.stored_on.set(server, true),
            Outcome::Gone if own.refused_by.count() >= majority => self.lose(id, Loss::Taken),
            Outcome::Gone => {}
            _ => self.links[server].deferred.push(id),
        }
    }
}
