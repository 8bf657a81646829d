//! How a semaphore and its permits are named. Rule 15.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Name, Record};
use crate::protocol::ids::Owner;

/// How many may hold a name at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limit(u16);

impl Limit {
    /// A plain lock's.
    pub const ONE: Self = Self(1);
    /// Taking or releasing a permit reads them all, on Redis's one thread.
    pub const MOST: Self = Self(256);

    pub fn new(limit: u16) -> Option<Self> {
        (Self::ONE..=Self::MOST).contains(&Self(limit)).then_some(Self(limit))
    }

    pub fn get(self) -> u16 {
        self.0
    }

    pub fn permits(self) -> impl Iterator<Item = Permit> {
        (1..=self.0).map(move |number| Permit { limit: self, number })
    }

    /// Names the semaphore as a whole.
    pub fn semaphore(self, lock: &str) -> Name {
        format!("{lock}\t{self}").into()
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = text.trim().parse().ok().and_then(Self::new);
        limit.ok_or_else(|| format!("must be a whole number from 1 to {}", Self::MOST))
    }
}

/// One of a semaphore's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permit {
    pub limit: Limit,
    /// From 1.
    pub number: u16,
}

impl Permit {
    pub fn name(self, lock: &str) -> Name {
        format!("{lock}\t{}\t{}", self.limit, self.number).into()
    }

    /// How many places it comes after `start`, going round.
    pub fn places_after(self, start: Self) -> u16 {
        (self.number + self.limit.0 - start.number) % self.limit.0
    }
}

/// A semaphore as one server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// Each permit's, before the offer.
    pub owners: Vec<Option<Owner>>,
    /// Of those, the record that ends first.
    pub first_to_end: Option<Record>,
    /// What it has stored for this attempt.
    pub offer: Option<(Permit, Record)>,
}

/// The lock that `name` belongs to and its limit, if `name` is that of a semaphore or a permit.
pub fn semaphore_of(name: &str) -> Option<(&str, Limit)> {
    let (lock, rest) = name.split_once('\t').filter(|_| name.starts_with("l:"))?;
    Some((lock, rest.split('\t').next()?.parse().ok()?))
}
