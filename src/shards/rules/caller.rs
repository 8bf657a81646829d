//! One caller of a set: what it holds, and what it has been promised. Rule 17.

use std::collections::BTreeMap;

use super::grants::{Count, Grants, Shard};
use super::messages::{CallerReport, Share};
use crate::protocol::wire::Name;
use crate::protocol::{Moment, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One connection.
    Stream,
    /// All of a pod's polls for one set and count.
    Polls,
}

/// A shard that is no longer listed, and that the caller may still be working on.
#[derive(Clone, Copy)]
struct Moving {
    token: Token,
    until: Moment,
}

pub struct Caller {
    pub set: Name,
    pub count: Count,
    pub kind: Kind,
    /// A lease after it was last told, as it has then stopped polling or reading.
    pub leaves_at: Moment,
    /// The count in force, if it is another.
    pub refused_for: Option<Count>,
    /// Rises whenever the caller has something new to hear.
    pub revision: u64,
    kept: BTreeMap<Shard, Token>,
    moving: BTreeMap<Shard, Moving>,
    seen: Option<Token>,
    /// `seen`, when the caller was last told. It has not heard of a shard with a higher token.
    told: Option<Token>,
    /// The latest that it has been told that it may work.
    promised: Moment,
}

impl Caller {
    pub fn new(set: Name, count: Count, kind: Kind) -> Self {
        let (kept, moving, promised) = Default::default();
        let (leaves_at, refused_for, seen, told) = (Moment::NEVER, None, None, None);
        Self { set, count, kind, leaves_at, refused_for, revision: 0, kept, moving, seen, told, promised }
    }

    /// How many shards no other caller can have.
    pub fn holds(&self) -> usize {
        self.kept.len() + self.moving.len()
    }

    /// Lists its shards, and remembers that it may work on them until `deadline`.
    pub fn tell(&mut self, deadline: Moment) -> Grants {
        (self.told, self.promised) = (self.seen, self.promised.max(deadline));
        self.kept()
    }

    /// Takes what is new in `share`, and gives up what is missing from it. Returns how many it took.
    pub fn follow(&mut self, share: Option<&Share>, count_in_force: Count) -> usize {
        let given: BTreeMap<_, _> = share.into_iter().flat_map(|share| share.shards.iter()).collect();
        self.withdraw(|shard, token| given.get(&shard) != Some(&token));
        // An older one that it lacks was let go, and may be another's by now.
        let new: Vec<_> = given.into_iter().filter(|(_, token)| Some(*token) > self.seen).collect();
        let refused_for = (share.is_some() && count_in_force != self.count).then_some(count_in_force);
        self.revision += u64::from(!new.is_empty() || refused_for != self.refused_for);
        self.refused_for = refused_for;
        self.seen = self.seen.max(share.and_then(|share| share.newest));
        self.kept.extend(new.iter().copied());
        new.len()
    }

    /// Stops listing those shards. Each stays held for as long as it was promised. Returns whether there were any.
    pub fn withdraw(&mut self, is_withdrawn: impl Fn(Shard, Token) -> bool) -> bool {
        let before = self.revision;
        for (shard, token) in self.kept.extract_if(.., |shard, token| is_withdrawn(*shard, *token)) {
            self.revision += 1;
            if Some(token) <= self.told {
                self.moving.insert(shard, Moving { token, until: self.promised });
            }
        }
        self.revision != before
    }

    /// The caller has stopped work on it.
    pub fn confirm(&mut self, shard: Shard, token: Token) {
        if self.moving.get(&shard).is_some_and(|moving| moving.token == token) {
            self.moving.remove(&shard);
        } else if self.kept.get(&shard) == Some(&token) {
            self.kept.remove(&shard);
            self.revision += 1;
        }
    }

    /// Lets go of the shards whose promise has run out. Returns whether there were any.
    pub fn expire(&mut self, now: Moment) -> bool {
        self.moving.extract_if(.., |_, moving| moving.until <= now).count() > 0
    }

    /// Its pod's seat has ended, and every promise with it.
    pub fn clear(&mut self) {
        let fresh = Self::new(self.set.clone(), self.count, self.kind);
        *self = Self { leaves_at: self.leaves_at, revision: self.revision + 1, ..fresh };
    }

    pub fn next_wake(&self) -> Moment {
        self.moving.values().map(|moving| moving.until).fold(self.leaves_at, Moment::min)
    }

    pub fn report(&self) -> CallerReport {
        let moving = self.moving.iter().map(|(shard, moving)| (*shard, moving.token)).collect();
        CallerReport { set: self.set.clone(), count: self.count, seen: self.seen, kept: self.kept(), moving }
    }

    fn kept(&self) -> Grants {
        self.kept.iter().map(|(shard, token)| (*shard, *token)).collect()
    }
}
