//! What a copier does with what it reads. Rule 8.

use super::LeaseClient;
use crate::protocol::ack::Exchange;
use crate::protocol::acquisition::Loss;
use crate::protocol::fixed::OwnLease;
use crate::protocol::ids::{AcquisitionId, Owner, Page, Token};
use crate::protocol::wire::{Op, Outcome, Record, Tombstone, Writer};

impl LeaseClient {
    /// A replaced primary can still store grants that nobody is told of, with tokens above its successor's.
    /// A copy of one would displace a real lease, so a copier reads only on a fresh check.
    pub(super) fn plan_copying(&mut self, server: usize, exchange: Exchange, journal: Option<Page>) {
        let link = &mut self.links[server];
        if link.calls.is_copying() {
            return;
        }
        link.copies.plan(exchange.received, journal, self.timing);
        if !exchange.is_fresh(self.timing) && link.copies.next_read().is_some() {
            link.checks.hasten();
        }
    }

    pub(super) fn on_read(&mut self, server: usize, exchange: Exchange, outcome: Outcome) {
        // If the epoch ended with this very call, what it read may lack anything.
        if !self.links[server].copies.is_copier() || !exchange.is_fresh(self.timing) {
            return;
        }
        let Outcome::Copied(mut read) = outcome else {
            return self.links[server].copies.on_gap();
        };
        for (name, record) in read.leases.drain(..) {
            if self.is_kept_as_own(&name, &record) {
                self.links[server].copies.forget(&name);
            } else {
                self.links[server].copies.save(name, &record, exchange);
            }
        }
        for name in &read.over {
            self.links[server].copies.forget(name);
        }
        for tombstone in read.tombstones.drain(..) {
            self.on_tombstone(server, exchange, tombstone);
        }
        self.links[server].copies.on_read(exchange.received, &read, self.timing);
    }

    pub(super) fn on_tombstone(&mut self, server: usize, exchange: Exchange, tombstone: Tombstone) {
        self.on_released(&tombstone.name, tombstone.token, tombstone.owner);
        self.links[server].copies.bury(tombstone, exchange.received);
    }

    pub(super) fn on_released(&mut self, name: &str, token: Token, owner: Owner) {
        let Some((id, own)) = self.find_own(name, token, owner) else { return };
        // The release may have missed a server, or got there before this agent's write-back. Enough such leftovers
        // would block the name. A semaphore's placeholder can show a permit's token, so only its own name counts.
        if self.quorum.servers > 1 && *own.name == *name {
            let release = Op::Revoke { name: own.name.clone(), token, own: Some(self.as_own(id).ownership) };
            self.links.iter_mut().for_each(|link| link.outbox.give_back(release.clone()));
        }
        self.lose(id, Loss::Released);
    }

    /// The owner tells it from a rival's losing attempt on a quorum.
    fn find_own(&self, name: &str, token: Token, owner: Owner) -> Option<(AcquisitionId, &OwnLease)> {
        let id = self.find_held(name, token)?;
        self.own.get(&id).filter(|own| own.kept.lease.owner == owner).map(|own| (id, &**own))
    }

    /// Whether a copy would add nothing to what this agent writes back anyway.
    fn is_kept_as_own(&self, name: &str, record: &Record) -> bool {
        let Some((_, own)) = self.find_own(name, record.token, record.owner) else { return false };
        let lease = &own.kept.lease;
        record.writer != Writer::Several && (lease.writer, lease.length) == (record.writer, record.length)
    }
}
