//! The promise, judged by what the apps were told, with no exception but its stated limits.

use std::collections::BTreeMap;

use tenure::protocol::wire::{CAPACITY, Limit, Name};
use tenure::protocol::{Loss, Token};

use crate::excuses::{Answered, Excuses};
use crate::faults::Fault;
use crate::setup::{Setup, Weather};
use crate::world::{CALM, LEADER, Time};

/// Converting between clocks rounds by this much.
pub const ROUNDING: Time = 2;

/// A grant, a renewal or an extension.
#[derive(Clone, Copy, Debug)]
pub struct Yes {
    pub agent: usize,
    pub token: Token,
    pub limit: Limit,
    pub asked: Time,
    pub at: Time,
    pub until: Time,
    pub is_renewed: bool,
    /// It outlasts a hold-back.
    pub is_long: bool,
}

/// All that was said of one token.
#[derive(Debug)]
struct Holding {
    grant: Yes,
    /// The grant or its last renewal, then any extensions.
    promises: Vec<Yes>,
    /// Its holder has stopped relying on it.
    has_ended: bool,
    is_revoked: bool,
    release: Option<Answered>,
}

/// What a run exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub grants: usize,
    pub extensions: usize,
    pub replays: usize,
    /// Grants that filled a semaphore.
    pub last_permits: usize,
    /// Grants of a name that had had another limit.
    pub new_limits: usize,
    pub full: usize,
    /// Grants of a name whose earlier grant Redis and all agents may have forgotten.
    pub excused: usize,
}

pub struct Referee {
    setup: Setup,
    holdings: BTreeMap<Name, BTreeMap<Token, Holding>>,
    pub excuses: Excuses,
    clock_went_back: bool,
    has_recovered: bool,
    tally: Tally,
}

impl Referee {
    pub fn new(setup: Setup) -> Self {
        let (holdings, excuses, tally) = Default::default();
        Self { setup, holdings, excuses, clock_went_back: false, has_recovered: false, tally }
    }

    pub fn on_fault(&mut self, now: Time, fault: Fault) {
        match fault {
            Fault::Cut { agent, until, .. } | Fault::Freeze { agent, until } => self.on_absence(agent, now, until),
            Fault::Flush { .. } | Fault::Failover { .. } | Fault::Garbage { .. } => self.excuses.on_loss(now..now),
            Fault::Restart { until, .. } => self.excuses.on_loss(now..until),
            Fault::Step { by, .. } => {
                self.excuses.on_loss(now..now);
                self.clock_went_back |= by < 0;
            }
            Fault::Crash { .. } | Fault::Exit { .. } | Fault::Mishap { .. } | Fault::Snapshot { .. } => {}
        }
    }

    /// An overwritten record is lost when it is first read, and the group then has two leases from there.
    pub fn on_garbage_found(&mut self, now: Time) {
        self.excuses.on_loss(now..now);
        self.has_recovered |= now > CALM;
    }

    pub fn on_absence(&mut self, agent: usize, from: Time, until: Time) {
        self.excuses.on_absence(agent, from..until.max(from));
    }

    pub fn on_process_end(&mut self, agent: usize, now: Time, restart: Time) {
        self.excuses.on_process_end(agent, now, restart);
        self.on_absence(agent, now, restart);
        for holding in self.holdings.values_mut().flat_map(BTreeMap::values_mut) {
            holding.has_ended |= holding.promises[0].is_renewed && holding.promises[0].agent == agent;
        }
    }

    fn holding(&mut self, name: &str, token: Token) -> &mut Holding {
        self.holdings.get_mut(name).and_then(|holdings| holdings.get_mut(&token)).expect("it was granted")
    }

    fn answered(&self, name: &str, agent: usize, at: Time) -> Answered {
        Answered { agent, lease: self.setup.agents[agent].lease, at, is_claim: name.starts_with("c:") }
    }

    fn is_excused(&self, name: &str, promise: &Yes, now: Time) -> bool {
        promise.is_long && self.excuses.may_be_forgotten(self.answered(name, promise.agent, promise.at), now)
    }

    /// Part 1: fewer other tokens of that name than its limit are still promised, and none under another limit.
    /// Returns whether there is room for no more.
    fn check_exclusion(&mut self, name: &Name, yes: Yes) -> Result<bool, String> {
        let (mut forgotten, mut holders, mut excused) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let rivals = self.holdings.get(name).into_iter().flatten();
        for (token, rival) in rivals.filter(|(token, rival)| **token != yes.token && !rival.has_ended) {
            for promise in &rival.promises {
                let overlaps = promise.until > yes.at + ROUNDING;
                if self.is_excused(name, promise, yes.at) {
                    // Its agent may write it back after a later loss, but the name has gone to another by then.
                    forgotten.push(*token);
                    excused.extend(overlaps.then_some((*token, *promise)));
                } else if overlaps {
                    holders.insert(*token, *promise);
                }
            }
        }
        let limit = usize::from(yes.limit.get());
        let leave_no_room = |rivals: &BTreeMap<Token, Yes>| {
            rivals.len() >= limit || rivals.values().any(|rival| rival.limit != yes.limit)
        };
        if leave_no_room(&holders) {
            return Err(format!("{name:?}: {yes:?} overlaps {holders:?}"));
        }
        let is_full = holders.len() + 1 == limit;
        excused.append(&mut holders);
        self.tally.excused += usize::from(leave_no_room(&excused));
        forgotten.into_iter().for_each(|token| self.holding(name, token).has_ended = true);
        Ok(is_full)
    }

    /// Part 2. Tokens can fall only if the clock goes back and no agent that saw them is there.
    pub fn must_tokens_rise(&self) -> bool {
        self.setup.has_witness || !self.clock_went_back
    }

