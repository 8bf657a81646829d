//! One job's loop. A lock keeps runs apart, and a claim keeps each scheduled time to one run.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::progress::{Progress, lease_name};
use super::{Entry, Job, Jobs, Outcome, Run, delivery};
use crate::claims::ClaimKind;
use crate::clock;
use crate::leases::{Lease, WatchedRegister};
use crate::locks::{Refusal, try_for};
use crate::protocol::Acquire;
use crate::protocol::wire::Priority;
use crate::schedule::between;
use crate::wait::{self, Watched};

const CLAIM_PREFIX: &str = "t:";
/// The time of day can be stepped, so no sleep towards it is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// Lets other pods go first after this one could not reach its app.
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(1);

impl Jobs {
    pub(super) async fn run(self: Rc<Self>, name: String) {
        let (leases, lease_name) = (&self.leases, lease_name(&name));
        let register = leases.watch_register(&lease_name);
        let sources: [&dyn Watched; 4] = [&self.entries, &register, &*self.fitness, self.election.term_changes()];
        register.write(1, &Progress::new(clock::wall()));
        while let Some(entry) = self.entry(&name) {
            let stale = || self.entry(&name).is_none_or(|current| !Rc::ptr_eq(&current.job, &entry.job));
            let to_next_tick = || {
                let now = clock::wall();
                entry.job.schedule.next(now).map_or(LONGEST_SLEEP, |next| between(now, next))
            };
            if !self.has_work(&entry) {
                let _ = timeout(
                    to_next_tick().min(LONGEST_SLEEP),
                    wait::until(sources, || stale() || self.has_work(&entry)),
                )
                .await;
                continue;
            }
            let mut lock =
                leases.acquire(Acquire::renewed(lease_name.as_str()).with_priority(Priority::High).waiting(0));
            tokio::select! {
                _ = lock.decided() => {}
                () = wait::until(sources, || stale() || !self.has_work(&entry)) => continue,
            }
            let missed = self.run_locked(&entry, &register, &mut lock).await;
            drop(lock);
            if missed {
                sleep(to_next_tick().min(PAUSE_AFTER_MISS)).await;
            }
        }
        drop(register);
        self.runners.borrow_mut().remove(&name);
    }

    fn may_run(&self, job: &Job) -> bool {
        self.fitness.get().is_fit() && (!job.leader_only || self.election.grant().is_some())
    }

    /// A run in flight is waited for too, so that its end is recorded even if its pod dies.
    fn has_work(&self, entry: &Entry) -> bool {
        let progress = self.progress(entry);
        let running = progress.last_run.as_ref().is_some_and(|run| run.outcome == Outcome::Running);
        self.may_run(&entry.job) && (running || due(entry, &progress).is_some())
    }

    /// Returns whether a scheduled time was left for another pod.
    async fn run_locked(&self, entry: &Entry, register: &WatchedRegister<Progress>, lock: &mut Lease) -> bool {
        let Some(token) = lock.grant().map(|grant| grant.token) else { return true };
        let (job, leases) = (&*entry.job, &self.leases);
        let _working = self.work.begin();
        let mut version = 4 * token;
        let mut share = |progress: &Progress| {
            register.write(version, progress);
            version += 1;
        };
        let mut progress = Progress { token, ..self.progress(entry) };
        if progress.close_abandoned_run() {
            share(&progress);
        }
        let Some(scheduled) = due(entry, &progress) else { return false };
        let mut run = Run {
            scheduled,
            started: clock::wall(),
            pod: self.election.id.to_string(),
            outcome: Outcome::Undelivered,
            status: None,
        };
        let already_missed = progress.last_run.as_ref().is_some_and(|last| last.outcome == Outcome::Undelivered);

        let give_back_time = Duration::from_micros(4 * leases.timing().lease);

        // Connecting first means that a claim is rarely spent on an app that is not there.
        if let Some(sender) = delivery::connect(job).await {
            let ask = ClaimKind::slot(&job.schedule, scheduled, run.started).ask(CLAIM_PREFIX, &job.name);
            let claimed = tokio::select! {
                claimed = try_for(leases, ask, job.starting_deadline) => claimed,
                _ = lock.lost() => return true,
                () = wait::until([&*self.fitness, self.election.term_changes()], || !self.may_run(job)) => return true,
            };
            match claimed {
                Ok((claim, _)) if lock.grant().is_some() => {
                    progress.record(Run { outcome: Outcome::Running, ..run.clone() }, run.started);
                    share(&progress);
                    (run.outcome, run.status) = tokio::select! {
                        result = delivery::deliver(job, sender, scheduled, token, || !self.fitness.get().is_leaving()) => result,
                        _ = lock.lost() => (Outcome::Interrupted, None),
                    };
                    if run.outcome != Outcome::Undelivered {
                        claim.leave();
                    }
                }
                // A pod that lost the reply to its claim gives it back once it reaches Redis again.
                Err(Refusal::Taken(_)) if between(scheduled, run.started) < give_back_time => return true,
                Err(Refusal::Taken(record)) => {
                    (run.pod, run.outcome) = (record.holder.to_string(), Outcome::Interrupted)
                }
                _ => return true,
            }
        }
        let missed = run.outcome == Outcome::Undelivered;
        if run.outcome == Outcome::Succeeded || (missed && already_missed) {
            debug!(job = job.name, %scheduled, outcome = run.outcome.as_str(), "job ended");
        } else {
            warn!(job = job.name, %scheduled, outcome = run.outcome.as_str(), status = run.status, "job did not succeed");
        }
        progress.record(run, clock::wall());
        share(&progress);
        missed
    }
}

/// The latest scheduled time, if it is still to run and not too old. Earlier ones collapse into it.
fn due(entry: &Entry, progress: &Progress) -> Option<Timestamp> {
    let now = clock::wall();
    let open = |time: &Timestamp| *time > progress.done && Some(*time) > entry.edited;
    entry.job.schedule.latest(now).filter(open).filter(|time| between(*time, now) <= entry.job.starting_deadline)
}
