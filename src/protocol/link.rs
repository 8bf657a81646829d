//! An agent's dealings with one server.

mod flight;

use std::time::Duration;

use super::checks::{CheckSchedule, Urgency};
use super::copies::{self, Copies};
use super::epoch::EpochTracker;
use super::ids::{AcquisitionId, AgentId, CommandId, Owner};
use super::outbox::{Access, Outbox};
use super::time::{Moment, Timing};
use super::turns::Turns;
use super::wire::{Name, Op, Record, Reply};
use flight::InFlight;
pub use flight::{Call, Subject};

/// So that a call at a lease's known expiry is sure to arrive after it.
const JUST_AFTER: Duration = Duration::from_millis(1);

/// Who holds the observed lease, by one server or by a majority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObservedLeader {
    pub record: Record,
    pub until: Moment,
}

/// What one server has lately said of the group.
#[derive(Default)]
pub struct ServerView {
    pub epoch: EpochTracker,
    pub leader: Option<ObservedLeader>,
    /// When a call is due even with no ops, to bring this up to date.
    refresh_at: Option<Moment>,
}

impl ServerView {
    pub fn refresh(&mut self) {
        self.refresh_at = Some(Moment::default());
    }

    pub fn is_stale(&self, now: Moment) -> bool {
        self.refresh_at.is_some_and(|at| at <= now)
    }

    pub fn on_call(&mut self) {
        self.refresh_at = None;
    }

    pub fn observe_leader(&mut self, now: Moment, reply: &Reply) {
        let record = reply.observed.clone().filter(|record| record.is_live(reply.now));
        self.leader = record.map(|record| ObservedLeader { until: now + record.left(reply.now), record });
        if !self.is_stale(now) {
            self.refresh_at = self.leader.as_ref().map(|leader| leader.until + JUST_AFTER);
        }
    }
}

/// What the answer to an op belongs to.
pub enum Sent {
    Attempt { id: AcquisitionId, owner: Owner },
    WriteBack(AcquisitionId),
    CopyWriteBack(copies::Key),
    CopyRead,
    Command(CommandId),
    Register { name: Name, access: Access },
    GiveBack(Op),
}

/// What the server has yet to hear of this agent as a member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberUpdate {
    Renewal,
    /// A new description, or that it leaves.
    News,
}

pub struct Link {
    pub checks: CheckSchedule,
    pub outbox: Outbox,
    pub view: ServerView,
    pub turns: Turns,
    pub copies: Copies,
    pub member_update: Option<MemberUpdate>,
    pub last_register_read: Name,
    /// How long the last call took.
    pub round_trip: Duration,
    pub calls: InFlight,
}

impl Link {
    pub fn new(agent: AgentId, timing: Timing) -> Self {
        Self {
            checks: CheckSchedule::default(),
            outbox: Outbox::default(),
            view: ServerView::default(),
            turns: Turns::new(agent, timing),
            copies: Copies::default(),
            member_update: None,
            last_register_read: Name::default(),
            round_trip: Duration::ZERO,
            calls: InFlight::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.checks.confirmation().is_some()
    }

    pub fn is_held_back(&self) -> bool {
        self.view.epoch.hold_back().is_some()
    }

    pub fn is_writing_back(&self) -> bool {
        self.outbox.is_writing_back() || self.copies.is_writing_back()
    }

    pub fn retry_deferred(&mut self) {
        self.outbox.retries.extend(self.outbox.deferred.drain(..));
        self.copies.retry_deferred();
    }

    pub fn update_member(&mut self, update: MemberUpdate) {
        self.member_update = self.member_update.max(Some(update));
    }

    /// Whether a call in flight has an op for the acquisition `id`.
    pub fn carries(&self, id: AcquisitionId) -> bool {
        self.calls.carries(Subject::Acquisition(id))
    }

    /// When the next call can go, unless there is no need for one or it must wait for a check or a reply.
    pub fn next_call_at(&self, now: Moment) -> Option<Moment> {
        let has_ops = !self.outbox.is_empty() || self.copies.has_work();
        let has_work = has_ops || self.view.is_stale(now) || self.member_update.is_some();
        // A connection's first call may have to load the script, or begin an epoch.
        let may_call = self.calls.is_empty() || self.checks.has_answered();
        self.calls.opens_at(self.checks.confirmation()?).filter(|_| has_work && may_call)
    }

    pub fn is_flushed(&self) -> bool {
        let has_news = self.member_update == Some(MemberUpdate::News);
        self.calls.is_empty() && self.outbox.is_flushed() && !self.copies.is_writing_back() && !has_news
    }

    pub fn check_due(&self, is_active: bool, timing: Timing) -> Moment {
        self.checks.due(Urgency { is_active, hold_back_end: self.view.epoch.hold_back_end() }, timing)
    }

    /// Whether an idle agent can do without a check that is due. A copier must notice a failover by itself.
    pub fn may_skip_check(&self, now: Moment, timing: Timing) -> bool {
        let has_leader = self.view.leader.as_ref().is_some_and(|leader| now < leader.until);
        let is_quiet = has_leader && !self.is_held_back() && self.checks.is_routine();
        self.turns.may_skip_check() && is_quiet && !self.copies.is_copier() && self.check_due(false, timing) <= now
    }

    pub fn skip_check(&mut self, now: Moment, idle_interval: Duration) {
        let server_now = self.view.epoch.clock.estimate(now);
        self.checks.skip(now, server_now.map_or(idle_interval, |time| self.turns.join_burst(idle_interval, time)));
        self.turns.on_check_skipped();
    }

    pub fn next_wake(&self, now: Moment, is_active: bool, timing: Timing) -> Moment {
        // A refresh that is due already waits for a check or a reply, not for a timer.
        let refresh_at = self.view.refresh_at.filter(|at| *at > now);
        let next_call = self.next_call_at(now).filter(|at| *at > now && !self.calls.is_near());
        let timers = [refresh_at, next_call, self.turns.due(), self.outbox.echoes_at()];
        timers.into_iter().flatten().fold(self.check_due(is_active, timing), Moment::min)
    }
}
