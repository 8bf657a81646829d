//! The four parts of the promise, with no exception but its stated limits.

use std::collections::{BTreeMap, BTreeSet};

use tenure::lease::wire::{Kind, LEADER, Name};
use tenure::lease::{Ask, Loss};

use crate::faults::Fault;
use crate::world::{CALM, LEASE, Time};

#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub agent: usize,
    pub since: Time,
    pub until: Time,
    pub renewed: bool,
    pub outlasts_hold_back: bool,
    pub ended: bool,
}

#[derive(Default)]
pub struct Referee {
    grants: BTreeMap<Name, BTreeMap<u64, Holding>>,
    /// When a server may have forgotten something.
    losses: Vec<Time>,
    clock_stepped: bool,
    /// An agent, and from when to when it was out of reach.
    absences: Vec<(usize, Time, Time)>,
    revoked: BTreeSet<u64>,
    extended: BTreeSet<u64>,
    led_in_calm: bool,
}

impl Referee {
    pub fn note_fault(&mut self, now: Time, fault: Fault) {
        match fault {
            Fault::Cut { agent, until, .. } | Fault::Freeze { agent, until } => self.absences.push((agent, now, until)),
            Fault::Crash { agent, .. } => {
                for holding in
                    self.grants.values_mut().flat_map(BTreeMap::values_mut).filter(|holding| holding.agent == agent)
                {
                    holding.ended |= holding.renewed;
                }
                self.absences.push((agent, now, now));
            }
            Fault::Flush { .. } | Fault::Failover { .. } => self.losses.push(now),
            Fault::Restart { until, .. } => self.losses.push(until),
            Fault::Step { .. } => {
                self.losses.push(now);
                self.clock_stepped = true;
            }
            Fault::LoseReply { .. } | Fault::Snapshot { .. } => {}
        }
    }

    /// A lease longer than the hold-back survives a loss only if its agent is there to write it back.
    fn is_excused(&self, holding: &Holding) -> bool {
        let absent = self.absences.iter().any(|(agent, _, until)| *agent == holding.agent && *until >= holding.since);
        holding.outlasts_hold_back && absent && self.losses.iter().any(|loss| loss + LEASE >= holding.since)
    }

    pub fn hold(&mut self, name: &Name, token: u64, mut holding: Holding, witness: bool) -> Result<(), String> {
        let now = holding.since;
        self.led_in_calm |= &**name == LEADER && now >= CALM;
        let earlier = self.grants.get(name).cloned().unwrap_or_default();
        let live = |other: &Holding| !other.ended && other.until > now + 2 && !self.is_excused(other);
        // Tokens can fall only if data is lost, the clock goes back, and no agent saw them.
        let tokens_rise = witness || !self.clock_stepped;
        match earlier.get(&token) {
            Some(before) if !before.renewed && self.revoked.contains(&token) => return Ok(()),
            Some(before) if !tokens_rise && !live(before) => {}
            Some(before)
                if before.renewed && (before.ended || before.agent != holding.agent || before.until + 2 < now) =>
            {
                return Err(format!("{name:?}: token {token} came back to life at {now}"));
            }
            // Whoever extends a lease shares its fate with the agent that had it before.
            Some(before) if self.is_excused(before) => holding = Holding { until: holding.until, ..*before },
            Some(_) => {}
            None if tokens_rise && earlier.last_key_value().is_some_and(|(last, _)| *last > token) => {
                return Err(format!("{name:?}: token {token} at {now} is below an earlier one"));
            }
            None => {}
        }
        if let Some((other, rival)) =
            earlier.iter().find(|(other, rival)| **other != token && live(rival) && !self.is_excused(&holding))
        {
            return Err(format!("{name:?}: {token} {holding:?} overlaps {other} {rival:?}"));
        }
        self.grants.entry(name.clone()).or_default().insert(token, holding);
        Ok(())
    }

    pub fn end(&mut self, name: &Name, token: u64) {
        self.grants.get_mut(name).unwrap().get_mut(&token).unwrap().ended = true;
    }

    /// Whoever releases a fixed lock has finished with it. A renewed one's holder must be told first.
    pub fn revoke(&mut self, name: &Name, token: u64, agent: usize) {
        self.revoked.insert(token);
        let holding = self.grants.get_mut(name).unwrap().get_mut(&token).unwrap();
        holding.ended |= !holding.renewed || holding.agent == agent;
    }

    /// Each lock is extended once at most, so that no extension shortens another.
    pub fn begin_extension(&mut self, token: u64) -> bool {
        self.extended.insert(token)
    }

    pub fn lose(&self, ask: &Ask, token: u64, loss: Loss, gentle: bool) -> Result<(), String> {
        let expected = self.revoked.contains(&token)
            || self.extended.contains(&token)
            || (ask.kind != Kind::Renewed && loss == Loss::Expired);
        if gentle && !expected {
            Err(format!("{:?}: token {token} was needlessly lost: {loss:?}", ask.name))
        } else {
            Ok(())
        }
    }

    pub fn a_live_lock(&self, now: Time, rng: &mut fastrand::Rng) -> Option<(Name, u64)> {
        let (name, grants) = self.grants.get_key_value(["l:held", "l:fixed"][rng.usize(..2)])?;
        let (token, _) = grants.last_key_value().filter(|(_, holding)| !holding.ended && holding.until > now)?;
        Some((name.clone(), *token))
    }

    pub fn conclude(&self, gentle: bool) -> Result<usize, String> {
        if !self.led_in_calm {
            return Err("no leader within two leases of the last fault".into());
        }
        if gentle && self.grants[LEADER].len() > 1 {
            return Err("the leader changed needlessly".into());
        }
        Ok(self.grants.values().map(BTreeMap::len).sum())
    }
}
