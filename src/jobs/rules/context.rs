//! What each job's rules are told of the pod and the group, and what they ask the agent to do.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::clocks::{Clocks, Now, Offset};
use super::orders::{OrderId, Reply};
use super::own_run::Stop;
use super::peers::Peers;
use super::record::Run;
use crate::members::Member;
use crate::protocol::wire::Name;
use crate::protocol::{LeaseClient, Moment, Token};
use crate::schedule::ScheduleText;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub member: Member,
    /// Its app is up, and it is not shutting down.
    pub may_work: bool,
    pub leads: bool,
}

/// A run, as the app is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub job: Name,
    pub token: Token,
    pub scheduled: Timestamp,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Hand it to the app, and report to [`super::Scheduler::end_run`] in any case.
    Start(Start),
    /// End it as soon as can be, and by its deadline at the latest.
    Stop {
        job: Name,
        token: Token,
        why: Stop,
    },
    Replied(OrderId, Reply),
    /// This pod has put its definition in force or, with no schedule, removed the job.
    Redefined {
        job: Name,
        schedule: Option<ScheduleText>,
    },
    /// Only this pod logs it.
    Log {
        job: Name,
        line: Run,
    },
}

/// What this pod knows of the group. Every job is looked at again when it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// Since when Redis has answered with no hold-back.
    pub open_since: Option<Moment>,
    /// It has been open for a lease, so every live member is on the list.
    pub is_settled: bool,
    pub is_list_current: bool,
    pub last_loss_over: Moment,
    pub offset: Offset,
    /// This pod's clock agrees with the group's.
    pub is_in_step: bool,
}

pub struct Context<'a> {
    pub client: &'a mut LeaseClient,
    pub now: Moment,
    /// A pod that is out of step goes by the group's time.
    pub clocks: Clocks,
    pub pod: &'a Pod,
    pub peers: &'a Peers,
    pub group: Group,
    pub effects: &'a mut VecDeque<Effect>,
}

impl Context<'_> {
    /// The agent's own.
    pub fn lease(&self) -> Duration {
        self.client.timing().lease
    }

    pub fn moment_of(&self, time: Timestamp) -> Moment {
        Now { moment: self.now, wall: self.clocks.wall }.moment_of(time)
    }

    /// Whether a member that is not on the list can be taken to have gone.
    pub fn knows_all_members(&self) -> bool {
        self.group.is_settled && self.group.is_list_current
    }
}
