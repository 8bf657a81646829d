//! All of one agent's leases, across all of its servers.

mod acquisitions;
mod calls;
mod commands;
mod copying;
mod held;
mod hints;
mod invariants;
mod own;
mod replies;
mod sharing;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::acquisition::{Acquisition, Grant, Loss};
use super::command::{Answer, PendingCommand};
use super::fixed::OwnLease;
use super::ids::{AcquisitionId, AgentId, CommandId, Token};
use super::link::{Link, MemberUpdate, ObservedLeader};
use super::quorum::Quorum;
use super::registers::Registers;
use super::time::{Moment, ServerTime, Timing, backoff};
use super::timers::Timers;
use super::wire::{HoldBack, Name, Priority, Record, Roster};

/// The pause after the first undecided try, about one round trip on a fast network.
const FIRST_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Granted, or renewed with a later deadline.
    Held(AcquisitionId, Grant),
    Lost(AcquisitionId, Loss),
    /// Ends an acquisition that does not wait.
    Taken(AcquisitionId, Record),
    /// Ends an acquisition, because the group holds too many leases.
    Full(AcquisitionId),
    Answered(CommandId, Answer),
    /// A later version has come, or a majority has shown the one that the agent has.
    RegisterChanged(Name),
}

/// What a majority of servers has lately said of the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    pub reachable: bool,
    pub hold_back: Option<HoldBack>,
    pub leader: Option<ObservedLeader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Its next attempt, the end of its patience with this one, or its deadline once it is held.
    Acquisition(AcquisitionId),
    /// Its next try.
    Command(CommandId),
}

/// This agent's part in the group.
enum Member {
    Undescribed,
    Described(Name),
    Left,
}

/// The rules as a state machine.
///
/// Its driver starts what [`Self::poll_check`] and [`Self::poll_call`] ask for, reports how each
/// ended, drains [`Self::poll_event`], and calls [`Self::advance`] by [`Self::next_wake`].
pub struct LeaseClient {
    timing: Timing,
    quorum: Quorum,
    /// The lease whose holder every reply shows.
    observed: Name,
    agent: AgentId,
    member: Member,
    rng: fastrand::Rng,
    links: Vec<Link>,
    /// The highest that any server has shown. Rule 6.
    highest_token: Option<Token>,

    /// Requests for leases, and the renewed leases that they became.
    acquisitions: BTreeMap<AcquisitionId, Acquisition>,
    /// The acquisition with [`Priority::First`].
    candidacy: Option<AcquisitionId>,
    /// Waiting acquisitions by name. Only the first of each line asks Redis.
    lines: HashMap<Name, VecDeque<AcquisitionId>>,
    /// The fixed leases that this agent granted or extended. Boxed, as rising keys leave a tree's nodes half empty.
    own: BTreeMap<AcquisitionId, Box<OwnLease>>,
    /// When each ends. They can be so many that a timer for each would take too much memory.
    own_ends: BTreeSet<(Moment, AcquisitionId)>,
    /// The fewest that there have been since their trees were last packed.
    packed_size: usize,
    /// All that is held, renewed or fixed.
    by_token: BTreeSet<(Token, AcquisitionId)>,
    /// Those of them that are listed, by age.
    listed: BTreeSet<(Moment, AcquisitionId)>,

    commands: BTreeMap<CommandId, PendingCommand>,
    registers: Registers,
    timers: Timers<Timer>,
    events: VecDeque<Event>,
    last_id: u64,
}

impl LeaseClient {
    /// `seed` must differ between agents, as owners are drawn from it.
    pub fn new(timing: Timing, servers: usize, observed: Name, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let agent = AgentId(rng.u64(1..));
        Self {
            timing,
            quorum: Quorum { servers },
            observed,
            agent,
            member: Member::Undescribed,
            rng,
            links: (0..servers).map(|_| Link::new(agent, timing)).collect(),
            highest_token: None,
            acquisitions: BTreeMap::new(),
            candidacy: None,
            lines: HashMap::new(),
            own: BTreeMap::new(),
            own_ends: BTreeSet::new(),
            packed_size: 0,
            by_token: BTreeSet::new(),
            listed: BTreeSet::new(),
            commands: BTreeMap::new(),
            registers: Registers::default(),
            timers: Timers::default(),
            events: VecDeque::new(),
            last_id: 0,
        }
    }

