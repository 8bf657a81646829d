//! Part 6 at each start, and part 7 at each stop.

use tenure::jobs::OnTimeout;
use tenure::jobs::rules::{Order, Stop};
use tenure::protocol::Token;
use tenure::schedule::Schedule;

use super::excuses::Stored;
use super::history::{History, Placed, Run};
use super::{NAMES, micros, true_time};
use crate::referee::ROUNDING;
use crate::world::{LEASE, Time, World, span};

/// What would break the promise, unless the record has lost one of the changes that should have prevented it.
struct Breach {
    what: String,
    rests_on: Vec<Stored>,
}

type Verdict = Result<(), Breach>;

fn breach<'a>(what: String, earlier: impl IntoIterator<Item = &'a Run>) -> Verdict {
    Err(Breach { what, rests_on: earlier.into_iter().map(Run::stored).collect() })
}

impl Run {
    pub fn stored(&self) -> Stored {
        Stored { agent: self.agent, at: self.at }
    }
}

impl World {
    pub(super) fn on_start(&mut self, job: usize, run: Run) -> Result<(), String> {
        let history = &self.jobs.histories[job];
        let mut verdicts = vec![self.check_token(history, &run), check_repeats(history, &run)];
        verdicts.extend(history.delivered().map(|earlier| check_overlap(history, earlier, &run)));
        if run.attempt == 1 && history.requests_for(run.scheduled) == 0 {
            verdicts.push(self.check_time(history, &run));
        }
        verdicts.into_iter().try_for_each(|verdict| self.judge(job, &run, verdict))?;
        self.jobs.histories[job].runs.push(run);
        Ok(())
    }

    fn judge(&mut self, job: usize, run: &Run, verdict: Verdict) -> Result<(), String> {
        let Err(Breach { what, rests_on }) = verdict else { return Ok(()) };
        if !rests_on.into_iter().any(|stored| self.may_be_forgotten(stored)) {
            return Err(format!("{}: {run} {what}", NAMES[job]));
        }
        self.log(|| format!("EXCUSED {run} {what}"));
        self.jobs.histories[job].excused += 1;
        Ok(())
    }

    fn check_token(&self, history: &History, run: &Run) -> Verdict {
        match history.runs.last().filter(|last| last.token >= run.token && self.referee.must_tokens_rise()) {
            Some(last) if !history.was_forced(run) => breach(format!("has no higher token than {last}"), [run]),
            _ => Ok(()),
        }
    }

    /// For a first attempt at a time that no operator named.
    fn check_time(&self, history: &History, run: &Run) -> Verdict {
        if !history.is_scheduled(run.scheduled) {
            return check_run_now(history, run);
        }
        if true_time(run.scheduled) > run.at as i64 + self.lead() {
            return breach("is early".into(), []);
        }
        let mut schedules = history.all_definitions().map(|definition| &definition.schedule);
        if !schedules.any(|schedule| self.was_in_force(history, schedule, run)) {
            return breach("is for a time before its schedule existed".into(), []);
        }
        let mut pauses = history.orders.iter().filter(|placed| placed.order == Order::Pause);
        pauses.try_for_each(|pause| self.check_pause(history, pause, run))
    }

    /// A schedule exists from when a pod has it. A run under another shows that it must come into force anew.
    fn was_in_force(&self, history: &History, schedule: &Schedule, run: &Run) -> bool {
        let mut others = history.delivered().filter(|earlier| earlier.definition.schedule != *schedule);
        let displaced = others.rfind(|other| !self.may_be_forgotten(other.stored())).map_or(0, Run::opened);
        let mut held = history.definitions.iter().filter(|defined| {
            let has_it = defined.definition.as_ref().is_some_and(|own| own.schedule == *schedule && !own.suspend);
            has_it && defined.span.end >= displaced
        });
        schedule.latest(run.scheduled) == Some(run.scheduled)
            && held.any(|defined| defined.span.start.max(displaced) as i64 <= true_time(run.scheduled) + self.lag())
    }

    /// A pause is sure from its answer until anyone asks to resume.
    fn check_pause(&self, history: &History, pause: &Placed, run: &Run) -> Verdict {
        if !matches!(pause.reply, Some(Ok(_))) || history.may_have_been_removed() {
            return Ok(());
        }
        let resumes = history.orders.iter().filter(|placed| placed.order == Order::Resume);
        let resumed =
            resumes.filter(|resume| resume.span.end >= pause.span.start).map(|resume| resume.span.start).min();
        let (paused, time) = (pause.span.end, true_time(run.scheduled));
        let was_opened_since = time > paused as i64 + self.lead() || (time > paused as i64 && run.opened() > paused);
        if was_opened_since && resumed.is_none_or(|resumed| time < resumed as i64 - self.lag()) {
            let rests_on = vec![Stored { agent: pause.agent, at: paused }];
            return Err(Breach { what: format!("is for a time in the pause from {paused} to {resumed:?}"), rests_on });
        }
        Ok(())
    }

