//! A request about a lease or the group that any agent may make, and how a majority answers it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ack::{Ack, Exchange};
use super::acquisition::Grant;
use super::ids::{AgentId, ExtensionId, Token};
use super::quorum::Quorum;
use super::time::{Moment, ServerTime, Timing};
use super::wire::{Cursor, Listed, Name, NameRange, Op, Outcome, Ownership, Permit, Record};

#[derive(Clone, Debug)]
pub enum Command {
    Peek {
        name: Name,
    },
    /// Makes a fixed lease last `length` from now, by default its last length. Only an agent that alone
    /// has granted and extended it can shorten it. The lease is listed on this agent from then on.
    Extend {
        name: Name,
        token: Token,
        length: Option<Duration>,
    },
    /// Releases by token. For a lease that is indexed by token, `name` may stop at its first tab.
    Revoke {
        name: Name,
        token: Token,
    },
    Nominate {
        name: Name,
        nominee: Option<Name>,
    },
    /// Reads a part of one server's hash. Each has cursors of its own, so that server alone answers.
    List {
        server: usize,
        range: NameRange,
        cursor: Cursor,
    },
    Members,
    /// Says who tries first for the observed lease.
    Rank {
        successors: Vec<AgentId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Held { record: Record, left: Duration },
    Extended(Grant),
    Listed { listed: Listed, server_now: ServerTime },
    Members(BTreeMap<AgentId, Name>),
    Done,
    Gone,
}

/// One server's answer.
#[derive(Clone)]
pub enum Response {
    Silent,
    Unsure,
    Gone,
    Done,
    Held { record: Record, left: Duration },
    Extended { record: Record, ack: Ack, permit: Option<Permit> },
    Listed { listed: Listed, server_now: ServerTime },
    Members(Vec<(AgentId, Name)>),
}

impl Response {
    pub fn new(outcome: Outcome, exchange: Exchange, timing: Timing) -> Self {
        let extended =
            |record, permit| Self::Extended { ack: Ack::extension(&record, exchange, timing), record, permit };
        match outcome {
            Outcome::Yours(record) => extended(record, None),
            Outcome::Permit(permit, record) => extended(record, Some(permit)),
            Outcome::Listed(listed) => Self::Listed { listed, server_now: exchange.server_now },
            Outcome::Taken(record) => Self::Held { left: record.left(exchange.server_now), record },
            Outcome::Members(members) => Self::Members(members),
            Outcome::Gone => Self::Gone,
            Outcome::Done | Outcome::Buried(_) => Self::Done,
            Outcome::Unsure => Self::Unsure,
            Outcome::Full | Outcome::Survey(_) | Outcome::Copied(_) | Outcome::Register { .. } => {
                unreachable!("no command gets {outcome:?}")
            }
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }
}

/// The lease that a command names, if this agent held it when the command was submitted.
#[derive(Clone, Copy)]
pub struct Own {
    pub ownership: Ownership,
    pub deadline: Moment,
}

pub struct PendingCommand {
    pub command: Command,
    pub extension: ExtensionId,
    pub own: Option<Own>,
    pub responses: Vec<Response>,
    /// A reply was lost, so `Gone` may be this command's own doing.
    pub is_repeated: bool,
    pub tries: u32,
}

impl PendingCommand {
    pub fn op(&self, now: Moment) -> Op {
        match self.command.clone() {
            Command::Peek { name } => Op::Peek { name },
            Command::Extend { name, token, length } => {
                // Past its deadline, the lease may have gone to another whose write-back is still to come.
                let own = self.own.filter(|own| now < own.deadline).map(|own| own.ownership);
                Op::Extend { name, token, length, id: self.extension, own }
            }
            Command::Revoke { name, token } => Op::Revoke { name, token, own: self.own.map(|own| own.ownership) },
            Command::Nominate { name, nominee } => Op::Nominate { name, nominee },
            Command::List { range, cursor, .. } => Op::List { range, cursor },
            Command::Members => Op::Members,
            Command::Rank { successors } => Op::Rank { successors },
        }
    }

    /// The release of a lease that this agent has already let go of, if that is what this is.
    pub fn own_release(&self) -> Option<Op> {
        match (&self.command, self.own) {
            (Command::Revoke { name, token }, Some(own)) => {
                Some(Op::Revoke { name: name.clone(), token: *token, own: Some(own.ownership) })
            }
            _ => None,
        }
    }

    pub fn is_for(&self, server: usize) -> bool {
        !matches!(self.command, Command::List { server: only, .. } if only != server)
    }

    /// Whether enough servers have answered to decide it, had they agreed.
    pub fn has_been_heard(&self, quorum: Quorum) -> bool {
        let heard = self.count(|response| !matches!(response, Response::Silent));
        if matches!(self.command, Command::List { .. }) { heard > 0 } else { quorum.is_majority(heard) }
    }

    fn count(&self, matches: impl Fn(&Response) -> bool) -> usize {
        self.responses.iter().filter(|response| matches(response)).count()
    }

    pub fn answer(&self, now: Moment, quorum: Quorum) -> Option<Answer> {
        let found = self.extended(now, quorum).or_else(|| self.held(quorum));
        found.or_else(|| self.members(quorum)).or_else(|| self.listed()).or_else(|| self.done_or_gone(quorum))
    }

    fn listed(&self) -> Option<Answer> {
        self.responses.iter().find_map(|response| match response {
            Response::Listed { listed, server_now } => {
                Some(Answer::Listed { listed: listed.clone(), server_now: *server_now })
            }
            _ => None,
        })
    }

    fn extended(&self, now: Moment, quorum: Quorum) -> Option<Answer> {
        let fresh = self.responses.iter().filter_map(|response| match response {
            Response::Extended { record, ack, .. } if ack.is_grantable(now) => Some((record, ack.until)),
            _ => None,
        });
        let (record, deadline) = quorum.agreed(fresh)?;
        Some(Answer::Extended(Grant { token: record.token, deadline }))
    }

    fn held(&self, quorum: Quorum) -> Option<Answer> {
        let held = self.responses.iter().filter_map(|response| match response {
            Response::Held { record, left } => Some((record, *left)),
            _ => None,
        });
        let (record, left) = quorum.agreed(held)?;
        Some(Answer::Held { record: record.clone(), left })
    }

    /// A member that can work reaches a majority, so any majority has it on one of its lists.
    fn members(&self, quorum: Quorum) -> Option<Answer> {
        let lists = self.responses.iter().filter_map(|response| match response {
            Response::Members(members) => Some(members),
            _ => None,
        });
        quorum.is_majority(lists.clone().count()).then(|| Answer::Members(lists.flatten().cloned().collect()))
    }

    fn done_or_gone(&self, quorum: Quorum) -> Option<Answer> {
        let (done, gone) = (self.count(Response::is_done), self.count(|response| matches!(response, Response::Gone)));
        let may_have_released_it = self.is_repeated && matches!(self.command, Command::Revoke { .. });
        if quorum.is_majority(done + gone) && (done > 0 || may_have_released_it) {
            return Some(Answer::Done);
        }
        quorum.rules_out_majority(gone).then_some(Answer::Gone)
    }
}
