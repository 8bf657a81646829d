//! Jobs on the same world: the real scheduler on each agent, with apps, operators and a referee for parts 6 and 7.

mod accounts;
mod ambush;
mod app;
mod cases;
mod excuses;
mod history;
mod plan;
mod pod;
mod referee;

use jiff::Timestamp;

use crate::setup::Setup;
use crate::world::{CALM, LEASE, Time, World};
use history::{History, Tally};
pub use plan::Change;
use plan::Plan;
pub use pod::Input;
use pod::Pod;

const SEEDS: u64 = 2_000;
const SECOND: Time = 1_000_000;
const NAMES: [&str; 2] = ["sync", "report"];
/// The true time of day when a run begins, in microseconds. It is well clear of any scheduled time.
const DAWN: u64 = 1_800_000_000_250_000;
/// How far apart clocks are that are not wrong.
const SKEW: Time = 5_000;

#[derive(Default)]
pub struct Jobs {
    plan: Plan,
    pods: Vec<Pod>,
    /// One for each job.
    histories: Vec<History>,
    trap: Option<ambush::Trap>,
}

fn time_of_day(time: Time) -> Timestamp {
    Timestamp::from_microsecond((DAWN + time) as i64).unwrap()
}

/// Negative for a time of day before the run began.
fn true_time(time: Timestamp) -> i64 {
    time.as_microsecond() - DAWN as i64
}

fn micros(span: std::time::Duration) -> Time {
    span.as_micros() as Time
}

fn job_named(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).expect("no other job is defined")
}

impl World {
    fn with_jobs(setup: Setup, plan: Plan, rng: fastrand::Rng) -> Self {
        let mut world = Self::new(Setup { has_jobs: true, ..setup }, rng);
        for machine in &mut world.machines {
            machine.clock.offset = DAWN + world.rng.u64(..SKEW);
        }
        let pods = (0..world.agents.len()).map(|_| Pod::new(plan.file.clone(), world.rng.u64(..SKEW))).collect();
        world.jobs = Jobs { pods, histories: plan.file.iter().map(|_| History::default()).collect(), plan, trap: None };
        world.log(|| format!("{:?}\n{:?}", world.setup, world.jobs.plan));
        world
    }

    /// Plays through the faults, and on until every job runs again.
    fn run_jobs(&mut self) -> Result<Tally, String> {
        let (recovered, limit) = (CALM + 3 * LEASE, CALM + self.time_to_recover());
        self.play_until(recovered)?;
        while let Some(job) = (0..self.jobs.histories.len()).find(|job| !self.has_run_since(*job, recovered)) {
            if self.now > limit {
                return Err(format!("{} does not run again once all is calm", NAMES[job]));
            }
            self.play_until(self.now + SECOND)?;
        }
        self.referee.conclude()?;
        (0..self.jobs.histories.len()).try_for_each(|job| self.check_accounts(job))?;
        Ok(self.jobs.histories.iter().map(History::tally).sum())
    }
}

#[test]
fn jobs_keep_their_promise_for_every_seed() {
    let tallies = crate::play_seeds(SEEDS, |seed| World::random_with_jobs(seed).run_jobs());
    let (seeds, total) = (tallies.len(), tallies.into_iter().sum::<Tally>());
    println!("{seeds} seeds with jobs: {total:?}");
    if seeds >= 500 {
        assert!(total.runs > 10 * seeds && total.retries > seeds / 2, "too little ran to prove anything");
        assert!(total.orders > seeds && total.cut_off > seeds / 20 && total.redefined > seeds / 10);
        assert!(total.audited > seeds / 5 && total.complete > seeds / 200, "too few records could be checked");
        assert!(total.excused < total.runs / 100);
    }
}
