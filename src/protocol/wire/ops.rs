//! The operations in a call, and their outcomes.

use std::time::Duration;

use super::{Kind, Name, Permit, Priority, Record, Survey, Writer};
use crate::protocol::ids::{AgentId, Epoch, ExtensionId, Owner, Page, Ticket, Token};

/// One agent's try at a lease.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub name: Name,
    pub kind: Kind,
    pub length: Duration,
    pub owner: Owner,
    pub priority: Priority,
}

/// What to do while another holds the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    /// Hear of the release, and race the other agents for it.
    Race,
    /// Hear of the release, and have the lease reserved if this is the lowest ticket.
    InLine(Ticket),
}

/// Whether a release is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Announce {
    Never,
    IfAwaited,
    Always,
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

/// All that it takes to store a fixed lease again, but for its name and what is left of it.
#[derive(Clone, Debug)]
pub struct FixedLease {
    pub kind: Kind,
    pub token: Token,
    pub length: Duration,
    pub owner: Owner,
    pub writer: Writer,
    /// None for this agent.
    pub holder: Option<Name>,
}

impl FixedLease {
    pub fn of(record: &Record, kind: Kind) -> Self {
        let &Record { token, length, owner, writer, .. } = record;
        Self { kind, token, length, owner, writer, holder: Some(record.holder.clone()) }
    }
}

/// Says that this agent itself holds a lease, so that a hold-back need not be waited out.
#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    pub owner: Owner,
    pub writer: Writer,
    /// That of a fixed lease. Its release may need a tombstone while the server lacks the lease itself.
    pub fixed_length: Option<Duration>,
}

/// Says that a fixed lease was released, for as long as a copy of it could be written back. Rule 8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tombstone {
    pub name: Name,
    pub owner: Owner,
    pub token: Token,
    pub left: Duration,
}

/// Where a scan of the hash goes on. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(pub u64);

/// What a copier has read in one go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// For a scan, the journal's last page. Otherwise the last one that was read.
    pub page: Page,
    pub cursor: Cursor,
    /// Nothing more is to be read for now.
    pub is_complete: bool,
    pub leases: Vec<(Name, Record)>,
    pub tombstones: Vec<Tombstone>,
    /// Names that have no fixed lease now.
    pub over: Vec<Name>,
}

/// The names that start with `prefix` and lie between two others, in the order of their bytes.
#[derive(Clone, Debug)]
pub struct NameRange {
    pub prefix: Name,
    pub after: Name,
    pub before: Option<Name>,
}

/// The live leases in one part of the hash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// The cursor means nothing in another.
    pub epoch: Epoch,
    /// The default once the scan is complete.
    pub cursor: Cursor,
    pub leases: Vec<(Name, Record)>,
}

/// Each is a function of the same name in the script's `ops`.
#[derive(Clone, Debug)]
pub enum Op {
    /// `age` is how long ago the caller asked. For a permit, the next free one does as well.
    Acquire {
        attempt: Attempt,
        wait: Wait,
        age: Duration,
    },
    /// Stores the agreed token in a grant that nobody has been told of.
    Confirm {
        attempt: Attempt,
        token: Token,
    },
    /// Also writes it back during a hold-back. One that `joins` takes a free place on a quorum's server.
    Renew {
        attempt: Attempt,
        token: Token,
        joins: bool,
    },
    /// Writes a fixed lease back. Answers `Done`, `Gone` if it is over, or `Unsure` if it is worth another try.
    Restore {
        name: Name,
        lease: FixedLease,
        left: Duration,
        source: Source,
    },
    /// Writes a tombstone back.
    Bury(Tombstone),
    /// Gives back what `owner` got unless it has been extended, or withdraws `ticket`.
    Release {
        name: Name,
        owner: Owner,
        ticket: Option<Ticket>,
        announce: Announce,
        fixed_length: Option<Duration>,
    },
    /// With no `length`, the lease keeps its last one.
    Extend {
        name: Name,
        token: Token,
        length: Option<Duration>,
        id: ExtensionId,
        own: Option<Ownership>,
    },
    /// Releases by token.
    Revoke {
        name: Name,
        token: Token,
        own: Option<Ownership>,
    },
    Peek {
        name: Name,
    },
    Nominate {
        name: Name,
        nominee: Option<Name>,
    },
    /// Stores `text`, if there is one and `version` is higher, and reads what is stored.
    Register {
        name: Name,
        version: u64,
        text: Option<Name>,
    },
    /// Reads a part of the whole hash, for a copier.
    Scan {
        cursor: Cursor,
    },
    /// Reads what has changed after this page of the journal. `Gone` means that the journal has a gap.
    Follow {
        page: Page,
    },
    List {
        range: NameRange,
        cursor: Cursor,
    },
    Members,
    /// Says who tries first for the observed lease.
    Rank {
        successors: Vec<AgentId>,
    },
}

impl Op {
    /// The lease that it may change.
    pub fn lease(&self) -> Option<&Name> {
        match self {
            Self::Acquire { attempt, .. } | Self::Confirm { attempt, .. } | Self::Renew { attempt, .. } => {
                Some(&attempt.name)
            }
            Self::Bury(Tombstone { name, .. })
            | Self::Restore { name, .. }
            | Self::Release { name, .. }
            | Self::Extend { name, .. }
            | Self::Revoke { name, .. } => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Yours(Record),
    /// As `Yours`, and says which of a semaphore's permits it is.
    Permit(Permit, Record),
    /// Answers a request for a permit.
    Survey(Box<Survey>),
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
    Listed(Listed),
    /// `text` is there only if the agent lacks it.
    Register {
        version: u64,
        text: Option<Name>,
    },
    /// Each live member, and what it says of itself.
    Members(Vec<(AgentId, Name)>),
}
