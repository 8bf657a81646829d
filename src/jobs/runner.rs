//! One job's loop. A lock keeps runs apart, and a claim keeps each scheduled time to one run.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::progress::{Progress, Versions, lease_name};
use super::turn::{self, TurnEnd};
use super::{Entry, Job, Jobs, Outcome};
use crate::leases::WatchedRegister;
use crate::protocol::Acquire;
use crate::protocol::wire::{Priority, Wait};
use crate::schedule::between;
use crate::{clock, wait};

/// The time of day can be stepped, so no sleep towards it is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// Lets other pods go first after this one could not reach its app.
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(1);

impl Jobs {
    /// Ends once the job has been removed.
    pub(super) async fn run(self: Rc<Self>, name: String) {
        let register = self.leases.watch_register(&lease_name(&name));
        register.write(Versions::NEW_JOB, &Progress::new(clock::wall()));
        while let Some(entry) = self.entry(&name) {
            if self.has_work(&entry) {
                self.compete(&entry, &register).await;
            } else {
                self.idle(&entry, &register).await;
            }
        }
        self.runners.borrow_mut().remove(&name);
    }

    /// Waits for the next scheduled time, or for work to turn up sooner.
    async fn idle(&self, entry: &Entry, register: &WatchedRegister<Progress>) {
        let work = self.until_edited_or(entry, register, || self.has_work(entry));
        let _ = timeout(time_to_next_run(&entry.job).min(LONGEST_SLEEP), work).await;
    }

    /// Waits for the job's lock for as long as there is work, and takes a turn under it.
    async fn compete(&self, entry: &Entry, register: &WatchedRegister<Progress>) {
        let request = Acquire::renewed(lease_name(&entry.job.name)).with_priority(Priority::High);
        let mut lock = self.leases.acquire(request.waiting(Wait::Race));
        tokio::select! {
            _ = lock.decided() => {}
            () = self.until_edited_or(entry, register, || !self.has_work(entry)) => return,
        }
        if turn::take(self, entry, register, lock).await == TurnEnd::LeftToOthers {
            sleep(time_to_next_run(&entry.job).min(PAUSE_AFTER_MISS)).await;
        }
    }

    /// `reached` may read whatever [`Self::has_work`] does.
    async fn until_edited_or(&self, entry: &Entry, register: &WatchedRegister<Progress>, reached: impl Fn() -> bool) {
        let is_over = || self.is_replaced(entry) || reached();
        wait::until([&self.entries, register, &*self.fitness, self.election.term_changes()], is_over).await;
    }

    fn is_replaced(&self, entry: &Entry) -> bool {
        self.entry(&entry.job.name).is_none_or(|current| !Rc::ptr_eq(&current.job, &entry.job))
    }

    /// A run in flight is waited for too, so that its end is recorded even if its pod dies.
    fn has_work(&self, entry: &Entry) -> bool {
        let progress = self.progress(entry);
        let running = progress.last_outcome() == Some(Outcome::Running);
        self.may_run(&entry.job) && (running || entry.due(&progress).is_some())
    }
}

fn time_to_next_run(job: &Job) -> Duration {
    let now = clock::wall();
    job.definition.schedule.next(now).map_or(LONGEST_SLEEP, |next| between(now, next))
}
