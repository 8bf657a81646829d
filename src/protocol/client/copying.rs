//! What a copier does with what it reads.

use super::LeaseClient;
use crate::protocol::acquisition::{Exchange, Loss};
use crate::protocol::wire::{Outcome, Record, Tombstone};

impl LeaseClient {
    pub(super) fn on_read(&mut self, server: usize, exchange: Exchange, outcome: Outcome) {
        // The epoch ended with this very call, so what it read may lack anything.
        if !self.links[server].copies.is_copier() {
            return;
        }
        let Outcome::Copied(mut read) = outcome else {
            return self.links[server].copies.on_gap();
        };
        for (name, record) in read.leases.drain(..) {
            if self.keeps_as_own(&name, &record) {
                self.links[server].copies.forget(&name);
            } else {
                self.links[server].copies.save(name, record, exchange.received, exchange.server_now);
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

    /// In a quorum, a rival's losing try can have had the same token, so the owner must match too.
    pub(super) fn on_released(&mut self, name: &str, token: u64, owner: u64) {
        let held = self.holding(name, token);
        if let Some(id) = held.filter(|id| self.own.get(*id).is_some_and(|own| own.lease.owner == owner)) {
            self.lose(id, Loss::Released);
        }
    }

    /// Whether a copy would add nothing to what this agent writes back anyway.
    fn keeps_as_own(&self, name: &str, record: &Record) -> bool {
        let Some(own) = self.holding(name, record.token).and_then(|id| self.own.get(id)) else { return false };
        record.attempt.is_some() && (own.lease.attempt, own.lease.length) == (record.attempt, record.length)
    }
}
