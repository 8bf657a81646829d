//! What an agent and the script in Redis say to each other.

use std::rc::Rc;

use super::time::{Micros, Timing, drift};

pub type Name = Rc<str>;

/// The name of the lease that is leadership.
pub const LEADER: &str = "leader";

/// Starts the name of each lease that is a lock.
pub const LOCK_PREFIX: &str = "l:";

/// The most fields that a group's hash may hold before [`Priority::Bulk`] is refused. A claim takes two.
pub const CAPACITY: u64 = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Lasts while its agent renews it.
    Renewed,
    /// Lasts for its length, whatever becomes of its agent.
    Fixed,
    /// Fixed, and granted once a period: it opens a tenth early without shifting the rhythm.
    Paced,
}

/// Who gives way when the group's hash is full. Each has room that those below it cannot take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Always has room, and goes first in each call. It does not wait for fixed leases to be written
    /// back, so its name must never be used for one.
    First,
    High,
    Normal,
    Bulk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Held(Kind),
    /// Another agent released this renewed lease. It is free at its expiry.
    Revoked,
    /// Released, and kept briefly for the longest waiter.
    Reserved,
}

/// A lease as one server stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub state: State,
    pub token: u64,
    /// On that server's clock.
    pub expires_at: Micros,
    pub length: Micros,
    pub owner: u64,
    /// The request that last set its end. None once more than one agent may have an end for it.
    pub attempt: Option<u64>,
    /// The ticket of the longest waiter, or zero.
    pub next: u64,
    /// The `--id` of the agent that it was granted to.
    pub holder: Name,
    /// The `--id` that an operator has asked to take over, or empty.
    pub nominee: Name,
}

impl Record {
    /// When another may take it. Trusted time can run 3% of the time `watched` ahead and so hide a small
    /// step of the clock. A short lease is left alone for the part of that which its own margin lacks.
    pub fn free_at(&self, watched: Micros) -> Micros {
        let margin = match self.state {
            State::Held(Kind::Renewed) | State::Revoked => self.length - Timing { lease: self.length }.usable(),
            State::Held(Kind::Fixed) => drift(self.length),
            State::Held(Kind::Paced) | State::Reserved => return self.expires_at,
        };
        self.expires_at + (watched * 3 / 100).saturating_sub(margin)
    }
}

/// One agent's try at a lease.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub name: Name,
    pub kind: Kind,
    pub length: Micros,
    /// Random per try.
    pub owner: u64,
    pub priority: Priority,
}

/// On whose word a fixed lease is written back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The agent that granted or extended it.
    Own,
    /// The same, to a quorum's server that missed the grant. That needs no hold-back.
    Joining,
    /// An agent that read it from this server.
    Copy,
}

/// A fixed lease on its way back to a server.
#[derive(Clone, Debug)]
pub struct Restoration {
    pub name: Name,
    pub kind: Kind,
    pub token: u64,
    pub length: Micros,
    pub owner: u64,
    pub attempt: Option<u64>,
    /// None for this agent.
    pub holder: Option<Name>,
    pub left: Micros,
    pub source: Source,
}

/// Says that this agent itself holds a lease, so that a hold-back need not be waited out.
#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    pub owner: u64,
    pub attempt: Option<u64>,
    /// That of a fixed lease. Its release may need a tombstone while the server lacks the lease itself.
    pub length: Option<Micros>,
}

/// Says that a fixed lease was released, for as long as a copy of it could be written back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tombstone {
    pub name: Name,
    pub owner: u64,
    pub token: u64,
    pub left: Micros,
}

