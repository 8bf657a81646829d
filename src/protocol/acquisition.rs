//! One request for a lease, from the first attempt to its end: each server's vote, and what they add up to.

use std::time::Duration;

use super::ack::Ack;
use super::ids::{Owner, Ticket, Token};
use super::permits::{Finding, PermitSearch};
use super::quorum::Quorum;
use super::time::{Moment, Timing};
use super::wire::{Attempt, Kind, Limit, Name, Op, Priority, Record, Wait, semaphore_of};

/// A request for a lease, with all the policy that goes with it.
#[derive(Clone, Debug)]
pub struct Acquire {
    pub name: Name,
    pub kind: Kind,
    /// None for a renewed lease, which is as long as the agent's.
    pub length: Option<Duration>,
    /// One that waits does so behind this agent's earlier requests for the name.
    pub wait: Wait,
    pub priority: Priority,
    /// A release by token frees it only at expiry, even through this agent.
    pub is_guarded: bool,
    /// [`super::LeaseClient::listed`] shows it while it is held.
    pub is_listed: bool,
}

impl Acquire {
    pub fn renewed(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            kind: Kind::Renewed,
            length: None,
            wait: Wait::No,
            priority: Priority::Normal,
            is_guarded: false,
            is_listed: false,
        }
    }

    pub fn fixed(name: impl Into<Name>, length: Duration) -> Self {
        Self { kind: Kind::Fixed, length: Some(length), ..Self::renewed(name) }
    }

    pub fn paced(name: impl Into<Name>, period: Duration) -> Self {
        Self { kind: Kind::Paced, ..Self::fixed(name, period) }
    }

    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub fn waiting(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Asks for any one of `limit` permits. The name's being in use under another limit ends even a wait.
    pub fn one_of(self, limit: Limit) -> Self {
        if limit == Limit::ONE { self } else { Self { name: limit.semaphore(&self.name), ..self } }
    }

    pub fn ticket(&self) -> Option<Ticket> {
        match self.wait {
            Wait::InLine(ticket) => Some(ticket),
            Wait::No | Wait::Race => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub token: Token,
    /// Nobody else can be granted the lease before this.
    pub deadline: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The deadline came before a renewal did.
    Expired,
    /// Someone released it by its token.
    Released,
    /// Redis no longer names this holder.
    Taken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Behind an earlier request of this agent. It has not been sent yet.
    Queued,
    /// Between attempts.
    Resting,
    Trying {
        /// Chosen once a majority has granted. Rule 7.
        token: Option<Token>,
        /// Something has changed in Redis during this attempt, so a refusal may be out of date.
        is_outdated: bool,
    },
    /// Only a renewed lease. A fixed one becomes an `OwnLease`.
    Held { grant: Grant, since: Moment },
}

/// A server's last answer to this attempt.
#[derive(Clone, Default)]
pub enum Vote {
    #[default]
    Silent,
    Ack(Ack),
    /// `is_live` is false if the record has expired, but this agent cannot prove that before `free_at`.
    Taken {
        record: Box<Record>,
        is_live: bool,
        free_at: Moment,
    },
    /// Nobody holds it there.
    Gone,
    Unsure,
    Full,
}

/// Whether a server may store this attempt, which must then be given back if nobody is told of it. Rule 2.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MayHold {
    #[default]
    No,
    Yes,
    /// A request went unanswered, so it may still arrive after any later answer.
    EvenAfterRefusal,
}

#[derive(Clone, Default)]
pub struct ServerVote {
    pub vote: Vote,
    pub may_hold: MayHold,
}

impl ServerVote {
    pub fn ack(&self) -> Option<Ack> {
        match self.vote {
            Vote::Ack(ack) => Some(ack),
            _ => None,
        }
    }

    pub fn stores(&self, token: Token) -> bool {
        self.ack().is_some_and(|ack| ack.token == token)
    }
}

pub enum Verdict {
    /// Too few have answered.
    Open,
    Won(Grant),
    /// A majority has granted, but not one token or not recently enough.
    Confirm(Token),
    /// A majority names another holder.
    Taken {
        record: Record,
        is_live: bool,
        free_at: Moment,
    },
    Full,
    /// A majority has answered without deciding it.
    Split,
}

pub struct Acquisition {
    pub request: Acquire,
    /// That of the request, or of the permit that the present attempt is for.
    pub name: Name,
    search: Option<PermitSearch>,
    pub length: Duration,
    /// That of the present attempt.
    pub owner: Owner,
    pub phase: Phase,
    pub votes: Box<[ServerVote]>,
    /// Undecided attempts in a row.
    pub tries: u32,
    asked_at: Moment,
}

impl Acquisition {
    pub fn new(request: Acquire, owner: Owner, now: Moment, quorum: Quorum, timing: Timing) -> Self {
        let search =
            semaphore_of(&request.name).map(|(lock, limit)| PermitSearch::new(lock.into(), limit, owner.0, quorum));
        Self {
            name: search.as_ref().map_or_else(|| request.name.clone(), PermitSearch::name),
            search,
            length: request.length.unwrap_or(timing.lease),
            request,
            owner,
            phase: Phase::Queued,
            votes: vec![ServerVote::default(); quorum.servers].into(),
            tries: 0,
            asked_at: now,
        }
    }

    pub fn grant(&self) -> Option<Grant> {
        match self.phase {
            Phase::Held { grant, .. } => Some(grant),
            _ => None,
        }
    }

    pub fn acks(&self) -> impl Iterator<Item = Ack> + Clone {
        self.votes.iter().filter_map(ServerVote::ack)
    }

    pub fn count(&self, matches: impl Fn(&Vote) -> bool) -> usize {
        self.votes.iter().filter(|server| matches(&server.vote)).count()
    }

    /// Follows `server`'s vote on a semaphore. Only votes for the agreed permit count. Rule 15.
    pub fn on_finding(&mut self, server: usize, finding: Finding, quorum: Quorum) {
        let search = self.search.as_mut().expect("only a semaphore is surveyed");
        search.on_finding(server, finding, quorum);
        self.name = search.name();
        for (server, voter) in self.votes.iter_mut().enumerate() {
            if search.is_outvoted(server) && voter.ack().is_some() {
                voter.vote = Vote::Unsure;
            }
        }
    }

    /// On how many servers rivals may have met this attempt as the holder of one lease.
    pub fn most_stored(&self) -> usize {
        let may_hold = self.votes.iter().filter(|server| server.may_hold != MayHold::No).count();
        may_hold.saturating_sub(self.search.as_ref().map_or(0, PermitSearch::scattered))
    }

    pub fn forget_votes(&mut self) {
        self.votes.fill(ServerVote::default());
        if let Some(search) = &mut self.search {
            search.start_over();
            self.name = search.name();
        }
    }

    /// What to send `server` now, if anything.
    pub fn op(&self, server: usize, now: Moment) -> Option<Op> {
        let Acquire { kind, priority, wait, .. } = self.request;
        let attempt = Attempt { name: self.name.clone(), kind, length: self.length, owner: self.owner, priority };
        match (self.phase, &self.votes[server].vote) {
            (Phase::Trying { .. }, Vote::Silent) => Some(Op::Acquire { attempt, wait, age: now.since(self.asked_at) }),
            // A server that issued a higher token may know of a grant that the chosen one is below.
            (Phase::Trying { token: Some(token), .. }, Vote::Ack(ack)) if ack.token <= token => {
                Some(Op::Confirm { attempt, token })
            }
            (Phase::Held { grant, .. }, _) => {
                Some(Op::Renew { attempt, token: grant.token, joins: self.votes.len() > 1 })
            }
            (Phase::Trying { .. } | Phase::Queued | Phase::Resting, _) => None,
        }
    }

    /// The moment up to which a majority stores `token`.
    pub fn deadline(&self, token: Token, quorum: Quorum) -> Option<Moment> {
        quorum.reached(self.acks().filter(|ack| ack.token == token).map(|ack| ack.until))
    }

    /// Rule 7: it is won once a majority stores one token, each server on a word that is still fresh.
    pub fn verdict(&self, now: Moment, chosen: Option<Token>, quorum: Quorum) -> Verdict {
        if let Some(highest) = self.acks().map(|ack| ack.token).max()
            && quorum.is_majority(self.acks().count())
            && self.search.as_ref().is_none_or(PermitSearch::is_agreed)
        {
            let token = chosen.unwrap_or(highest);
            let fresh = self.acks().filter(|ack| ack.token == token && ack.is_grantable(now));
            return match quorum.reached(fresh.map(|ack| ack.until)) {
                Some(deadline) => Verdict::Won(Grant { token, deadline }),
                None => Verdict::Confirm(token),
            };
        }
        if let Some(taken) = self.taken(quorum).or_else(|| self.search.as_ref()?.all_taken(quorum)) {
            return taken;
        }
        if quorum.rules_out_majority(self.count(|vote| matches!(vote, Vote::Full))) {
            return Verdict::Full;
        }
        if quorum.is_majority(self.count(|vote| !matches!(vote, Vote::Silent))) {
            Verdict::Split
        } else {
            Verdict::Open
        }
    }

    fn taken(&self, quorum: Quorum) -> Option<Verdict> {
        let refusals = self.votes.iter().filter_map(|server| match &server.vote {
            Vote::Taken { record, is_live, free_at } => Some((&**record, *is_live, *free_at)),
            _ => None,
        });
        let (record, free_at) = quorum.agreed(refusals.clone().map(|(record, _, free_at)| (record, free_at)))?;
        let (_, is_live) = quorum.agreed(refusals.map(|(record, is_live, _)| (record, is_live)))?;
        Some(Verdict::Taken { record: record.clone(), is_live, free_at })
    }
}
