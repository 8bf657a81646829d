//! Part 7 at the end of a run: each job goes on, and its record accounts for every scheduled time.

use jiff::Timestamp;
use tenure::jobs::rules::{JobStatus, Order, Outcome};
use tenure::jobs::{CatchUp, Definition};

use super::excuses::Stored;
use super::history::History;
use super::plan::LONGEST_PERIOD;
use super::pod::LEASES_BETWEEN_READS;
use super::{NAMES, micros, time_of_day};
use crate::setup::Weather;
use crate::world::{CALM, LEASE, STORM, Time, World, span};

impl World {
    /// From the last fault: a hold-back, a dead pod leaving the list, its run's reservation, and the next time.
    pub(super) fn time_to_recover(&self) -> Time {
        let definitions = self.jobs.histories.iter().flat_map(History::all_definitions);
        let run_lease = definitions.map(|definition| micros(definition.run_lease(span(LEASE)))).max().unwrap_or(0);
        (3 + LEASES_BETWEEN_READS) * LEASE + run_lease + 2 * LONGEST_PERIOD
    }

    /// Whether the definition that all pods end with has run since then, or has a reason not to.
    pub(super) fn has_run_since(&self, job: usize, since: Time) -> bool {
        let Some(last) = &self.jobs.pods[0].file[job] else { return true };
        // Only the leader may run it, and a wrong clock does not end a term.
        let leads_out_of_step = |agent: usize| self.agents[agent].app.leads() && self.jobs.pods[agent].clock_error != 0;
        if last.leader_only && (0..self.agents.len()).any(leads_out_of_step) {
            return true;
        }
        // A pod whose clock is fast may have run those times early.
        let times = time_of_day(since)..=time_of_day(self.now);
        let mut runs = self.jobs.histories[job].delivered();
        runs.any(|run| (run.at >= since && run.definition == *last) || times.contains(&run.scheduled))
    }

    /// Only a job that kept one schedule and its whole record has times that can be counted from outside.
    pub(super) fn check_accounts(&mut self, job: usize) -> Result<(), String> {
        let history = &self.jobs.histories[job];
        let Some(first) = &self.jobs.plan.file[job] else { return Ok(()) };
        let has_one_schedule = history.all_definitions().all(|definition| definition.schedule == first.schedule);
        let created = Stored { agent: 0, at: STORM };
        let mut changes = history.runs.iter().map(|run| run.stored()).chain([created]);
        let is_whole = !history.may_have_been_removed() && !changes.any(|stored| self.may_be_forgotten(stored));
        if !(has_one_schedule && is_whole && self.lead().max(self.lag()) < LEASE as i64 / 10) {
            return Ok(());
        }
        // The last runner has the latest record.
        let agent = history.runs.last().map_or(0, |run| run.agent);
        let status = self.status(agent, job).ok_or(format!("agent {agent} does not know {}", NAMES[job]))?;
        let times = times_reached(first, &status);
        check_counts(history, &status, times.len()).map_err(|why| format!("{}: {why}: {status:?}", NAMES[job]))?;

        let must_run_all = |definition: &Definition| {
            definition == first && first.catch_up == CatchUp::All && micros(first.starting_deadline) > CALM
        };
        let is_left_alone = history.orders.is_empty() && history.all_definitions().all(must_run_all);
        let is_complete = self.setup.weather == Weather::Gentle && is_left_alone;
        if is_complete {
            check_all_ran(history, &times).map_err(|why| format!("{}: {why}: {status:?}", NAMES[job]))?;
        }
        let history = &mut self.jobs.histories[job];
        (history.is_audited, history.is_complete) = (true, is_complete);
        Ok(())
    }
}

/// The scheduled times up to the last that the status shows.
fn times_reached(definition: &Definition, status: &JobStatus) -> Vec<Timestamp> {
    let lines = status.runs.iter().flatten().filter(|line| line.outcome != Outcome::Undelivered);
    let shown = lines.map(|line| line.scheduled).filter(|time| definition.schedule.latest(*time) == Some(*time));
    let last = shown.max();
    let times = std::iter::successors(definition.schedule.next(time_of_day(0)), |time| definition.schedule.next(*time));
    times.take_while(|time| Some(*time) <= last).collect()
}

fn check_counts(history: &History, status: &JobStatus, times: usize) -> Result<(), String> {
    let ended = |outcome| status.outcomes.get(&outcome).copied().unwrap_or(0) as usize;
    let is_open = status.last_run.as_ref().is_some_and(|run| run.token.is_some() && run.outcome == Outcome::Running);
    let counted = Outcome::ENDS.map(ended).iter().sum::<usize>() + status.skipped as usize + usize::from(is_open);
    let least = times + history.delivered().filter(|run| run.attempt > 1).count();
    // No app may have seen an interrupted or cancelled retry. A run that is given up for lost and then reports is
    // counted both ways. An open retry may be on its way to its app.
    let unseen = ended(Outcome::Interrupted) + ended(Outcome::Cancelled) + usize::from(is_open);
    let most = least + unseen + history.count_orders(|order| matches!(order, Order::Run { .. }));
    if !(least..=most).contains(&counted) {
        return Err(format!("{times} times should give a count of {least} to {most}, not {counted}"));
    }
    let successes = history.runs.iter().filter(|run| run.outcome == Some(Outcome::Succeeded)).count();
    if ended(Outcome::Succeeded) > successes {
        return Err(format!("only {successes} runs succeeded"));
    }
    Ok(())
}

/// The last may be on its way to its app.
fn check_all_ran(history: &History, times: &[Timestamp]) -> Result<(), String> {
    for time in times.iter().rev().skip(1) {
        let runs: Vec<_> = history.delivered().filter(|run| run.scheduled == *time).collect();
        let Some((_, earlier)) = runs.split_last() else { return Err(format!("{time} never ran")) };
        if earlier.iter().any(|run| run.outcome == Some(Outcome::Succeeded) && !run.is_cut_off) {
            return Err(format!("{time} ran again after it had succeeded"));
        }
    }
    Ok(())
}