/// What a copier has read in one go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// For a scan, the journal's last page. Otherwise the last one that was read.
    pub page: u64,
    /// Where a scan goes on.
    pub cursor: u64,
    /// Nothing more is to be read for now.
    pub is_complete: bool,
    pub leases: Vec<(Name, Record)>,
    pub tombstones: Vec<Tombstone>,
    /// Names that have no fixed lease now.
    pub over: Vec<Name>,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// `waits` asks to be told of the release. A nonzero `ticket` also asks to go next.
    Acquire {
        attempt: Attempt,
        waits: bool,
        ticket: u64,
        /// How long ago the caller asked.
        age: Micros,
    },
    /// Stores the agreed token in a grant that nobody has been told of.
    Confirm {
        attempt: Attempt,
        token: u64,
    },
    /// Also writes it back during a hold-back. One that `joins` takes a free place on a quorum's server.
    Renew {
        attempt: Attempt,
        token: u64,
        joins: bool,
    },
    /// Answers `Done`, `Gone` if the lease is over, or `Unsure` if it is worth another try.
    Restore(Box<Restoration>),
    /// Writes a tombstone back.
    Bury(Tombstone),
    /// Reads a page of the whole hash, for a copier.
    Scan {
        cursor: u64,
    },
    /// Reads what has changed after this page of the journal. `Gone` means that the journal has a gap.
    Follow {
        page: u64,
    },
    /// Gives back what `owner` got, or withdraws `ticket`. `quiet` wakes nobody. `length` is a fixed lease's.
    Release {
        name: Name,
        owner: u64,
        ticket: u64,
        quiet: bool,
        length: Option<Micros>,
    },
    Extend {
        name: Name,
        token: u64,
        length: Micros,
        attempt: u64,
        own: Option<Ownership>,
    },
    Revoke {
        name: Name,
        token: u64,
        own: Option<Ownership>,
    },
    Peek {
        name: Name,
    },
    Nominate {
        name: Name,
        nominee: Name,
    },
    /// Stores `text`, if there is one and `version` is higher, and reads what is stored.
    Register {
        name: Name,
        version: u64,
        text: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Yours(Record),
    Taken(Record),
    /// Nobody holds it, or not under that token.
    Gone,
    /// This server cannot tell yet.
    Unsure,
    Full,
    Done,
    /// Released, and another agent may still have a copy.
    Buried(Tombstone),
    Copied(Box<Copied>),
    /// `text` is empty unless the agent lacks it.
    Register {
        version: u64,
        text: Name,
    },
}

/// What an agent knows of one server's past. The script checks it before it acts.
#[derive(Clone, Debug, Default)]
pub struct EpochEvidence {
    /// The stretch of unbroken history that the agent last saw, or zero.
    pub epoch: u64,
    /// Epochs that must not go on: they have ended before, or their clock was stepped.
    pub retired_epochs: Vec<u64>,
    /// The server's clock in its last reply. A hash that was last touched earlier was rolled back.
    pub last_seen: Micros,
    /// The longest lease in the group.
    pub longest: Micros,
    /// Above any token that the epoch can have issued unseen.
    pub token_ceiling: u64,
    /// How much of the hold-back the agent has timed.
    pub waited: Micros,
    /// The server's time at the last check, as the agent's own clock bears it out. Only this can prove an expiry.
    pub trusted_now: Micros,
    /// The same for leases no longer than the agent's own, which need no longer watch than that.
    pub trusted_for_lease: Micros,
    /// The agent will have given up on this request by then.
    pub not_after: Micros,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub memory: EpochEvidence,
    /// The id of the next epoch, should one begin.
    pub nonce: u64,
    pub lease: Micros,
    pub highest_token: u64,
    /// More leases wait to be written back, so the hold-back must go on.
    pub restoring: bool,
    /// How many fields to search for expired ones.
    pub sweep: u64,
    pub capacity: u64,
    /// Random for each process.
    pub agent: u64,
    /// The agent has fixed leases or tombstones to write back, should the epoch be new to it.
    pub has_fixed: bool,
    /// The agent holds no renewed lease, and is about to exit.
    pub leaving: bool,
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
    #[error("Redis was restarted, failed over or had its scripts flushed, or an agent first saw it")]
    OtherServer,
    #[error("a new connection may have reached another server")]
    Unproven,
    #[error("Redis's clock went back")]
    ClockWentBack,
    #[error("Redis's data is older than an agent remembers")]
    RolledBack,
    #[error("Redis's clock was stepped, or its address leads to an earlier server again")]
    Suspect,
    #[error("the field {field:?} of the group's hash was unreadable, and is written afresh")]
    Unreadable { field: Name },
    /// An older agent keeps no cause.
    #[error("Redis may have lost data")]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub now: Micros,
    pub epoch: u64,
    pub hold_back: Option<HoldBack>,
    pub longest: Micros,
    pub highest_token: u64,
    /// How many followers have lately asked for leadership between two of the leader's renewals.
    pub crowd: u64,
    /// The journal's last page, if this agent is one of the copiers.
    pub journal: Option<u64>,
    pub leader: Option<Record>,
    pub outcomes: Vec<Outcome>,
}

/// A published hint. Losing one costs time, never safety.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    Freed {
        name: Name,
        token: u64,
        owner: u64,
    },
    RegisterChanged {
        name: Name,
    },
    /// Something else in the group is worth a look.
    Changed,
}
