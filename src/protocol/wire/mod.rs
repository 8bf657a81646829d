//! What an agent and the script in Redis say to each other.

use std::rc::Rc;
use std::time::Duration;

use super::ids::{AgentId, Epoch, ExtensionId, Owner, Page, Ticket, Token};
use super::margins::{HIDDEN_STEP, RENEWED_MARGIN};
use super::time::ServerTime;

pub type Name = Rc<str>;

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
    /// For the one lease that the whole group observes. It always has room, and goes first in each call.
    /// It does not wait for fixed leases to be written back, so its name must never be used for one.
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

/// Who last set a lease's end. Rule 9.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// It is as it was granted.
    Grant,
    /// The agent that granted it, with this request.
    Extension(ExtensionId),
    /// More than one agent may have an end for it, so it can no longer be shortened.
    Several,
}

/// A lease as one server stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub state: State,
    pub token: Token,
    pub expires_at: ServerTime,
    pub length: Duration,
    pub owner: Owner,
    pub writer: Writer,
    /// The longest waiter's.
    pub next: Option<Ticket>,
    /// The `--id` of the agent that it was granted to.
    pub holder: Name,
    /// The `--id` that an operator has asked to take over.
    pub nominee: Option<Name>,
}

impl Record {
    pub fn left(&self, now: ServerTime) -> Duration {
        self.expires_at.since(now)
    }

    pub fn is_live(&self, now: ServerTime) -> bool {
        self.state != State::Reserved && now < self.expires_at
    }

    /// When the script's `has_expired` will let another take it, once the clock has been `watched` that long.
    /// This only says when to ask.
    pub(super) fn free_at(&self, watched: Duration) -> ServerTime {
        let hidden_step = HIDDEN_STEP.of(watched);
        let grace = match self.state {
            State::Held(Kind::Renewed) | State::Revoked => hidden_step.saturating_sub(RENEWED_MARGIN.of(self.length)),
            State::Held(Kind::Fixed) => hidden_step,
            State::Held(Kind::Paced) | State::Reserved => Duration::ZERO,
        };
        self.expires_at + grace
    }
}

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

/// Each is a function of the same name in the script's `ops`.
#[derive(Clone, Debug)]
pub enum Op {
    /// `age` is how long ago the caller asked.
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
    Members,
    /// Says who tries first for the observed lease.
    Rank {
        successors: Vec<AgentId>,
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
    /// `text` is there only if the agent lacks it.
    Register {
        version: u64,
        text: Option<Name>,
    },
    /// Each live member, and what it says of itself.
    Members(Vec<(AgentId, Name)>),
}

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
    #[error("Redis was restarted, failed over or had its scripts flushed, or the group was just upgraded")]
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
