//! Workers: processes in this pod that define a job and ask for its runs.
//!
//! A worker has a run for as long as it was last promised, and keeps one request open to renew that. Each is
//! answered within a second, so no client's timeout is reached. If that request breaks, the worker knows it too.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::local_run::LocalRun;
use super::rules::{Ending, Outcome, Source, Start, Stop};
use super::{Definition, Handler, Jobs, MOST_JOBS, now};
use crate::protocol::wire::Name;
use crate::protocol::{Grant, Moment, Token};
use crate::wait::Watched;
use crate::{clock, wait};

/// A worker that was waiting a moment ago may be between two requests.
const OFFER: Duration = Duration::from_secs(1);
const LONGEST_RENEWAL: Duration = Duration::from_secs(1);
const RENEWALS_PER_PROMISE: u32 = 5;
/// For a worker that drops its renewal and then finishes, or renews on a new connection.
const RECONNECT: Duration = Duration::from_millis(500);

/// Those of one job.
#[derive(Default)]
pub(super) struct Workers {
    waiting: Cell<usize>,
    offers: watch::Sender<()>,
}

/// Why a worker cannot have the job that it defined.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("the agent's settings have a job of that name, and only an edit of them can change or remove it")]
    NameTaken,
    #[error("the group has {MOST_JOBS} jobs, which is the limit; remove some, or use another election")]
    NoRoom,
}

impl Workers {
    /// The run stays open until its worker has let go, or can no longer believe that it has it.
    pub async fn deliver(&self, run: &LocalRun) -> Ending {
        self.offers.send_replace(());
        let is_settled = || run.state.borrow().promised.is_some() || run.state.borrow().stop.is_some();
        let _ = timeout(OFFER, wait::until([&run.state], is_settled)).await;
        loop {
            let change = run.state.next_change();
            let (promised, deserted) = match &*run.state.borrow() {
                state if state.finished.is_some() => return state.finished.clone().expect("it is finished"),
                state => (state.promised, state.deserted.unwrap_or(Moment::NEVER)),
            };
            let Some(promised) = promised else { return Ending::new(Outcome::Undelivered, None, "no worker took it") };
            if clock::now() >= deserted {
                return Ending::new(Outcome::Interrupted, None, "its worker hung up");
            } else if clock::now() >= promised {
                return Ending::new(Outcome::Interrupted, None, "its worker did not renew it in time");
            }
            let _ = timeout(clock::now().until(promised.min(deserted)), change).await;
        }
    }
}

impl Jobs {
    /// Defines the job on this pod, and waits for a run of it. Returns that with its first deadline.
    pub async fn next_run(
        &self,
        name: &str,
        definition: Definition,
        wait: Duration,
    ) -> Result<Option<(Start, Moment)>, Unfit> {
        let name = Name::from(name);
        let workers = self.define_for_worker(&name, definition)?;
        let offered = || {
            let run = self.runs.borrow().get(&name).cloned();
            run.filter(|run| run.state.borrow().promised.is_none() && self.has_workers(&name, &workers))
        };
        let _waiting = Waiting::begin(self, &name, &workers);
        let _ = timeout(wait, wait::until([&workers.offers], || offered().is_some())).await;
        Ok(offered().and_then(|run| Some((run.start.clone(), self.promise(&run).ok()?.deadline))))
    }

    fn define_for_worker(&self, name: &Name, definition: Definition) -> Result<Rc<Workers>, Unfit> {
        let mut handlers = self.handlers.borrow_mut();
        let is_pod_full = handlers.len() >= MOST_JOBS && !handlers.contains_key(name);
        if is_pod_full || !self.scheduler.borrow().has_room_for(name) {
            return Err(Unfit::NoRoom);
        }
        let Handler::Workers(workers) = handlers.entry(name.clone()).or_insert(Handler::Workers(Rc::default())) else {
            return Err(Unfit::NameTaken);
        };
        self.tell(|scheduler, client| scheduler.define(client, now(), name, definition, Source::Worker));
        Ok(workers.clone())
    }

