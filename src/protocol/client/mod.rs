//! All of one agent's leases, across all of its servers.

mod acquisitions;
mod calls;
mod commands;
mod copying;
mod own;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::acquisition::{Acquisition, Grant, Loss};
use super::command::{Answer, PendingCommand};
use super::fixed::OwnLeases;
use super::link::{Link, ObservedLeader};
use super::registers::{Register, Registers};
use super::time::{Micros, Moment, Timing};
use super::wire::{HoldBack, LEADER, LOCK_PREFIX, Name, Record};
use super::{Id, agreed, reached_by};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Granted, or renewed with a later deadline.
    Held(Id, Grant),
    Lost(Id, Loss),
    /// Ends an ask that does not wait.
    Taken(Id, Record),
    /// Ends an ask, because the group holds too many leases.
    Full(Id),
    Answered(Id, Answer),
    RegisterChanged(Name),
}

/// What a majority of servers has lately said of the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    pub reachable: bool,
    pub hold_back: Option<HoldBack>,
    pub leader: Option<ObservedLeader>,
}

/// The rules as a state machine.
///
/// Its driver starts what [`LeaseClient::poll_check`] and [`LeaseClient::poll_call`] ask for, reports how each
/// ended, drains [`LeaseClient::poll_event`], and calls [`LeaseClient::advance`] by [`LeaseClient::next_wake`].
pub struct LeaseClient {
    timing: Timing,
    rng: fastrand::Rng,
    links: Vec<Link>,
    /// Names this process to the script.
    agent: u64,
    has_left: bool,
    last_id: Id,
    highest_token: u64,
    acquisitions: BTreeMap<Id, Acquisition>,
    own: OwnLeases,
    /// Tenancies that each beat renews or tries again.
    active: BTreeSet<Id>,
    /// Local waiters by name. Only the first of each line asks Redis.
    lines: HashMap<Name, VecDeque<Id>>,
    /// All that is held, renewed or fixed.
    by_token: BTreeSet<(u64, Id)>,
    /// Held locks by age, so that listing them costs nothing per claim.
    locks: BTreeSet<(Moment, Id)>,
    /// The ask for leadership, which goes first in every call.
    candidacy: Option<Id>,
    queries: BTreeMap<Id, PendingCommand>,
    timers: BTreeSet<(Moment, Id)>,
    notes: Registers,
    events: VecDeque<Event>,
}

impl LeaseClient {
    /// `seed` must differ between agents, as owners are drawn from it.
    pub fn new(timing: Timing, servers: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            timing,
            agent: rng.u64(1..),
            has_left: false,
            rng,
            links: (0..servers).map(|_| Link::default()).collect(),
            last_id: 0,
            highest_token: 0,
            acquisitions: BTreeMap::new(),
            own: OwnLeases::default(),
            active: BTreeSet::new(),
            lines: HashMap::new(),
            by_token: BTreeSet::new(),
            locks: BTreeSet::new(),
            candidacy: None,
            queries: BTreeMap::new(),
            timers: BTreeSet::new(),
            notes: Registers::default(),
            events: VecDeque::new(),
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Acts on every timer up to `now`.
    pub fn advance(&mut self, now: Moment) {
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.remove(&(at, id));
            if let Some(query) = self.queries.get_mut(&id) {
                query.timer = None;
                self.put_again(id);
            } else {
                self.tenancy_timer(now, id);
            }
        }
        self.expire_own(now);
        self.take_turns(now);
    }

    pub fn next_wake(&self, now: Moment) -> Moment {
        let active = self.is_active();
        let links = self.links.iter().map(|link| link.next_wake(active, self.timing));
        let timer = self.timers.first().copied().into_iter().chain(self.own.first_to_end()).map(|(at, _)| at);
        let sightings = self.links.iter().filter_map(|link| link.sighting.as_ref());
        let fading = sightings.map(|sighting| self.forgotten_at(sighting)).filter(|at| *at > now);
        links.chain(timer).chain(fading).min().unwrap_or(Moment::NEVER)
    }

    pub fn view(&self, now: Moment) -> GroupView {
        let majority = self.majority();
        let up = self.links.iter().filter(|link| link.is_up(now, self.timing));
        let reachable = up.clone().count() >= majority;
        let open = up.clone().filter(|link| link.history.hold_back.is_none()).count();
        let cause = up.filter_map(|link| link.history.hold_back.as_ref()).next();
        let sightings = self.links.iter().filter_map(|link| link.sighting.as_ref());
        let recent = sightings.filter(|sighting| now < self.forgotten_at(sighting));
        let leader = agreed(majority, recent.clone().map(|sighting| &sighting.record)).and_then(|record| {
            let theirs = recent.filter(|sighting| sighting.record.owner == record.owner);
            let until = reached_by(majority, theirs.map(|sighting| sighting.until))?;
            Some(ObservedLeader { record: record.clone(), until })
        });
        GroupView { reachable, hold_back: cause.filter(|_| reachable && open < majority).cloned(), leader }
    }

