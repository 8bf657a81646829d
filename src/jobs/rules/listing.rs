//! The names of the group's jobs. Every agent follows them all, so that any pod can show and operate any job.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use crate::jobs::MOST_JOBS;
use crate::protocol::wire::Name;
use crate::protocol::{LeaseClient, Moment};
use crate::transaction::{Replica, Step, Transaction};

pub const NAME: &str = "jobs";

pub(super) struct Listing {
    pub names: Replica<BTreeSet<Name>>,
    pub transaction: Transaction,
}

impl Listing {
    pub fn new(client: &mut LeaseClient) -> Self {
        Self { names: Replica::watch(client, NAME.into()), transaction: Transaction::default() }
    }

    pub fn is_full(&self) -> bool {
        self.names.value.len() >= MOST_JOBS
    }

    pub fn has_room_for(&self, job: &str) -> bool {
        !self.is_full() || self.names.value.contains(job)
    }

    /// Adds this pod's jobs while there is room, and drops those that have been removed.
    pub fn advance(&mut self, client: &mut LeaseClient, now: Moment, jobs: &BTreeMap<Name, Job>) {
        self.names.update(client);
        if let Step::Locked(token) = self.transaction.poll(client, now, &self.names)
            && let Some(names) = self.changed(jobs)
        {
            self.transaction.write(client, token, &mut self.names, names);
        }
        let is_wanted = self.names.is_loaded && self.changed(jobs).is_some();
        self.transaction.want(is_wanted, client, now, &self.names.name);
    }

    fn changed(&self, jobs: &BTreeMap<Name, Job>) -> Option<BTreeSet<Name>> {
        let mut names = self.names.value.clone();
        names.retain(|name| !jobs.get(name).is_some_and(Job::is_removed));
        for job in jobs.values().filter(|job| job.own_definition.is_some()) {
            if names.len() < MOST_JOBS {
                names.insert(job.name.clone());
            }
        }
        (names != self.names.value).then_some(names)
    }
}
