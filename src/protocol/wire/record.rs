//! A lease, as a server stores it.

use std::time::Duration;

use super::{Limit, Name};
use crate::protocol::ids::{ExtensionId, Owner, Ticket, Token};
use crate::protocol::margins::{HIDDEN_STEP, RENEWED_MARGIN};
use crate::protocol::time::ServerTime;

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

impl Priority {
    /// Whether it goes ahead of the others when more is waiting than fits in a call.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::First | Self::High)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Held(Kind),
    /// Another agent released this renewed lease, or it is a semaphore's placeholder. It is free at its expiry.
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

    /// How many may hold its name at once. A semaphore's placeholder and its refusals carry that as their nominee.
    pub fn limit(&self) -> Limit {
        let limit = self.nominee.as_deref().and_then(|nominee| nominee.strip_prefix("limit ")?.parse().ok());
        limit.unwrap_or(Limit::ONE)
    }

    /// When the script's `has_expired` will let another take it, once the clock has been `watched` that long.
    /// This only says when to ask.
    pub(in crate::protocol) fn free_at(&self, watched: Duration) -> ServerTime {
        let hidden_step = HIDDEN_STEP.of(watched);
        let grace = match self.state {
            State::Held(Kind::Renewed) => hidden_step.saturating_sub(RENEWED_MARGIN.of(self.length)),
            State::Held(Kind::Fixed) | State::Revoked => hidden_step,
            State::Held(Kind::Paced) | State::Reserved => Duration::ZERO,
        };
        self.expires_at + grace
    }
}
