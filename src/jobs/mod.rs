//! Jobs: at each scheduled time, one pod calls its own app.

mod definition;
mod delivery;
mod progress;
mod request;
mod runner;
mod turn;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use definition::{CatchUp, Definition, MOST_JOBS, OnTimeout};
pub use progress::{Outcome, Run};
pub use request::Request;

use crate::clock;
use crate::election::Election;
use crate::health::Fitness;
use crate::leases::Leases;
use crate::schedule::between;
use crate::wait_group::WaitGroup;
use progress::Progress;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub definition: Definition,
    pub request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub name: String,
    pub next_run: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub last_run: Option<Run>,
    /// The last run that finished did not succeed.
    pub failing: bool,
    /// How long a scheduled time has waited for a run to start.
    pub overdue_ms: u64,
}

#[derive(Clone)]
struct Entry {
    job: Rc<Job>,
    /// An edited schedule, like a new one, does not reach into the past.
    edited: Option<Timestamp>,
    first_seen: Timestamp,
}

impl Entry {
    /// `before` is the entry of the same name that this one replaces.
    fn new(job: Job, before: Option<Self>) -> Self {
        let (job, now) = (Rc::new(job), clock::wall());
        match before {
            None => Self { job, edited: None, first_seen: now },
            Some(before) if before.job.definition.schedule == job.definition.schedule => Self { job, ..before },
            Some(before) => Self { job, edited: Some(now), ..before },
        }
    }

    /// The latest scheduled time, if it is still to run and not too old. Earlier ones collapse into it.
    fn due(&self, progress: &Progress) -> Option<Timestamp> {
        let now = clock::wall();
        let open = |time: &Timestamp| *time > progress.done && Some(*time) > self.edited;
        self.job
            .definition
            .schedule
            .latest(now)
            .filter(open)
            .filter(|time| between(*time, now) <= self.job.definition.starting_deadline)
    }
}

pub struct Jobs {
    leases: Leases,
    fitness: Rc<Fitness>,
    election: Rc<Election>,
    work: Rc<WaitGroup>,
    /// Changes with each edit of the config file.
    entries: watch::Sender<BTreeMap<String, Entry>>,
    /// Names with a runner. One outlives its job's removal until the run in flight ends.
    runners: RefCell<BTreeSet<String>>,
    /// Why the file can't be read, or its last edit was refused.
    pub refusal: RefCell<Option<String>>,
}

impl Jobs {
    pub fn new(leases: Leases, fitness: Rc<Fitness>, election: Rc<Election>, work: Rc<WaitGroup>) -> Self {
        Self {
            leases,
            fitness,
            election,
            work,
            entries: watch::Sender::default(),
            runners: RefCell::default(),
            refusal: RefCell::default(),
        }
    }

    pub fn replace(self: &Rc<Self>, jobs: Vec<Job>) {
        let entries = jobs.into_iter().map(|job| {
            let before = self.entry(&job.name);
            (job.name.clone(), Entry::new(job, before))
        });
        self.entries.send_replace(entries.collect());
        for name in self.entries.borrow().keys() {
            if self.runners.borrow_mut().insert(name.clone()) {
                tokio::task::spawn_local(self.clone().run(name.clone()));
            }
        }
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        self.entries.borrow().get(name).cloned()
    }

    pub fn statuses(&self) -> Vec<JobStatus> {
        let now = clock::wall();
        let status = |entry: &Entry| {
            let progress = self.progress(entry);
            let running = progress.last_run.as_ref().filter(|run| run.outcome == Outcome::Running);
            let waiting_since = match running {
                // A run that outlasts every try's timeout has lost its pod.
                Some(run) => {
                    run.started.checked_add(entry.job.definition.timeout * (entry.job.definition.retries + 1)).ok()
                }
                None => entry.job.definition.schedule.next(progress.done.max(entry.edited.unwrap_or_default())),
            };
            JobStatus {
                name: entry.job.name.clone(),
                next_run: entry.job.definition.schedule.next(now),
                last_success: progress.last_success,
                failing: progress.failing,
                overdue_ms: waiting_since.map_or(0, |since| between(since, now).as_millis() as u64),
                last_run: progress.last_run,
            }
        };
        self.entries.borrow().values().map(status).collect()
    }

    fn may_run(&self, job: &Job) -> bool {
        self.fitness.get().is_fit() && (!job.definition.leader_only || self.election.grant().is_some())
    }

    fn progress(&self, entry: &Entry) -> Progress {
        let stored: Option<Progress> = self.leases.register(&progress::lease_name(&entry.job.name));
        stored.unwrap_or_else(|| Progress::new(entry.first_seen)).believable(clock::wall(), entry.first_seen)
    }
}
