//! What a seed chooses beside the faults: the jobs, their rollouts, a wrong clock and the operators' orders.

use std::time::Duration;

use fastrand::Rng;
use tenure::jobs::rules::Order;
use tenure::jobs::{CatchUp, Definition, OnTimeout};
use tenure::protocol::wire::CAPACITY;
use tenure::schedule::{Cron, Schedule};

use super::app::Apps;
use super::{Input, SECOND, time_of_day};
use crate::faults::Fault;
use crate::setup::{Setup, Weather, pick};
use crate::world::{CALM, Event, Happening, LEASE, STORM, Time, World};

pub const LONGEST_PERIOD: Time = 20 * SECOND;
const DAY: i64 = 86_400 * SECOND as i64;
/// Too small to make Redis's clock a wrong one.
const HARMLESS_STEP: i64 = 400_000;

#[derive(Debug, Default)]
pub struct Plan {
    /// Each job's definition, as every pod has it at first.
    pub file: Vec<Option<Definition>>,
    pub apps: Apps,
    /// How far ahead one pod's time of day is, for some of the run.
    pub clock_error: i64,
}

/// What is done to a pod from outside.
#[derive(Debug)]
pub enum Change {
    /// A running agent reads the file again only if the edit `is_live`.
    Edit {
        agent: usize,
        job: usize,
        definition: Option<Box<Definition>>,
        is_live: bool,
    },
    Readiness {
        agent: usize,
        is_ready: bool,
    },
    Standby {
        agent: usize,
        is_on: bool,
    },
    Priority {
        agent: usize,
        priority: i64,
    },
    Clock {
        agent: usize,
        error: i64,
    },
    /// Its caller hangs up after `patience`.
    Order {
        agent: usize,
        job: usize,
        order: Order,
        patience: Time,
    },
}

fn random_schedule(rng: &mut Rng) -> Schedule {
    if rng.u8(..4) == 0 {
        let expression = pick(rng, &["1/4 * * * * *", "3,4,19,31,47 * * * * *"]);
        return Schedule::Cron(Box::new(Cron::parse(expression, None).unwrap()));
    }
    Schedule::Every(Duration::from_secs(pick(rng, &[2, 3, 5, 7, LONGEST_PERIOD / SECOND])))
}

fn random_definition(rng: &mut Rng) -> Definition {
    let seconds = |rng: &mut Rng, choices: &[u64]| Duration::from_secs(pick(rng, choices));
    Definition {
        schedule: random_schedule(rng),
        suspend: false,
        catch_up: pick(rng, &[CatchUp::Latest, CatchUp::All]),
        jitter: seconds(rng, &[0, 0, 0, 1, 60]),
        starting_deadline: seconds(rng, &[4, 3600, 3600]),
        lease: (rng.u8(..5) > 0).then(|| seconds(rng, &[2, 7, 7, 12])),
        timeout: seconds(rng, &[3, 3600, 3600]),
        on_timeout: pick(rng, &[OnTimeout::Wait, OnTimeout::Abandon]),
        retries: pick(rng, &[0, 0, 1, 2]),
        leader_only: rng.u8(..6) == 0,
    }
}

fn random_edit(rng: &mut Rng, old: &Definition) -> Option<Definition> {
    match rng.u8(..6) {
        0 => None,
        1 => Some(Definition { suspend: true, ..old.clone() }),
        2 => Some(Definition { schedule: old.schedule.clone(), ..random_definition(rng) }),
        _ => Some(Definition { schedule: random_schedule(rng), ..old.clone() }),
    }
}

impl World {
    pub(super) fn random_with_jobs(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup { capacity: CAPACITY, ..Setup::random(&mut rng) };
        let file: Vec<_> = (0..pick(&mut rng, &[1, 1, 2])).map(|_| Some(random_definition(&mut rng))).collect();
        let mut plan = Plan { file, apps: Apps::random(&mut rng), clock_error: 0 };
        // The promise allows for one wrong clock, so it is a pod's or Redis's.
        if setup.weather != Weather::Gentle && rng.u8(..3) == 0 {
            let size = pick(&mut rng, &[3 * SECOND as i64, 20 * SECOND as i64, 300 * SECOND as i64, DAY]);
            (plan.clock_error, setup.largest_step) = (size * pick(&mut rng, &[1, 1, -1]), HARMLESS_STEP);
        }
        let mut world = Self::with_jobs(setup, plan, rng.fork());
        world.plan_faults();
        world.plan_wrong_clock(&mut rng);
        for job in 0..world.jobs.plan.file.len() {
            if rng.u8(..5) < 2 {
                world.plan_edits(job, &mut rng);
            }
            if rng.bool() {
                world.plan_orders(job, &mut rng);
            }
        }
        if rng.u8(..3) == 0 {
            let (agent, from) = (rng.usize(..world.agents.len()), rng.u64(..CALM));
            world.change(from, Change::Readiness { agent, is_ready: false });
            world.change(rng.u64(from..=CALM), Change::Readiness { agent, is_ready: true });
        }
        world
    }

