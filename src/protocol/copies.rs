//! An agent's copy of the fixed leases on one server, so that they outlive the agent that granted them. Rule 8.
//!
//! The script makes two agents of the group its *copiers*. A copier scans the hash once, and then
//! follows a journal of what changes. Any agent keeps the tombstones of its own releases for a while.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::ack::Exchange;
use super::fixed::Kept;
use super::ids::{Owner, Page, Token};
use super::time::{Moment, Timing};
use super::wire::{Copied, Cursor, FixedLease, Name, Op, Outcome, Record, Source, State, Tombstone};

/// A copier this many pages behind reads on without a pause, before the journal overwrites them.
const MOST_PAGES_BEHIND: u64 = 128;
/// However often the journal overflows, scans take no more than a fifth of the time.
const REST_PER_SCAN: u32 = 4;

#[derive(Clone, Debug)]
pub enum Key {
    Lease(Name),
    /// With the owner of the lease that was released.
    Tombstone(Name, Owner),
}

struct Entry<T> {
    value: T,
    /// The last round in which the server was seen to have it.
    round: u32,
}

struct Burial {
    token: Token,
    ends: Moment,
}

#[derive(Clone, Copy, Default)]
enum Role {
    /// The epoch is new. The server's word counts for nothing until all is written back.
    #[default]
    Unsettled,
    /// Not a copier. What it had at `since` is dropped once the copiers have had time to read it.
    Bystander { since: Moment },
    /// `page` is the journal's last when the scan began, once that is known.
    Scanning { cursor: Cursor, page: Option<Page>, began: Moment },
    /// It has all that changed up to and in `page`.
    Following { page: Page },
    /// The journal has a gap, so it must scan again.
    Behind,
}

