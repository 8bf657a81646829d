//! What an app does with a run. It works as a worker does: only for as long as its agent last promised.
//!
//! So the run of a frozen agent ends at that deadline, and a crash, which takes the whole pod, ends it at once.

use fastrand::Rng;
use tenure::jobs::rules::{Ending, Order, Outcome, Start, Stop};
use tenure::protocol::Token;

use super::history::Run;
use super::{Change, Input, NAMES, SECOND, job_named};
use crate::referee::ROUNDING;
use crate::setup::pick;
use crate::world::{CALM, Happening, LEASE, Time, World};

const QUICK: Time = SECOND / 20;
/// A worker renews more often as its deadline nears, but no more often than this.
const SHORTEST_PAUSE: Time = 10_000;

/// How every pod's app behaves. Once all is calm, each run is quick and succeeds.
#[derive(Clone, Debug, Default)]
pub struct Apps {
    /// Each run takes one of these, or up to a quarter less.
    pub lengths: Vec<Time>,
    /// Each run ends in one of these.
    pub outcomes: Vec<Outcome>,
    /// Some runs are finished by a request to another pod.
    pub finish_elsewhere: bool,
}

impl Apps {
    pub fn random(rng: &mut Rng) -> Self {
        use Outcome::*;
        let lengths: [&[Time]; 3] = [&[QUICK], &[QUICK, SECOND, 4 * SECOND], &[QUICK, 6 * SECOND, 25 * SECOND]];
        let outcomes: [&[Outcome]; 3] =
            [&[Succeeded], &[Succeeded, Failed], &[Succeeded, Failed, Interrupted, Undelivered, Undelivered]];
        let (lengths, outcomes) = (pick(rng, &lengths).into(), pick(rng, &outcomes).into());
        Self { lengths, outcomes, finish_elsewhere: rng.u8(..5) == 0 }
    }
}

pub struct AppRun {
    token: Token,
    /// When it lets go, if its promise lasts.
    ends: Time,
    outcome: Outcome,
    promised: Time,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Working,
    /// It has been told to stop, and is promised no more.
    Stopping,
    /// It is done, and has said so to another pod. If that comes to nothing, it tells its own.
    Reporting {
        until: Time,
    },
}

impl World {
    pub(super) fn deliver_run(&mut self, agent: usize, start: Start) -> Result<(), String> {
        let (job, token, apps) = (job_named(&start.job), start.token, &self.jobs.plan.apps);
        let (length, outcome) = (pick(&mut self.rng, &apps.lengths), pick(&mut self.rng, &apps.outcomes));
        let outcome = if self.now < CALM { outcome } else { Outcome::Succeeded };
        let length = if outcome == Outcome::Undelivered { length.min(SECOND) } else { length };
        let ends = (self.now + length - self.rng.u64(..length / 4)).min(CALM.max(self.now + QUICK));

        let definition = self.jobs.process(agent).definitions.get(&job).cloned();
        let definition = definition.ok_or(format!("agent {agent} got {start:?}, which it does not define"))?;
        let is_delivered = outcome != Outcome::Undelivered;
        self.on_start(job, Run::new(agent, &start, definition, is_delivered, self.now))?;
        let run = AppRun { token, ends, outcome, promised: self.now + ROUNDING + 1, stage: Stage::Working };
        if self.jobs.process(agent).runs.insert(job, run).is_some() {
            return Err(format!("agent {agent} got {start:?} while its app had another"));
        }
        self.attend(agent, job, token)
    }

    pub(super) fn attend(&mut self, agent: usize, job: usize, token: Token) -> Result<(), String> {
        let (now, moment, clock) = (self.now, self.moment(agent), self.agents[agent].clock);
        let process = self.jobs.process(agent);
        let Some(run) = process.runs.get_mut(&job).filter(|run| run.token == token) else { return Ok(()) };
        match run.stage {
            Stage::Reporting { until } if now < until => return Ok(()),
            Stage::Reporting { .. } => return self.let_go(agent, job),
            _ if now >= run.ends.min(run.promised) => return self.on_run_over(agent, job),
            Stage::Stopping => {}
            Stage::Working => {
                let promise =
                    process.scheduler.promise(moment, NAMES[job], token).ok_or("an open run has no promise")?;
                run.promised = run.promised.max(clock.time_of(promise));
            }
        }
        let until = run.ends.min(run.promised);
        let next = until.min(now + ((run.promised - now) / 5).clamp(SHORTEST_PAUSE, SECOND));
        self.jobs.histories[job].run(token).until = until;
        self.tell(agent, next, Happening::Job(Input::Attend { job, token }));
        Ok(())
    }

    fn on_run_over(&mut self, agent: usize, job: usize) -> Result<(), String> {
        let now = self.now;
        let finishes_elsewhere = self.jobs.plan.apps.finish_elsewhere && now < CALM && self.rng.bool();
        let run = self.jobs.process(agent).runs.get_mut(&job).expect("it is with the app");
        let (token, outcome) = (run.token, run.outcome);
        if run.stage != Stage::Working || outcome == Outcome::Undelivered {
            return self.let_go(agent, job);
        }
        if run.promised < run.ends {
            return self.stop_run(agent, job, token, Stop::Expired);
        }
        if !finishes_elsewhere {
            return self.let_go(agent, job);
        }
        run.stage = Stage::Reporting { until: now + LEASE };
        self.jobs.histories[job].run(token).outcome = Some(outcome);
        let (other, ending) = ((agent + 1) % self.agents.len(), Ending::new(outcome, None, ""));
        self.change(now, Change::Order { agent: other, job, order: Order::Finish { token, ending }, patience: LEASE });
        self.tell(agent, now + LEASE, Happening::Job(Input::Attend { job, token }));
        Ok(())
    }

    pub(super) fn stop_run(&mut self, agent: usize, job: usize, token: Token, why: Stop) -> Result<(), String> {
        let (now, delay) = (self.now, pick(&mut self.rng, &[0, QUICK, 3 * SECOND]));
        let run = self.jobs.process(agent).runs.get_mut(&job).filter(|run| run.token == token);
        let run = run.ok_or(format!("agent {agent} was told to stop {token}, which its app does not have"))?;
        match run.stage {
            Stage::Reporting { .. } => return self.let_go(agent, job),
            Stage::Stopping => return Ok(()),
            Stage::Working => run.stage = Stage::Stopping,
        }
        if now + delay < run.ends && run.outcome != Outcome::Undelivered {
            run.outcome = Outcome::Interrupted;
        }
        // Only a frozen agent finds that the app has stopped already.
        let was_at_work = now < run.ends && now <= run.promised;
        run.ends = run.ends.min(now + delay);
        if was_at_work {
            self.on_stop(job, token, why)?;
        }
        self.attend(agent, job, token)
    }

    fn let_go(&mut self, agent: usize, job: usize) -> Result<(), String> {
        let (moment, process) = (self.moment(agent), self.jobs.process(agent));
        let run = process.runs.remove(&job).expect("it is with the app");
        let is_cut_short = run.promised < run.ends && run.outcome != Outcome::Undelivered;
        let outcome = if is_cut_short { Outcome::Interrupted } else { run.outcome };
        process.wake().end_run(moment, &NAMES[job].into(), run.token, Ending::new(outcome, None, ""));
        let told = self.jobs.histories[job].run(run.token);
        (told.outcome, told.until) = (Some(outcome), told.until.min(self.now));
        self.log(|| format!("APP {agent}: run {} ended as {outcome:?}", run.token));
        Ok(())
    }
}