    pub(super) fn change(&mut self, time: Time, change: Change) {
        self.schedule(time, Event::Change(change));
    }

    fn plan_wrong_clock(&mut self, rng: &mut Rng) {
        let error = self.jobs.plan.clock_error;
        if error == 0 {
            if rng.u8(..8) == 0 {
                let by = pick(rng, &[DAY, -DAY, 60 * SECOND as i64]);
                (0..self.setup.servers()).for_each(|server| self.set_server_clock_wrong(server, by));
            }
            return;
        }
        let (agent, from) = (self.victim(rng), if rng.u8(..3) == 0 { 0 } else { rng.u64(..CALM) });
        self.jobs.pods[agent].clock_error = if from == 0 { error } else { 0 };
        self.change(from, Change::Clock { agent, error });
        if rng.bool() {
            self.change(rng.u64(from..=CALM), Change::Clock { agent, error: 0 });
        }
    }

    fn set_server_clock_wrong(&mut self, server: usize, by: i64) {
        let clock = &mut self.machines[server].clock;
        clock.offset = clock.offset.saturating_add_signed(by);
    }

    /// A rollout, and often a second that undoes it. The last leaves a job that runs.
    fn plan_edits(&mut self, job: usize, rng: &mut Rng) {
        let first = self.jobs.plan.file[job].clone().expect("each job is defined at first");
        let edit = random_edit(rng, &first);
        let must_undo = edit.as_ref().is_none_or(|edit| edit.suspend);
        let begins = rng.u64(STORM..CALM / 2);
        let ends = self.plan_edit(job, edit, begins, rng);
        if must_undo || rng.bool() {
            self.plan_edit(job, Some(first), rng.u64(ends..CALM - LEASE), rng);
        }
    }

    /// Pods read an edited file one by one, or are replaced. Returns when the last has it.
    fn plan_edit(&mut self, job: usize, definition: Option<Definition>, mut time: Time, rng: &mut Rng) -> Time {
        let replaces_pods = self.setup.weather == Weather::Storm && rng.bool();
        let longest_pause = pick(rng, &[LEASE / 50, LEASE / 2]).min((CALM - time) / 5);
        let mut agents: Vec<_> = (0..self.agents.len()).collect();
        rng.shuffle(&mut agents);
        for agent in agents {
            time += rng.u64(1..longest_pause);
            let is_live = !replaces_pods || (agent == 0 && self.setup.has_witness);
            self.change(time, Change::Edit { agent, job, definition: definition.clone().map(Box::new), is_live });
            if !is_live {
                self.plan(time, Fault::Exit { agent, until: time + rng.u64(..longest_pause) });
            }
        }
        time
    }

    fn plan_orders(&mut self, job: usize, rng: &mut Rng) {
        let schedule = self.jobs.plan.file[job].clone().expect("each job is defined at first").schedule;
        let mut time = STORM;
        while time < CALM {
            let force = rng.u8(..6) == 0;
            let order = match rng.u8(..8) {
                0 => Order::Run { at: None, force },
                1 | 2 => Order::Run { at: schedule.latest(time_of_day(rng.u64(time / 2..time))), force },
                3 | 4 => Order::Pause,
                5 | 6 => Order::Resume,
                _ => Order::Cancel { force },
            };
            let patience = pick(rng, &[3 * self.setup.delay, 2 * LEASE, 2 * LEASE, 4 * LEASE]).min(CALM - time);
            self.change(time, Change::Order { agent: rng.usize(..self.agents.len()), job, order, patience });
            let longest_pause = pick(rng, &[LEASE / 10, 2 * LEASE]);
            time += rng.u64(..longest_pause);
        }
        // Any one pod may be leaving just then.
        for agent in 0..self.agents.len() {
            self.change(CALM + 2 * LEASE, Change::Order { agent, job, order: Order::Resume, patience: 4 * LEASE });
        }
    }

    pub fn apply(&mut self, change: Change) {
        self.log(|| format!("CHANGE {change:?}"));
        let (agent, input) = match change {
            Change::Edit { agent, job, definition, is_live } => {
                self.jobs.pods[agent].file[job] = definition.map(|definition| *definition);
                (agent, is_live.then_some(Input::Reload { job }))
            }
            Change::Readiness { agent, is_ready } => {
                self.jobs.pods[agent].is_ready = is_ready;
                (agent, Some(Input::Readiness))
            }
            Change::Standby { agent, is_on } => {
                self.jobs.pods[agent].is_on_standby = is_on;
                (agent, Some(Input::Readiness))
            }
            Change::Priority { agent, priority } => {
                self.jobs.pods[agent].priority = priority;
                (agent, Some(Input::Readiness))
            }
            // Nothing tells a process that the time of day was stepped.
            Change::Clock { agent, error } => {
                self.jobs.pods[agent].clock_error = error;
                (agent, None)
            }
            Change::Order { agent, job, order, patience } => {
                (agent, Some(Input::Order { job, order, hangs_up: self.now + patience }))
            }
        };
        if let Some(input) = input {
            self.tell(agent, self.now, Happening::Job(input));
        }
    }
}