    pub fn is_up(&self, server: usize, now: Moment) -> bool {
        self.links[server].is_up(now, self.timing)
    }

    /// Whether every server that still answers has had all releases and notes.
    pub fn is_flushed(&self) -> bool {
        self.links.iter().all(|link| link.is_flushed() || link.failures > 1)
    }

    /// Gives back all but the fixed leases, and any part in the group. Nothing is granted after this.
    pub fn leave(&mut self) {
        for id in self.acquisitions.keys().copied().collect::<Vec<_>>() {
            if self.acquisitions[&id].grant().is_some() {
                self.events.push_back(Event::Lost(id, Loss::Released));
            }
            self.end(id);
        }
        self.has_left = true;
        for link in &mut self.links {
            (link.is_leaving, link.look) = (true, true);
        }
    }

    pub fn is_renewing(&self) -> bool {
        self.active.iter().any(|id| self.acquisitions[id].grant().is_some())
    }

    /// The locks that this agent holds, oldest first, and since when.
    pub fn held_locks(&self) -> impl ExactSizeIterator<Item = (&Name, Grant, Moment)> {
        self.locks.iter().map(|(since, id)| {
            let (name, grant) = self.held(*id);
            (name, grant, *since)
        })
    }

    pub fn register(&self, name: &str) -> Option<&Register> {
        self.notes.get(name)
    }

    /// Watches the note `name`, and shares `note` unless the group has a later version.
    ///
    /// A note is read with every try at the lease of the same name, and is stored before any release
    /// that follows it. So a new holder has what the last one wrote.
    pub fn write_register(&mut self, name: Name, note: Register) {
        for link in &mut self.links {
            link.sync_note(&name, true);
        }
        self.notes.write(name, note);
    }

    pub fn forget_register(&mut self, name: &str) {
        self.notes.forget(name);
    }

    /// A leader stays named for a moment past its known expiry, while the agent looks again.
    fn forgotten_at(&self, sighting: &ObservedLeader) -> Moment {
        sighting.until + self.timing.beat() / 4
    }

    /// The pause before another undecided try. The end of a hold-back cuts it short.
    fn pause(&mut self, first: Micros, tries: u32) -> Micros {
        let open = self.links.iter().filter(|link| link.history.hold_back.is_none()).count();
        if open < self.majority() {
            return self.timing.beat();
        }
        Timing::backoff(first, self.timing.beat(), tries, &mut self.rng)
    }

    fn majority(&self) -> usize {
        self.links.len() / 2 + 1
    }

    /// Whether the agent does more than wait for leadership.
    fn is_active(&self) -> bool {
        let busy = |acquisition: &Acquisition| {
            &*acquisition.attempt.name != LEADER
                || acquisition.stored().count() >= self.majority()
                || acquisition.grant().is_some()
        };
        !self.queries.is_empty() || !self.own.is_empty() || self.acquisitions.values().any(busy)
    }

    /// `id` must be listed.
    fn held(&self, id: Id) -> (&Name, Grant) {
        match self.own.get(id) {
            Some(own) => (&own.name, own.grant()),
            None => {
                let acquisition = &self.acquisitions[&id];
                (&acquisition.attempt.name, acquisition.grant().expect("only what is held is listed"))
            }
        }
    }

    /// The one lease that this agent holds with `token`, by its name or, for a claim, by its job.
    fn holding(&self, name: &str, token: u64) -> Option<Id> {
        let ids = self.by_token.range((token, 0)..=(token, Id::MAX)).map(|(_, id)| *id);
        let mut named = ids.filter(|id| {
            let rest = self.held(*id).0.strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('\t'))
        });
        named.next().filter(|_| named.next().is_none())
    }

    fn list(&mut self, id: Id, name: &str, token: u64, since: Moment) {
        self.by_token.insert((token, id));
        if name.starts_with(LOCK_PREFIX) {
            self.locks.insert((since, id));
        }
    }

    fn unlist(&mut self, id: Id, token: u64, since: Moment) {
        self.by_token.remove(&(token, id));
        self.locks.remove(&(since, id));
        for link in &mut self.links {
            link.dequeue(id);
        }
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn random_id(&mut self) -> u64 {
        self.rng.u64(1..)
    }
}

/// Moves the timer of `id`, which is kept in `slot`.
fn set_timer(timers: &mut BTreeSet<(Moment, Id)>, slot: &mut Option<Moment>, id: Id, at: Option<Moment>) {
    if let Some(old) = std::mem::replace(slot, at) {
        timers.remove(&(old, id));
    }
    timers.extend(at.map(|at| (at, id)));
}
