//! The life of a fixed lease once it is granted: written back after each loss, until it ends. Rule 4.

use std::mem::take;

use super::LeaseClient;
use crate::protocol::acquisition::{Acquisition, Grant, Loss};
use crate::protocol::command::{PendingCommand, Response};
use crate::protocol::fixed::{Kept, OwnLease};
use crate::protocol::ids::AcquisitionId;
use crate::protocol::quorum::Servers;
use crate::protocol::time::Moment;
use crate::protocol::wire::{Announce, FixedLease, Kind, Name, Op, Outcome, Writer, semaphore_of};

/// Fewer than this take too little memory to matter.
const FEWEST_PACKED: usize = 1024;

impl LeaseClient {
    pub(super) fn keep_granted(&mut self, now: Moment, id: AcquisitionId, acquisition: Acquisition, grant: Grant) {
        let mut stored_on = Servers::default();
        for (place, server) in acquisition.votes.iter().enumerate() {
            stored_on.set(place, server.stores(grant.token));
        }
        let ends = acquisition.acks().map(|ack| ack.ends).fold(grant.deadline, Moment::max);
        let Acquisition { request, name, length, owner, .. } = acquisition;
        let lease =
            FixedLease { kind: request.kind, token: grant.token, length, owner, writer: Writer::Grant, holder: None };
        let own = OwnLease {
            name,
            kept: Kept { lease, ends },
            deadline: grant.deadline,
            since: now,
            stored_on,
            refused_by: Servers::default(),
        };
        self.keep(id, own, request.is_listed);
    }

    /// Whoever extends a lease writes it back from then on. Rule 9: it gets an id that no caller has, so
    /// that none can give it back by leaving.
    pub(super) fn keep_extended(&mut self, now: Moment, name: &Name, pending: &PendingCommand, grant: Grant) {
        let (mut kept, mut stored_on, mut name) = (None, Servers::default(), name.clone());
        for (server, response) in pending.responses.iter().enumerate() {
            let Response::Extended { record, ack, permit } = response else { continue };
            if let Some(permit) = permit {
                name = permit.name(semaphore_of(&name).map_or(&name, |(lock, _)| lock));
            }
            stored_on.set(server, true);
            let Kept { lease, ends } =
                kept.get_or_insert_with(|| Kept { lease: FixedLease::of(record, Kind::Fixed), ends: grant.deadline });
            (lease.length, *ends) = (lease.length.max(record.length), ack.ends.max(*ends));
            if record.writer != Writer::Extension(pending.extension) {
                lease.writer = Writer::Several;
            }
        }
        let before = self.find_held(&name, grant.token).filter(|before| self.own.contains_key(before));
        let own = OwnLease {
            name,
            kept: kept.expect("a majority has extended it"),
            deadline: grant.deadline,
            since: before.map_or(now, |before| self.remove_own(before).since),
            stored_on,
            refused_by: Servers::default(),
        };
        // Rule 6: the record may have outlived the server's counter.
        self.highest_token = self.highest_token.max(Some(grant.token));
        let id = AcquisitionId(self.next_id());
        self.keep(id, own, true);
    }

    fn keep(&mut self, id: AcquisitionId, own: OwnLease, is_listed: bool) {
        for (server, link) in self.links.iter_mut().enumerate() {
            if !own.stored_on.contains(server) {
                link.outbox.write_backs.insert(id);
            }
        }
        self.index(id, own.kept.lease.token, own.since, is_listed);
        self.own_ends.insert((own.kept.ends, id));
        self.own.insert(id, Box::new(own));
        self.pack_if_grown();
    }

    /// Rising keys leave a tree's nodes half empty, and collecting it anew fills them.
    fn pack_if_grown(&mut self) {
        if self.own.len() >= FEWEST_PACKED.max(self.packed_size + self.packed_size / 4) {
            self.own = take(&mut self.own).into_iter().collect();
            self.own_ends = take(&mut self.own_ends).into_iter().collect();
            self.by_token = take(&mut self.by_token).into_iter().collect();
            self.packed_size = self.own.len();
        }
        self.packed_size = self.packed_size.min(self.own.len());
    }

    pub(super) fn remove_own(&mut self, id: AcquisitionId) -> OwnLease {
        let own = *self.own.remove(&id).expect("the lease is this agent's");
        self.unindex(id, own.kept.lease.token, own.since);
        self.own_ends.remove(&(own.kept.ends, id));
        for link in &mut self.links {
            link.outbox.withdraw(id);
        }
        own
    }

    /// Rule 2: its caller left without being told of it.
    pub(super) fn give_back_own(&mut self, id: AcquisitionId) {
        let OwnLease { name, kept, .. } = self.remove_own(id);
        let (owner, fixed_length) = (kept.lease.owner, Some(kept.lease.length));
        let release = Op::Release { name, owner, ticket: None, announce: Announce::IfAwaited, fixed_length };
        for link in &mut self.links {
            link.outbox.give_back(release.clone());
        }
    }

    pub(super) fn on_written_back(&mut self, server: usize, id: AcquisitionId, outcome: &Outcome) {
        // It may have ended while the call was in flight.
        let Some(own) = self.own.get_mut(&id) else { return };
        own.refused_by.set(server, *outcome == Outcome::Gone);
        match outcome {
            Outcome::Done => own.stored_on.set(server, true),
            Outcome::Gone if self.quorum.is_majority(own.refused_by.count()) => self.lose(id, Loss::Taken),
            Outcome::Gone => {}
            Outcome::Unsure => self.links[server].outbox.deferred.push(id),
            _ => unreachable!("no write-back gets {outcome:?}"),
        }
    }
}
