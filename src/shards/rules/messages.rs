//! What the pods and their coordinator say to each other. Each message is a register, in JSON.
//!
//! Agents of different versions read these, so a key may be added only with a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::grants::{Count, Grants};
use crate::members::Member;
use crate::protocol::Token;
use crate::protocol::wire::Name;

/// The coordinator's lease, and the register that holds its token: the *term*.
pub const COORDINATOR: &str = "shards";
/// The lease that the coordinator takes and frees to get a token.
pub const TOKENS: &str = "shards:token";
const SEAT_PREFIX: &str = "s:";
const PLAN_PREFIX: &str = "p:";

pub fn plan_name(set: &str) -> Name {
    format!("{PLAN_PREFIX}{set}").into()
}

pub fn is_message(register: &str) -> bool {
    register == COORDINATOR || register.starts_with(SEAT_PREFIX) || register.starts_with(PLAN_PREFIX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SeatNumber(pub u16);

impl SeatNumber {
    /// That of its lease, and of the register with its holder's [`Report`].
    pub fn name(self) -> Name {
        format!("{SEAT_PREFIX}{}", self.0).into()
    }
}

/// One grant of a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub seat: SeatNumber,
    pub token: Token,
}

/// Names a caller within one agent. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallerId(pub u64);

/// Names a caller within the group, for as long as its pod keeps that seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub session: Session,
    pub caller: CallerId,
}

/// What a pod asks for, and all that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub session: Session,
    /// The pod takes nothing from a plan of another term.
    pub term: Option<Token>,
    pub member: Member,
    pub may_work: bool,
    pub callers: BTreeMap<CallerId, CallerReport>,
    /// Those that it no longer asks for. An earlier term may have ended before it took the pod out of their plans.
    pub idle_sets: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallerReport {
    pub set: Name,
    pub count: Count,
    /// Of what it was given under tokens up to this one, it holds only what is listed here, now and later.
    pub seen: Option<Token>,
    pub kept: Grants,
    /// It has yet to let go of these.
    pub moving: Grants,
}

/// Who may have what, in one set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub term: Token,
    pub count: Count,
    /// One for each caller that the coordinator knows of, whatever its count.
    pub shares: Vec<Share>,
}

impl Plan {
    /// How many shards it gives to someone.
    pub fn given(&self) -> usize {
        self.shares.iter().map(|share| share.shards.len()).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub owner: Owner,
    pub pod: Name,
    pub shards: Grants,
    /// The highest token that the caller must account for. Its shards may have been withdrawn since.
    pub newest: Option<Token>,
}