    pub fn on_yes(&mut self, name: &Name, yes: Yes) -> Result<(), String> {
        self.has_recovered |= &**name == LEADER && yes.at >= CALM;
        let is_full = self.check_exclusion(name, yes)?;
        let tokens_rise = self.must_tokens_rise();
        let shares_token =
            |(other, holdings): (&Name, &BTreeMap<Token, Holding>)| other != name && holdings.contains_key(&yes.token);
        if tokens_rise && self.holdings.iter().any(shares_token) {
            return Err(format!("{name:?}: {yes:?} shares its token with another name"));
        }
        let holdings = self.holdings.entry(name.clone()).or_default();
        // Permits that are asked for together may be told in any order.
        let may_be_later = |other: &Yes| yes.limit > Limit::ONE && other.limit == yes.limit && other.at >= yes.asked;
        let is_highest =
            holdings.range(yes.token..).all(|(token, other)| *token != yes.token && may_be_later(&other.grant));
        match holdings.get(&yes.token) {
            Some(Holding { promises, has_ended: false, .. })
                if yes.is_renewed && promises[0].agent == yes.agent && yes.at <= promises[0].until + ROUNDING =>
            {
                self.holding(name, yes.token).promises[0] = yes;
                return Ok(());
            }
            _ if tokens_rise && !is_highest => {
                return Err(format!("{name:?}: {yes:?} is not above all earlier tokens"));
            }
            _ => {}
        }
        self.tally.last_permits += usize::from(is_full && yes.limit > Limit::ONE);
        self.tally.new_limits +=
            usize::from(holdings.values().last().is_some_and(|last| last.grant.limit != yes.limit));
        let holding = Holding { grant: yes, promises: vec![yes], has_ended: false, is_revoked: false, release: None };
        holdings.insert(yes.token, holding);
        self.tally.grants += 1;
        Ok(())
    }

    /// Whoever asks for a shorter lock can count on no more than that, even if it then hangs up.
    pub fn on_extension_asked(&mut self, name: &str, token: Token, now: Time, length: Time) {
        for promise in self.holding(name, token).promises.iter_mut().filter(|promise| !promise.is_renewed) {
            promise.until = promise.until.min(now + length - length / 25);
        }
    }

    pub fn on_extended(&mut self, name: &Name, yes: Yes) -> Result<(), String> {
        if self.holding(name, yes.token).has_ended {
            return Ok(());
        }
        let yes = Yes { limit: self.holding(name, yes.token).grant.limit, ..yes };
        self.check_exclusion(name, yes)?;
        self.holding(name, yes.token).promises.push(yes);
        self.tally.extensions += 1;
        Ok(())
    }

    pub fn on_replay(&mut self, name: &str, token: Token, agent: usize) -> Result<(), String> {
        self.tally.replays += 1;
        let grant = self.holding(name, token).promises[0];
        if grant.agent == agent { Ok(()) } else { Err(format!("{name:?}: agent {agent} replayed {grant:?}")) }
    }

    pub fn on_holder_stopped(&mut self, name: &str, token: Token) {
        self.holding(name, token).has_ended = true;
    }

    /// Whoever releases a fixed lease has finished with it. A renewed one's holder must be told first.
    pub fn on_release_asked(&mut self, name: &str, token: Token, agent: usize) {
        let holding = self.holding(name, token);
        holding.is_revoked = true;
        holding.has_ended |= !holding.promises[0].is_renewed || holding.promises[0].agent == agent;
    }

    pub fn on_released(&mut self, name: &str, token: Token, agent: usize, now: Time) {
        let release = self.answered(name, agent, now);
        let holding = self.holding(name, token);
        holding.release = holding.release.or((!holding.promises[0].is_renewed).then_some(release));
    }

    /// No copy brings back what was released. An old snapshot can, so only a rollout's empty restart is judged.
    pub fn on_refusal(&mut self, name: &str, token: Token, asked: Time, now: Time) -> Result<(), String> {
        let release = self.holdings.get(name).and_then(|holdings| holdings.get(&token)?.release);
        let is_judged = self.setup.weather == Weather::Rollout && self.setup.capacity == CAPACITY;
        match release.filter(|release| is_judged && release.at < asked && !self.excuses.is_recovering(now)) {
            Some(release) if !self.excuses.may_be_forgotten(release, now) => {
                Err(format!("{name:?}: token {token} is back at {now}, after {release:?}"))
            }
            _ => Ok(()),
        }
    }

    /// Part 3.
    pub fn on_lost(&mut self, name: &str, token: Token, loss: Loss) -> Result<(), String> {
        if self.setup.weather == Weather::Gentle && !self.holding(name, token).is_revoked {
            return Err(format!("{name:?}: token {token} was needlessly lost: {loss:?}"));
        }
        Ok(())
    }

    pub fn on_full(&mut self, is_leadership: bool) -> Result<(), String> {
        self.tally.full += 1;
        if is_leadership || self.setup.capacity == CAPACITY { Err("refused for lack of room".into()) } else { Ok(()) }
    }

    /// Mostly the latest, as an app would have it.
    pub fn recent_token(&self, name: &str, rng: &mut fastrand::Rng) -> Option<Token> {
        let holdings = self.holdings.get(name)?;
        let among = holdings.values().next_back()?.grant.limit.get();
        holdings.keys().nth_back(usize::from(rng.u16(..among)) + usize::from(rng.u8(..8) == 0)).copied()
    }

    /// Parts 3 and 4.
    pub fn conclude(&self) -> Result<Tally, String> {
        if !self.has_recovered {
            return Err("no leader within two leases of the last fault".into());
        }
        if self.setup.weather == Weather::Gentle && self.holdings[LEADER].len() > 1 {
            return Err("the leader changed needlessly".into());
        }
        Ok(self.tally)
    }
}