#[derive(Default)]
pub struct Copies {
    leases: BTreeMap<Name, Entry<Kept>>,
    tombstones: BTreeMap<(Name, Owner), Entry<Burial>>,
    /// Their holders' names, each stored once.
    holders: BTreeSet<Name>,
    round: u32,
    role: Role,
    read_is_due: bool,
    next_read: Moment,
    next_scan: Moment,
    next_purge: Moment,
    write_backs: VecDeque<Key>,
    /// Write-backs to try again at the next refresh.
    deferred: Vec<Key>,
    /// Those whose time has come. They do not prolong a hold-back.
    retries: VecDeque<Key>,
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.leases.is_empty() && self.tombstones.is_empty()
    }

    pub fn is_copier(&self) -> bool {
        matches!(self.role, Role::Scanning { .. } | Role::Following { .. } | Role::Behind)
    }

    pub fn is_writing_back(&self) -> bool {
        !self.write_backs.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.read_is_due || self.is_writing_back() || !self.retries.is_empty()
    }

    /// Tombstones go first, so that they are there before other agents' stale copies.
    pub fn start_epoch(&mut self) {
        let tombstones = self.tombstones.keys().cloned().map(|(name, owner)| Key::Tombstone(name, owner));
        self.write_backs = tombstones.chain(self.leases.keys().cloned().map(Key::Lease)).collect();
        self.deferred.clear();
        self.retries.clear();
        (self.role, self.read_is_due) = (Role::Unsettled, false);
    }

    pub fn next_write_back(&mut self, now: Moment, timing: Timing) -> Option<(Op, Key)> {
        while let Some(key) = self.write_backs.pop_front().or_else(|| self.retries.pop_front()) {
            let op = match &key {
                Key::Lease(name) => {
                    self.leases.get(name).and_then(|lease| lease.value.write_back(name, now, Source::Copy))
                }
                Key::Tombstone(name, owner) => {
                    self.tombstones.get(&(name.clone(), *owner)).map(|Entry { value: burial, .. }| {
                        // It may have run out during an outage, while a copy of its lease has not.
                        let left = burial.ends.since(now).max(timing.shortest_tombstone());
                        Op::Bury(Tombstone { name: name.clone(), owner: *owner, token: burial.token, left })
                    })
                }
            };
            if let Some(op) = op {
                return Some((op, key));
            }
        }
        None
    }

    pub fn write_back_again(&mut self, key: Key) {
        self.write_backs.push_front(key);
    }

    pub fn retry_deferred(&mut self) {
        self.retries.extend(self.deferred.drain(..));
    }

    pub fn on_written_back(&mut self, key: Key, outcome: &Outcome) {
        match (outcome, key) {
            (Outcome::Gone, Key::Lease(name)) => drop(self.leases.remove(&name)),
            (Outcome::Unsure, key) => self.deferred.push(key),
            _ => {}
        }
    }

    /// Takes each reply outside a hold-back. `journal` is its last page, if this agent is a copier.
    pub fn plan(&mut self, now: Moment, journal: Option<Page>, timing: Timing) {
        if self.is_writing_back() || !self.retries.is_empty() {
            return;
        }
        self.purge(now, timing);
        match (journal, self.role) {
            (None, Role::Bystander { since }) if now < since + timing.time_to_copy() => {}
            (None, role) => {
                if matches!(role, Role::Bystander { .. }) {
                    self.end_round();
                }
                self.round += 1;
                (self.role, self.read_is_due) = (Role::Bystander { since: now }, false);
            }
            (Some(_), Role::Behind) if now < self.next_scan => {}
            (Some(_), Role::Unsettled | Role::Bystander { .. } | Role::Behind) => {
                self.round += 1;
                (self.role, self.read_is_due) =
                    (Role::Scanning { cursor: Cursor::default(), page: None, began: now }, true);
            }
            (Some(_), Role::Scanning { .. }) => self.read_is_due = true,
            (Some(last), Role::Following { page }) => {
                self.read_is_due =
                    last != page && (now >= self.next_read || last.0.abs_diff(page.0) >= MOST_PAGES_BEHIND);
            }
        }
    }

    pub fn next_read(&mut self) -> Option<Op> {
        let is_due = std::mem::take(&mut self.read_is_due);
        match self.role {
            Role::Scanning { cursor, .. } if is_due => Some(Op::Scan { cursor }),
            Role::Following { page } if is_due => Some(Op::Follow { page }),
            _ => None,
        }
    }

    /// Moves on past what was read, once that has been saved.
    pub fn on_read(&mut self, now: Moment, read: &Copied, timing: Timing) {
        match self.role {
            Role::Scanning { page, began, .. } if read.is_complete => {
                self.end_round();
                self.role = Role::Following { page: page.unwrap_or(read.page) };
                self.next_scan = now + (REST_PER_SCAN * now.since(began)).max(timing.renewal_interval() / 2);
            }
            Role::Scanning { page, began, .. } => {
                self.role = Role::Scanning { cursor: read.cursor, page: page.or(Some(read.page)), began };
            }
            Role::Following { .. } => {
                self.role = Role::Following { page: read.page };
                // Most locks are released within moments, and are then never copied at all.
                self.next_read = if read.is_complete { now + timing.renewal_interval() / 2 } else { now };
            }
            Role::Unsettled | Role::Bystander { .. } | Role::Behind => {}
        }
    }

    pub fn on_gap(&mut self) {
        self.role = Role::Behind;
    }

    pub fn save(&mut self, name: Name, record: &Record, exchange: Exchange) {
        let State::Held(kind) = record.state else { return self.forget(&name) };
        let mut ends = exchange.received + record.left(exchange.server_now).min(record.length);
        // Only another writer can have shortened it. Anything else is a step of the server's clock.
        if let Some(Entry { value: known, .. }) = self.leases.get(&name)
            && (known.lease.owner, known.lease.writer) == (record.owner, record.writer)
        {
            ends = ends.max(known.ends);
        }
        self.holders.insert(record.holder.clone());
        let lease = FixedLease { holder: self.holders.get(&record.holder).cloned(), ..FixedLease::of(record, kind) };
        self.leases.insert(name, Entry { value: Kept { lease, ends }, round: self.round });
    }

    pub fn forget(&mut self, name: &str) {
        self.leases.remove(name);
    }

    pub fn bury(&mut self, tombstone: Tombstone, now: Moment) {
        let Tombstone { name, owner, token, left } = tombstone;
        if self
            .leases
            .get(&name)
            .is_some_and(|Entry { value: kept, .. }| kept.lease.owner == owner && kept.lease.token <= token)
        {
            self.leases.remove(&name);
        }
        self.tombstones.insert((name, owner), Entry { value: Burial { token, ends: now + left }, round: self.round });
    }

    /// Drops what the server was not seen to have in this round.
    fn end_round(&mut self) {
        self.leases.retain(|_, lease| lease.round == self.round);
        self.tombstones.retain(|_, tombstone| tombstone.round == self.round);
    }

    fn purge(&mut self, now: Moment, timing: Timing) {
        if now >= self.next_purge {
            self.next_purge = now + timing.time_to_copy();
            self.leases.retain(|_, lease| now < lease.value.ends);
            self.tombstones.retain(|_, tombstone| now < tombstone.value.ends);
            self.holders.retain(|holder| Rc::strong_count(holder) > 1);
            self.write_backs.shrink_to_fit();
        }
    }
}
