//! What a pod does while it holds a job's lock: claim the scheduled time, call the app, record the run.

use jiff::Timestamp;
use tracing::{debug, warn};

use super::progress::{Progress, Versions};
use super::{Entry, Job, Jobs, Outcome, Run, delivery};
use crate::claims::ClaimKind;
use crate::client::Sender;
use crate::leases::{Lease, WatchedRegister};
use crate::locks::{Refusal, try_for};
use crate::protocol::Token;
use crate::protocol::wire::Name;
use crate::schedule::between;
use crate::{clock, wait};

const CLAIM_PREFIX: &str = "t:";
/// A pod that lost the reply to its claim gives it back once it reaches Redis again. It has this long.
const LEASES_TO_GIVE_BACK: u32 = 4;

#[derive(PartialEq, Eq)]
pub enum TurnEnd {
    /// Nothing is due any more.
    Settled,
    /// The scheduled time is still open.
    LeftToOthers,
}

/// What came of claiming a scheduled time.
enum Claim {
    Won(Lease),
    /// The named pod claimed it long ago, and left no record of a run.
    SpentBy(Name),
    NotNow,
}

struct Turn<'a> {
    jobs: &'a Jobs,
    job: &'a Job,
    lock: Lease,
    token: Token,
    progress: Progress,
    register: &'a WatchedRegister<Progress>,
    versions: Versions,
}

/// Releases `lock` at the end.
pub async fn take(jobs: &Jobs, entry: &Entry, register: &WatchedRegister<Progress>, lock: Lease) -> TurnEnd {
    let Some(token) = lock.grant().map(|grant| grant.token) else { return TurnEnd::LeftToOthers };
    let _working = jobs.work.begin();
    let progress = Progress { token: token.0, ..jobs.progress(entry) };
    let mut turn =
        Turn { jobs, job: &entry.job, lock, token, progress, register, versions: Versions::under_lock(token) };
    if turn.progress.close_abandoned_run() {
        turn.share_progress();
    }
    match entry.due(&turn.progress) {
        Some(scheduled) => turn.run(scheduled).await,
        None => TurnEnd::Settled,
    }
}

impl Turn<'_> {
    async fn run(&mut self, scheduled: Timestamp) -> TurnEnd {
        let outcome_before = self.progress.last_outcome();
        let pod = self.jobs.election.id.to_string();
        let mut run = Run { scheduled, started: clock::wall(), pod, outcome: Outcome::Undelivered, status: None };
        // Connecting first means that a claim is rarely spent on an app that is not there.
        if let Ok(sender) = self.job.request.connect().await {
            run = match self.claim(&run).await {
                Claim::Won(claim) => self.deliver(run, sender, claim).await,
                Claim::SpentBy(pod) => Run { pod: pod.to_string(), outcome: Outcome::Interrupted, ..run },
                Claim::NotNow => return TurnEnd::LeftToOthers,
            };
        }
        log_end(self.job, &run, outcome_before);
        let end = if run.outcome == Outcome::Undelivered { TurnEnd::LeftToOthers } else { TurnEnd::Settled };
        self.progress.record(run, clock::wall());
        self.share_progress();
        end
    }

    async fn claim(&mut self, run: &Run) -> Claim {
        let (jobs, job) = (self.jobs, self.job);
        let request =
            ClaimKind::slot(&job.definition.schedule, run.scheduled, run.started).ask(CLAIM_PREFIX, &job.name);
        let claimed = tokio::select! {
            claimed = try_for(&jobs.leases, request, job.definition.starting_deadline) => claimed,
            _ = self.lock.lost() => return Claim::NotNow,
            () = wait::until([&*jobs.fitness, jobs.election.term_changes()], || !jobs.may_run(job)) => return Claim::NotNow,
        };
        let may_be_given_back = between(run.scheduled, run.started) < LEASES_TO_GIVE_BACK * jobs.leases.timing().lease;
        match claimed {
            Ok((claim, _)) if self.lock.grant().is_some() => Claim::Won(claim),
            Err(Refusal::Taken(record)) if !may_be_given_back => Claim::SpentBy(record.holder),
            _ => Claim::NotNow,
        }
    }

    /// Gives the claim back if the request never reached the app.
    async fn deliver(&mut self, run: Run, sender: Sender, claim: Lease) -> Run {
        self.progress.record(Run { outcome: Outcome::Running, ..run.clone() }, run.started);
        self.share_progress();
        let may_retry = || !self.jobs.fitness.get().is_leaving();
        let (outcome, status) = tokio::select! {
            result = delivery::deliver(self.job, sender, run.scheduled, self.token, may_retry) => result,
            _ = self.lock.lost() => (Outcome::Interrupted, None),
        };
        if outcome != Outcome::Undelivered {
            claim.leave();
        }
        Run { outcome, status, ..run }
    }

    fn share_progress(&mut self) {
        self.register.write(self.versions.take(), &self.progress);
    }
}

/// An app that stays out of reach gets one warning, not one for each try.
fn log_end(job: &Job, run: &Run, outcome_before: Option<Outcome>) {
    let (scheduled, outcome) = (run.scheduled, run.outcome.as_str());
    let missed_again = run.outcome == Outcome::Undelivered && outcome_before == Some(Outcome::Undelivered);
    if run.outcome == Outcome::Succeeded || missed_again {
        debug!(job = job.name, %scheduled, outcome, "job ended");
    } else {
        warn!(job = job.name, %scheduled, outcome, status = run.status, "job did not succeed");
    }
}
