//! One ask for a lease, from the first try to its end: each server's vote, and what they add up to.

use super::time::{Micros, Moment, Timing, drift};
use super::wire::{Attempt, Kind, Name, Op, Priority, Record, State};
use super::{agreed, reached_by};

/// A request for a lease.
#[derive(Clone, Debug)]
pub struct Acquire {
    pub name: Name,
    pub kind: Kind,
    /// Ignored for a renewed lease, which is as long as the agent's.
    pub length: Micros,
    /// Keep trying while another holds it, behind this agent's earlier asks.
    pub waits: bool,
    /// Among waiters on all agents, the lowest ticket goes next. Zero takes no place in that line.
    pub ticket: u64,
    /// A release by token frees it only at expiry, even through this agent.
    pub guarded: bool,
    pub priority: Priority,
}

impl Acquire {
    pub fn new(name: impl Into<Name>, kind: Kind, length: Micros) -> Self {
        Self { name: name.into(), kind, length, waits: false, ticket: 0, guarded: false, priority: Priority::Normal }
    }

    pub fn renewed(name: impl Into<Name>) -> Self {
        Self::new(name, Kind::Renewed, 0)
    }

    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub fn waiting(self, ticket: u64) -> Self {
        Self { waits: true, ticket, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub token: u64,
    /// Nobody else can be granted the lease before this.
    pub deadline: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The deadline came before a renewal did.
    Expired,
    /// Someone released it by its token.
    Released,
    /// Redis no longer names this holder.
    Taken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Not asking now: behind a local waiter, or between tries.
    Resting,
    /// `token` is chosen once a majority has granted.
    Asking { token: Option<u64> },
    /// Only a renewed lease. A fixed one becomes an `OwnLease`.
    Held(Grant),
}

/// When a server said what it said.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub sent: Moment,
    pub received: Moment,
    /// The start of the last check that found it to be the primary.
    pub checked: Moment,
    pub server_now: Micros,
}

/// A server's word that it stores the lease for this agent.
#[derive(Clone, Copy)]
pub struct Ack {
    pub token: u64,
    /// The server grants it to nobody else before this.
    pub until: Moment,
    /// Later than this, it is too late to tell a caller yes on this word.
    pub grantable_until: Moment,
    /// By this it has expired there.
    pub ends: Moment,
}

impl Ack {
    /// An `extension` cannot wait for a later check, as repeating it would move its end again.
    pub fn new(record: &Record, exchange: Exchange, timing: Timing, extension: bool) -> Self {
        let left = record.expires_at.saturating_sub(exchange.server_now);
        let (until, grantable_until) = if record.state == State::Held(Kind::Renewed) {
            let start = exchange.sent.min(exchange.checked);
            (start + timing.usable(), start + (timing.usable() - timing.worth_granting()))
        } else {
            let until = exchange.sent + (left - drift(left));
            let fresh_until = until.min(exchange.checked + timing.fresh_check());
            // One no longer than the lease must end within any hold-back, even if it is never written back.
            let covered = exchange.checked + (timing.lease - drift(timing.lease) / 2);
            if left > timing.lease || until <= covered {
                (until, fresh_until)
            } else {
                (covered, if extension { fresh_until } else { Moment::default() })
            }
        };
        Self { token: record.token, until, grantable_until, ends: exchange.received + left }
    }
}

#[derive(Clone, Default)]
pub enum Vote {
    #[default]
    Silent,
    Ack(Ack),
    /// `live` is false if the record has expired but this agent cannot prove that before `free_at`.
    Taken {
        record: Box<Record>,
        live: bool,
        free_at: Moment,
    },
    Refused,
    Unsure,
    Full,
}

#[derive(Clone, Default)]
pub struct ServerVote {
    pub vote: Vote,
    /// The server may store something for this attempt.
    pub touched: bool,
    /// A request went unanswered, so it may still arrive after any later answer.
    pub doubted: bool,
}

pub enum Verdict {
    /// Too few have answered.
    Open,
    Won(Grant),
    /// A majority has granted, but not one token or not recently enough.
    Confirm(u64),
    Taken {
        record: Record,
        live: bool,
        free_at: Moment,
    },
    Full,
    /// A majority has answered without deciding it.
    Split,
}

pub struct Acquisition {
    pub attempt: Attempt,
    pub waits: bool,
    pub ticket: u64,
    pub guarded: bool,
    pub phase: Phase,
    pub seats: Box<[ServerVote]>,
    pub timer: Option<Moment>,
    asked_at: Moment,
    pub held_since: Moment,
    /// Undecided tries in a row.
    pub tries: u32,
    /// A release was announced during this try, so a refusal may be out of date.
    pub stirred: bool,
}

impl Acquisition {
    pub fn new(ask: Acquire, now: Moment, servers: usize, timing: Timing) -> Self {
        let length = if ask.kind == Kind::Renewed { timing.lease } else { ask.length };
        Self {
            attempt: Attempt { name: ask.name, kind: ask.kind, length, owner: 0, priority: ask.priority },
            waits: ask.waits,
            ticket: ask.ticket,
            guarded: ask.guarded,
            phase: Phase::Resting,
            seats: vec![ServerVote::default(); servers].into(),
            timer: None,
            asked_at: now,
            held_since: Moment::default(),
            tries: 0,
            stirred: false,
        }
    }

