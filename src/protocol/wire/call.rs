//! One run of the script: its request, its reply, and what it publishes.

use std::time::Duration;

use super::{Name, Op, Outcome, Record};
use crate::protocol::ids::{AgentId, Epoch, Owner, Page, Token};
use crate::protocol::time::ServerTime;

/// What an agent knows of one server's past. The script checks it before it acts. Rules 3, 5 and 6.
#[derive(Clone, Debug, Default)]
pub struct EpochEvidence {
    /// The epoch in its last reply.
    pub epoch: Option<Epoch>,
    /// Epochs that must not go on: they have ended before, or their clock was stepped.
    pub retired_epochs: Vec<Epoch>,
    /// The server's clock in its last reply. A hash that was last touched earlier was rolled back.
    pub last_seen: Option<ServerTime>,
    /// The longest lease in the group.
    pub longest: Duration,
    /// Above any token that the epoch can have issued unseen.
    pub token_ceiling: Option<Token>,
    /// How much of the hold-back the agent has timed, up to its last check.
    pub waited: Duration,
    /// The server's time at the last check, as the agent's own clock bears it out. Only this can prove an expiry.
    pub trusted_for_longest: Option<ServerTime>,
    /// The same for leases no longer than the agent's own, which need no longer watch than that.
    pub trusted_for_lease: Option<ServerTime>,
    /// The agent will have given up on this request by then.
    pub not_after: Option<ServerTime>,
}

/// Which tokens a server may issue: those that leave `offset` when divided by `step`. A quorum's servers
/// each get their own, so that two claims of one job do not share a token, by which they are given back.
#[derive(Clone, Copy, Debug)]
pub struct TokenSeries {
    pub offset: u64,
    pub step: u64,
}

/// What an agent has to write back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteBacks {
    None,
    /// It keeps fixed leases or tombstones, which it will write back if the epoch is new to it.
    IfNeeded,
    /// More are waiting, so a hold-back must go on.
    Pending,
}

/// What a call does to the agent's own record as a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Membership {
    Untouched,
    Renew(Name),
    /// As `Renew`, with a description that the server may not have.
    Announce(Name),
    /// The agent holds no renewed lease, and is about to exit. It is granted nothing more.
    Leave,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub evidence: EpochEvidence,
    /// The next epoch, should one begin.
    pub next_epoch: Epoch,
    pub agent: AgentId,
    pub lease: Duration,
    pub highest_token: Option<Token>,
    pub tokens: TokenSeries,
    /// The lease whose record the reply shows.
    pub observed: Name,
    pub write_backs: WriteBacks,
    pub membership: Membership,
    /// How many fields to search for expired ones.
    pub sweep: u64,
    pub capacity: u64,
    pub ops: Vec<Op>,
}

impl Request {
    pub fn renews(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Renew { .. }))
    }
}

/// Why a server may lack a lease that was granted, and so grants nothing new for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoldBack {
    #[error("Redis has no record of the group: it is new, or was flushed, evicted or lost in a restart")]
    Missing,
    #[error("Redis restarted, failed over, got its first replica or lost its scripts, or the group was just upgraded")]
    OtherServer,
    #[error("a new connection may have reached another server")]
    Unproven,
    #[error("Redis's clock went back")]
    ClockWentBack,
    #[error("Redis's data is older than an agent remembers")]
    RolledBack,
    #[error("Redis's clock was stepped, or its address leads to an earlier server again")]
    Retired,
    #[error("the field {field:?} of the group's hash was unreadable, and is written afresh")]
    Unreadable { field: Name },
    /// An older agent keeps no cause.
    #[error("Redis may have lost data")]
    Unknown,
}

/// What each reply says of the members, short of listing them. Rule 11.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// Changes when a member joins, leaves or describes itself anew.
    pub version: u64,
    pub count: u32,
    /// Those who try first for the observed lease, in order.
    pub successors: Vec<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub now: ServerTime,
    pub epoch: Epoch,
    pub hold_back: Option<HoldBack>,
    pub longest: Duration,
    /// No token that the server has issued or heard of is higher.
    pub highest_token: Token,
    pub roster: Roster,
    /// The journal's last page, if this agent is one of the copiers.
    pub journal: Option<Page>,
    pub observed: Option<Record>,
    pub outcomes: Vec<Outcome>,
}

/// A published message. Losing one costs time, never safety. Rule 10.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    Freed {
        name: Name,
        token: Token,
        owner: Owner,
    },
    RegisterChanged {
        name: Name,
    },
    Ranked {
        successors: Vec<AgentId>,
    },
    /// Something else in the group is worth a call.
    Changed,
}