    /// The app was at work on it.
    pub(super) fn on_stop(&mut self, job: usize, token: Token, why: Stop) -> Result<(), String> {
        self.jobs.histories[job].run(token).is_cut_off = why == Stop::Expired;
        let run = self.jobs.histories[job].run(token).clone();
        let history = &self.jobs.histories[job];
        let has_reason = match why {
            Stop::Cancelled => history.was_ordered(&run, |order| matches!(order, Order::Cancel { .. })),
            Stop::TimedOut => {
                let has_timed_out = self.now >= run.opened() + micros(run.definition.timeout);
                has_timed_out && run.definition.on_timeout == OnTimeout::Abandon
            }
            Stop::Expired => self.could_another_start(history, &run) && !self.could_renew(&run),
            Stop::Closed => false,
        };
        if has_reason || history.was_forced(&run) {
            return Ok(());
        }
        self.judge(job, &run, breach(format!("was needlessly stopped at {}: {why:?}", self.now), [&run]))
    }

    /// With no retry left, nothing can start before the next scheduled time. A runner gives up a little for drift.
    fn could_another_start(&self, history: &History, run: &Run) -> bool {
        let is_requested = !history.is_scheduled(run.scheduled) || history.requests_for(run.scheduled) > 0;
        let next = true_time(run.definition.schedule.next(run.scheduled).expect("the schedule goes on"));
        let margin = (next - run.opened() as i64) * 3 / 100 + self.jobs.plan.clock_error.abs() + self.lead();
        run.attempt <= run.definition.retries || is_requested || self.now as i64 >= next - margin
    }

    /// Whether there was time in its last lease for a renewal to fall due, and be stored.
    fn could_renew(&self, run: &Run) -> bool {
        let lease = micros(run.definition.run_lease(span(self.setup.agents[run.agent].lease)));
        let last_lease: Time = self.now.saturating_sub(lease * 95 / 100).max(run.at);
        self.was_calm(last_lease..self.now, lease / 5 + LEASE / 5)
    }
}

fn check_overlap(history: &History, earlier: &Run, run: &Run) -> Verdict {
    // A start that was held up can come after one that it should have kept out, so either may be the lost one.
    if earlier.until > run.at + ROUNDING && !history.was_forced(earlier) {
        return breach(format!("overlaps {earlier}"), [earlier, run]);
    }
    Ok(())
}

/// Each attempt at a time starts once, and once more for each request to run that time. Their numbers rise.
fn check_repeats(history: &History, run: &Run) -> Verdict {
    let retries = history.all_definitions().map(|definition| definition.retries).max().unwrap_or(0);
    if !(1..=1 + retries).contains(&run.attempt) {
        return breach(format!("is beyond the {retries} retries that were asked for"), []);
    }
    let requests = history.requests_for(run.scheduled);
    let earlier: Vec<_> = history.delivered().filter(|earlier| earlier.scheduled == run.scheduled).collect();
    let attempts: Vec<_> = earlier.iter().map(|earlier| earlier.attempt).chain([run.attempt]).collect();
    let fresh_starts = attempts.windows(2).filter(|pair| pair[1] <= pair[0]).count();
    match earlier.last() {
        Some(last) if run.attempt <= last.attempt && fresh_starts > requests => {
            breach(format!("repeats {last}, after {requests} requests for that time"), earlier)
        }
        _ => Ok(()),
    }
}

/// A time that is on no schedule must come from an order to run now, and each of those gives one.
fn check_run_now(history: &History, run: &Run) -> Verdict {
    let is_other = |earlier: &&Run| earlier.scheduled != run.scheduled && !history.is_scheduled(earlier.scheduled);
    let earlier: Vec<_> = history.delivered().filter(|earlier| earlier.attempt == 1).filter(is_other).collect();
    let times: std::collections::BTreeSet<_> = earlier.iter().map(|earlier| earlier.scheduled).collect();
    if times.len() >= history.count_orders(|order| matches!(order, Order::Run { at: None, .. })) {
        return breach("is for a time that is on no schedule, and that nobody asked for".into(), earlier);
    }
    Ok(())
}