    pub fn is_renewed(&self) -> bool {
        self.attempt.kind == Kind::Renewed
    }

    pub fn grant(&self) -> Option<Grant> {
        match self.phase {
            Phase::Held(grant) => Some(grant),
            _ => None,
        }
    }

    pub fn stored(&self) -> impl Iterator<Item = Ack> + Clone {
        self.seats.iter().filter_map(|seat| match seat.vote {
            Vote::Ack(stored) => Some(stored),
            _ => None,
        })
    }

    pub fn count(&self, matches: impl Fn(&Vote) -> bool) -> usize {
        self.seats.iter().filter(|seat| matches(&seat.vote)).count()
    }

    /// What to send `server` now, if anything.
    pub fn op(&self, server: usize, now: Moment) -> Option<Op> {
        let attempt = self.attempt.clone();
        match (self.phase, &self.seats[server].vote) {
            // A server that issued a higher token may know of a grant that the chosen one is below.
            (Phase::Asking { token: Some(token) }, Vote::Ack(stored)) if stored.token <= token => {
                Some(Op::Confirm { attempt, token })
            }
            (Phase::Asking { .. }, Vote::Silent) => {
                Some(Op::Acquire { attempt, waits: self.waits, ticket: self.ticket, age: now.since(self.asked_at) })
            }
            (Phase::Asking { .. } | Phase::Resting, _) => None,
            (Phase::Held(grant), _) => Some(Op::Renew { attempt, token: grant.token, joins: self.seats.len() > 1 }),
        }
    }

    /// The moment up to which a majority stores `token`.
    pub fn deadline(&self, token: u64, majority: usize) -> Option<Moment> {
        let same = self.stored().filter(move |stored| stored.token == token);
        reached_by(majority, same.map(|stored| stored.until))
    }

    pub fn verdict(&self, now: Moment, chosen: Option<u64>, majority: usize) -> Verdict {
        if self.stored().count() >= majority {
            let token = chosen.or(self.stored().map(|stored| stored.token).max()).unwrap_or(0);
            let good = self.stored().filter(|stored| stored.token == token && now < stored.grantable_until);
            return match reached_by(majority, good.map(|stored| stored.until)) {
                Some(deadline) => Verdict::Won(Grant { token, deadline }),
                None => Verdict::Confirm(token),
            };
        }
        let taken = self.seats.iter().filter_map(|seat| match &seat.vote {
            Vote::Taken { record, live, free_at } => Some((&**record, *live, *free_at)),
            _ => None,
        });
        // One server's holder may be a rival's losing try, which will be given back.
        if let Some(record) = agreed(majority, taken.clone().map(|(record, ..)| record)) {
            let theirs = taken.filter(|(other, ..)| other.owner == record.owner);
            let live = theirs.clone().filter(|(_, live, _)| *live).count() >= majority;
            let free_at = reached_by(majority, theirs.map(|(.., free_at)| free_at)).unwrap_or(now);
            return Verdict::Taken { record: record.clone(), live, free_at };
        }
        if self.count(|vote| matches!(vote, Vote::Full)) > self.seats.len() - majority {
            return Verdict::Full;
        }
        if self.count(|vote| !matches!(vote, Vote::Silent)) >= majority { Verdict::Split } else { Verdict::Open }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The server may have been deposed just after the check, and a hold-back begun on its successor.
    #[test]
    fn a_fixed_lease_that_would_outlast_a_hold_back_waits_for_a_fresh_check() {
        let (timing, sent) = (Timing { lease: 5_000_000 }, Moment(10_000_000));
        let record = Record {
            state: State::Held(Kind::Fixed),
            token: 1,
            expires_at: timing.lease,
            length: timing.lease,
            owner: 1,
            attempt: None,
            next: 0,
            holder: "".into(),
            nominee: "".into(),
        };
        for (checked, grantable) in [(sent, true), (Moment(9_000_000), false)] {
            let stored = Ack::new(&record, Exchange { sent, received: sent, checked, server_now: 0 }, timing, false);
            assert!(stored.until < checked + timing.lease);
            assert_eq!(sent < stored.grantable_until, grantable);
        }
    }
}
