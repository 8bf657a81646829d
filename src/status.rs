//! Everything that an agent knows, as `/status` gives it and `tenure status` reads it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::election::{Leadership, Terms};
use crate::jobs::rules::JobStatus;
use crate::leases::ServerState;
use crate::locks;
use crate::protocol::Token;
use crate::protocol::wire::Limit;
use crate::services::Services;
use crate::shards::rules::SetStatus;

const LOCKS_LISTED: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub leadership: Leadership,
    pub id: String,
    pub election: String,
    #[serde(default)]
    pub standby: bool,
    #[serde(default)]
    pub priority: i64,
    /// When the current leader's term began.
    pub leader_since: Option<Timestamp>,
    pub changes: Terms,
    pub redis: Redis,
    pub app: App,
    pub locks: HeldLocks,
    #[serde(default)]
    pub shards: Vec<SetStatus>,
    pub jobs: Vec<JobStatus>,
    /// How far this pod's clock is ahead of the group's, while that keeps it from taking runs.
    pub clock_error_seconds: Option<i64>,
    /// Why the config file can't be read, or its last edit was refused.
    pub config_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Redis {
    pub reachable: bool,
    pub hold_back: bool,
    pub hold_back_cause: Option<String>,
    pub servers: Vec<ServerState>,
}

#[derive(Serialize, Deserialize)]
pub struct App {
    pub alive: bool,
    #[serde(default)]
    pub ready: bool,
    /// Why the agent cannot see whether the app runs, if it is meant to and cannot.
    pub blind: Option<String>,
    /// It came back from a crash, and must stay up this much longer before the pod stands.
    pub probation_ms: u64,
    pub shutting_down: bool,
}

/// The locks that this agent holds.
#[derive(Serialize, Deserialize)]
pub struct HeldLocks {
    pub count: usize,
    pub oldest: Vec<HeldLock>,
}

#[derive(Serialize, Deserialize)]
pub struct HeldLock {
    pub name: String,
    /// That of the semaphore, for a permit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    pub token: Token,
    pub held_ms: u64,
    pub expires_in_ms: u64,
}

impl Services {
    pub fn status(&self) -> Status {
        let (election, now) = (&self.election, clock::now());
        let (view, condition, changes) = (self.leases.view(), self.fitness.get(), election.terms());
        let token = election.token().or(view.leader.map(|leader| leader.record.token));
        let client = self.leases.client();
        let held = client.listed();
        let count = held.len();
        let oldest = held.take(LOCKS_LISTED).map(|(name, grant, since)| HeldLock {
            name: locks::describe(name).0.into(),
            limit: Some(locks::describe(name).1).filter(|limit| *limit > Limit::ONE),
            token: grant.token,
            held_ms: now.since(since).as_millis() as u64,
            expires_in_ms: clock::millis_until(grant.deadline),
        });
        let own = self.members.own();
        Status {
            leadership: election.leadership(),
            id: election.id.to_string(),
            election: self.group.clone(),
            standby: own.standby,
            priority: own.priority,
            leader_since: changes.terms.first().filter(|term| Some(term.token) == token).map(|term| term.began),
            changes,
            redis: Redis {
                reachable: view.reachable,
                hold_back: view.hold_back.is_some(),
                hold_back_cause: view.hold_back.map(|cause| cause.to_string()),
                servers: self.leases.servers(),
            },
            app: App {
                alive: condition.is_alive(),
                ready: own.ready,
                blind: self.fitness.blindness(),
                probation_ms: clock::millis_until(condition.on_probation_until),
                shutting_down: condition.is_leaving(),
            },
            locks: HeldLocks { count, oldest: oldest.collect() },
            shards: self.shards.statuses(),
            jobs: self.jobs.statuses().into_iter().map(|job| JobStatus { runs: None, ..job }).collect(),
            clock_error_seconds: self.jobs.clock_error(),
            config_error: self.jobs.refusal.borrow().clone(),
        }
    }
}
