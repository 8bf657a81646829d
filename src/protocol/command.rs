//! A question about a lease that any agent may put, and how a majority answers it.

use super::acquisition::{Ack, Exchange, Grant};
use super::time::{Micros, Moment, Timing};
use super::wire::{Name, Op, Outcome, Ownership, Record};
use super::{agreed, reached_by};

#[derive(Clone, Debug)]
pub enum Command {
    Peek {
        name: Name,
    },
    /// Makes a fixed lease last `length` from now, or its present length if that is zero. Only an agent
    /// that alone has granted and extended it can shorten it.
    Extend {
        name: Name,
        token: u64,
        length: Micros,
    },
    /// For a claim, `name` may stop at the job: the token finds the rest.
    Revoke {
        name: Name,
        token: u64,
    },
    Nominate {
        name: Name,
        nominee: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Held { record: Record, left: Micros },
    Extended(Grant),
    Done,
    Gone,
}

#[derive(Clone)]
pub enum Response {
    Silent,
    Unsure,
    Gone,
    Done,
    Held { record: Record, left: Micros },
    Extended { record: Record, stored: Ack },
}

impl Response {
    pub fn new(outcome: Outcome, exchange: Exchange, timing: Timing) -> Self {
        match outcome {
            Outcome::Yours(record) => Self::Extended { stored: Ack::new(&record, exchange, timing, true), record },
            Outcome::Taken(record) => {
                Self::Held { left: record.expires_at.saturating_sub(exchange.server_now), record }
            }
            Outcome::Gone => Self::Gone,
            Outcome::Done | Outcome::Buried(_) => Self::Done,
            _ => Self::Unsure,
        }
    }
}

pub struct PendingCommand {
    pub question: Command,
    /// Names this request in the record of a lease that it extends.
    pub attempt: u64,
    /// If this agent held the token when the question was put, with the lease's deadline.
    pub own: Option<(Ownership, Moment)>,
    pub responses: Vec<Response>,
    /// A reply was lost, so `Gone` may be this query's own doing.
    pub repeated: bool,
    pub timer: Option<Moment>,
    pub tries: u32,
}

impl PendingCommand {
    pub fn op(&self, now: Moment) -> Op {
        match self.question.clone() {
            Command::Peek { name } => Op::Peek { name },
            Command::Extend { name, token, length } => {
                // Past its deadline, the lease may have gone to another whose write-back is still to come.
                let own = self.own.filter(|(_, deadline)| now < *deadline).map(|(own, _)| own);
                Op::Extend { name, token, length, attempt: self.attempt, own }
            }
            Command::Revoke { name, token } => Op::Revoke { name, token, own: self.own.map(|(own, _)| own) },
            Command::Nominate { name, nominee } => Op::Nominate { name, nominee },
        }
    }

    pub fn count(&self, matches: impl Fn(&Response) -> bool) -> usize {
        self.responses.iter().filter(|response| matches(response)).count()
    }

    fn extensions(&self) -> impl Iterator<Item = Ack> + Clone {
        self.responses.iter().filter_map(|response| match response {
            Response::Extended { stored, .. } => Some(*stored),
            _ => None,
        })
    }

    pub fn answer(&self, now: Moment, majority: usize) -> Option<Answer> {
        let fresh = self.extensions().filter(|stored| now < stored.grantable_until);
        if let Some(deadline) = reached_by(majority, fresh.clone().map(|stored| stored.until)) {
            let token = fresh.map(|stored| stored.token).next()?;
            return Some(Answer::Extended(Grant { token, deadline }));
        }
        let held = self.responses.iter().filter_map(|response| match response {
            Response::Held { record, left } => Some((record, *left)),
            _ => None,
        });
        if let Some(record) = agreed(majority, held.clone().map(|(record, _)| record)) {
            let theirs = held.filter(|(other, _)| other.owner == record.owner);
            let left = reached_by(majority, theirs.map(|(_, left)| left))?;
            return Some(Answer::Held { record: record.clone(), left });
        }
        let done = self.count(|response| matches!(response, Response::Done));
        let gone = self.count(|response| matches!(response, Response::Gone));
        let undone = self.repeated && matches!(self.question, Command::Revoke { .. });
        if done + gone >= majority && (done > 0 || undone) {
            return Some(Answer::Done);
        }
        (gone > self.responses.len() - majority).then_some(Answer::Gone)
    }
}
