//! Shards, and the tokens that they were given under.

use serde::{Deserialize, Serialize};

use crate::protocol::Token;

/// A shard's number, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard(pub u16);

/// How many shards a set has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Count(pub u16);

impl Count {
    pub const MOST: Self = Self(4_096);

    pub fn shards(self) -> impl Iterator<Item = Shard> {
        (0..self.0).map(Shard)
    }
}

/// The first and last of some neighbours that have one token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Range(Shard, Shard, Token);

/// Shards are mostly given out in blocks, so ranges keep a message small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants(Vec<Range>);

impl Grants {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|Range(first, last, _)| (first.0..=last.0).len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Shard, Token)> {
        self.0.iter().flat_map(|&Range(first, last, token)| (first.0..=last.0).map(move |shard| (Shard(shard), token)))
    }

    pub fn push(&mut self, shard: Shard, token: Token) {
        match self.0.last_mut() {
            Some(Range(_, last, same)) if *same == token && last.0.checked_add(1) == Some(shard.0) => *last = shard,
            _ => self.0.push(Range(shard, shard, token)),
        }
    }
}

impl FromIterator<(Shard, Token)> for Grants {
    fn from_iter<I: IntoIterator<Item = (Shard, Token)>>(shards: I) -> Self {
        let mut grants = Self::default();
        shards.into_iter().for_each(|(shard, token)| grants.push(shard, token));
        grants
    }
}