    pub fn agent(&self) -> AgentId {
        self.agent
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn quorum(&self) -> Quorum {
        self.quorum
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Acts on every timer up to `now`.
    pub fn advance(&mut self, now: Moment) {
        while let Some(&(_, id)) = self.own_ends.first().filter(|(ends, _)| *ends <= now) {
            self.lose(id, Loss::Expired);
        }
        while let Some(timer) = self.timers.take_due(now) {
            match timer {
                Timer::Acquisition(id) => self.on_acquisition_timer(now, id),
                Timer::Command(id) => self.send_command(id),
            }
        }
        self.take_turns(now);
    }

    pub fn next_wake(&self, now: Moment) -> Moment {
        let is_active = self.is_active();
        let links = self.links.iter().map(|link| link.next_wake(now, is_active, self.timing));
        let leaders = self.links.iter().filter_map(|link| link.view.leader.as_ref());
        let fading = leaders.map(|leader| self.forgotten_at(leader)).filter(|at| *at > now);
        let own_end = self.own_ends.first().map(|(ends, _)| *ends);
        links.chain(self.timers.next()).chain(own_end).chain(fading).min().unwrap_or(Moment::NEVER)
    }

    pub fn view(&self, now: Moment) -> GroupView {
        let up = self.links.iter().filter(|link| link.checks.is_up(now, self.timing));
        let reachable = self.quorum.is_majority(up.clone().count());
        let is_open = self.quorum.is_majority(up.clone().filter(|link| !link.is_held_back()).count());
        let cause = up.filter_map(|link| link.view.epoch.hold_back()).next();

        let leaders = self.links.iter().filter_map(|link| link.view.leader.as_ref());
        let recent = leaders.filter(|leader| now < self.forgotten_at(leader));
        let agreed = self.quorum.agreed(recent.map(|leader| (&leader.record, leader.until)));
        GroupView {
            reachable,
            hold_back: cause.filter(|_| reachable && !is_open).cloned(),
            leader: agreed.map(|(record, until)| ObservedLeader { record: record.clone(), until }),
        }
    }

    /// By the first server that is up. It is a hint, so it needs no majority.
    pub fn roster(&self, now: Moment) -> Option<&Roster> {
        self.links.iter().find(|link| link.checks.is_up(now, self.timing)).map(|link| &link.turns.roster)
    }

    /// What Redis's clock reads at `now`. On a quorum, that of the middle server. It guards no lease.
    pub fn server_time(&self, now: Moment) -> Option<ServerTime> {
        let mut readings: Vec<_> = self.links.iter().filter_map(|link| link.view.epoch.clock.estimate(now)).collect();
        readings.sort_unstable();
        readings.get(readings.len() / 2).copied()
    }

    /// By then, every renewed lease from before the last loss that this agent has seen is over or written back.
    pub fn last_loss_over_at(&self) -> Moment {
        self.links.iter().map(|link| link.view.epoch.earlier_leases_end()).max().unwrap_or_default()
    }

    /// The longest lease of any agent in the group, as far as Redis has said.
    pub fn longest_lease(&self) -> Duration {
        self.links.iter().map(|link| link.view.epoch.longest()).fold(self.timing.lease, Duration::max)
    }

    pub fn is_up(&self, server: usize, now: Moment) -> bool {
        self.links[server].checks.is_up(now, self.timing)
    }

    /// Whether every server that still answers has had all releases, registers and write-backs.
    pub fn is_flushed(&self) -> bool {
        self.links.iter().all(|link| link.is_flushed() || link.checks.is_out_of_reach())
    }

    pub fn is_renewing(&self) -> bool {
        self.acquisitions.values().any(|acquisition| acquisition.grant().is_some())
    }

    /// Makes this agent a member, or changes what the others read of it. `description` is one line.
    pub fn describe(&mut self, description: Name) {
        if !matches!(self.member, Member::Left) {
            self.set_member(Member::Described(description));
        }
    }

    /// Gives back all but the fixed leases, and any part in the group. Nothing is granted after this.
    pub fn leave(&mut self) {
        while let Some((&id, acquisition)) = self.acquisitions.last_key_value() {
            if acquisition.grant().is_some() {
                self.events.push_back(Event::Lost(id, Loss::Released));
            }
            self.release(id);
        }
        self.set_member(Member::Left);
    }

    fn set_member(&mut self, member: Member) {
        self.member = member;
        for link in &mut self.links {
            link.update_member(MemberUpdate::News);
        }
    }

    /// A leader stays named for a moment past its known expiry, while the agent looks again.
    fn forgotten_at(&self, leader: &ObservedLeader) -> Moment {
        leader.until + self.timing.renewal_interval() / 4
    }

    /// The pause before another try, after `tries` undecided ones. The end of a hold-back cuts it short.
    fn pause(&mut self, first: Duration, tries: u32) -> Duration {
        let held_back = self.links.iter().filter(|link| link.is_held_back()).count();
        if self.quorum.rules_out_majority(held_back) {
            return self.timing.renewal_interval();
        }
        backoff(first, self.timing.renewal_interval(), tries, &mut self.rng)
    }

    /// That of the slowest server, which is how long rivals for a quorum's votes stay in each other's way.
    fn round_trip(&self) -> Duration {
        let connected = self.links.iter().filter(|link| link.is_connected());
        connected.map(|link| link.round_trip).fold(FIRST_PAUSE, Duration::max)
    }

    /// Whether the agent does more than wait for the observed lease.
    fn is_active(&self) -> bool {
        let is_busy = |acquisition: &Acquisition| {
            let is_granted = acquisition.grant().is_some() || self.quorum.is_majority(acquisition.acks().count());
            is_granted || acquisition.request.priority != Priority::First
        };
        !self.commands.is_empty() || !self.own.is_empty() || self.acquisitions.values().any(is_busy)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Never zero, which the stored format uses for "none".
    fn random_id(&mut self) -> u64 {
        self.rng.u64(1..)
    }
}
