//! The parts that every agent has, put together.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::claims::Claims;
use crate::election::{Election, Transition};
use crate::health::Fitness;
use crate::jobs::Jobs;
use crate::leases::Leases;
use crate::locks::Locks;
use crate::members::Members;
use crate::shards::Shards;
use crate::wait_group::WaitGroup;

/// A task that never ends, and its name.
pub type Vital = (&'static str, LocalBoxFuture<'static, ()>);

/// Who the agent is to its group.
pub struct Identity {
    pub group: String,
    pub id: String,
    pub host_name: String,
    pub priority: i64,
    pub release_on_delete: bool,
}

pub struct Services {
    pub group: String,
    pub leases: Leases,
    pub fitness: Rc<Fitness>,
    pub election: Rc<Election>,
    pub locks: Rc<Locks>,
    pub claims: Claims,
    pub members: Rc<Members>,
    pub jobs: Rc<Jobs>,
    pub shards: Rc<Shards>,
    /// What an exiting agent waits for.
    pub work: Rc<WaitGroup>,
}

impl Services {
    pub fn new(leases: Leases, fitness: Fitness, identity: Identity) -> Rc<Self> {
        let Identity { group, id, host_name, priority, release_on_delete } = identity;
        let (fitness, work) = (Rc::new(fitness), Rc::new(WaitGroup::default()));
        let election = Rc::new(Election::new(leases.clone(), fitness.clone(), &id, host_name, release_on_delete));
        let members = Rc::new(Members::new(leases.clone(), fitness.clone(), id, priority));
        let jobs = Rc::new(Jobs::new(leases.clone(), fitness.clone(), election.clone(), members.clone()));
        let (locks, claims) = (Rc::new(Locks::new(leases.clone(), work.clone())), Claims::new(leases.clone()));
        let shards = Rc::new(Shards::new(leases.clone(), fitness.clone(), members.clone()));
        Rc::new(Self { group, leases, fitness, election, locks, claims, members, jobs, shards, work })
    }

    /// What makes the agent a member of its group.
    pub fn membership(self: &Rc<Self>) -> [Vital; 3] {
        let services = self.clone();
        let succession = async move { services.members.tend_succession(&services.election).await };
        [
            ("the scheduler", self.jobs.clone().run().boxed_local()),
            ("the sharing of shards", self.shards.clone().run().boxed_local()),
            ("the list of members", succession.boxed_local()),
        ]
    }

    /// Takes part in the election until the agent has been signalled and holds nothing.
    pub async fn campaign(&self, report: impl Fn(Transition)) {
        self.election.campaign(async || self.members.is_any_ready_to_work().await, report).await;
    }
}