    /// False once the job has been withdrawn, or the settings have taken its name.
    fn has_workers(&self, name: &str, workers: &Rc<Workers>) -> bool {
        matches!(self.handlers.borrow().get(name), Some(Handler::Workers(current)) if Rc::ptr_eq(current, workers))
    }

    /// Makes this pod forget a worker's job, if it has it.
    pub fn withdraw(&self, name: &str) -> Result<(), Unfit> {
        let mut handlers = self.handlers.borrow_mut();
        if let Some(Handler::Request(_)) = handlers.get(name) {
            return Err(Unfit::NameTaken);
        }
        handlers.remove(name);
        self.tell(|scheduler, _| scheduler.withdraw(&name.into()));
        Ok(())
    }

    /// None unless a worker of this pod has that run.
    pub fn attend(self: &Rc<Self>, name: &str, token: Token) -> Option<Attendance> {
        let run = self.local_run(name, token).filter(|run| run.state.borrow().promised.is_some())?;
        run.state.send_modify(|state| (state.renewals, state.deserted) = (state.renewals + 1, None));
        Some(Attendance { jobs: self.clone(), run, grace: Some(RECONNECT) })
    }

    fn promise(&self, run: &LocalRun) -> Result<Grant, Stop> {
        let (Start { job, token, .. }, now) = (&run.start, clock::now());
        if let Some(why) = run.state.borrow().stop {
            return Err(why);
        }
        let deadline =
            self.scheduler.borrow().promise(now, job, *token).filter(|_| run.state.borrow().finished.is_none());
        let deadline = Some(deadline.ok_or(Stop::Closed)?).filter(|deadline| now < *deadline).ok_or(Stop::Expired)?;
        run.state.send_modify(|state| state.promised = Some(deadline));
        Ok(Grant { token: *token, deadline })
    }
}

/// One worker's wait for a run.
struct Waiting<'a> {
    jobs: &'a Jobs,
    name: &'a Name,
    workers: &'a Rc<Workers>,
}

impl<'a> Waiting<'a> {
    fn begin(jobs: &'a Jobs, name: &'a Name, workers: &'a Rc<Workers>) -> Self {
        let waiting = Self { jobs, name, workers };
        waiting.set_count(workers.waiting.get() + 1);
        waiting
    }

    fn set_count(&self, count: usize) {
        self.workers.waiting.set(count);
        if self.jobs.has_workers(self.name, self.workers) {
            self.jobs.tell(|scheduler, _| scheduler.set_takes_runs(self.name, count > 0));
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.set_count(self.workers.waiting.get() - 1);
    }
}

/// A worker's open request to renew its run. Dropping it unanswered means that the worker has hung up.
pub struct Attendance {
    jobs: Rc<Jobs>,
    run: Rc<LocalRun>,
    /// How long the run outlasts a hang-up. None once the request is answered.
    grace: Option<Duration>,
}

impl Attendance {
    /// For a response that stays open for the whole run, so that its end is the worker's.
    pub fn held(mut self) -> Self {
        self.grace = Some(Duration::ZERO);
        self
    }

    pub fn renew(&self) -> Result<Grant, Stop> {
        self.jobs.promise(&self.run)
    }

    /// Waits until the next renewal is due, or the run must stop.
    pub async fn pause(&self) {
        let state = &self.run.state;
        let pause = (clock::now().until(self.promised()) / RENEWALS_PER_PROMISE).min(LONGEST_RENEWAL);
        let is_over = || state.borrow().stop.is_some() || state.borrow().finished.is_some();
        let _ = timeout(pause, wait::until([state], is_over)).await;
    }

    /// Waits until the worker has finished the run, or its time is up.
    pub async fn until_let_go(&self) {
        let finished = wait::until([&self.run.state], || self.run.state.borrow().finished.is_some());
        let _ = timeout(clock::now().until(self.promised()), finished).await;
    }

    fn promised(&self) -> Moment {
        self.run.state.borrow().promised.unwrap_or_default()
    }

    pub fn answered(mut self) {
        self.grace = None;
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.run.state.send_modify(|state| {
            state.renewals -= 1;
            state.deserted = self.grace.filter(|_| state.renewals == 0).map(|grace| clock::now() + grace);
        });
    }
}
