//! One pod's scheduler, driven as `src/jobs/driver.rs` drives it: only when something has woken it.

use std::collections::BTreeMap;

use tenure::jobs::Definition;
use tenure::jobs::rules::{self, Effect, JobStatus, Now, Order, OrderId, Scheduler, Source};
use tenure::members::Member;
use tenure::protocol::wire::Roster;
use tenure::protocol::{Command, Event, GroupView, LeaseClient, Moment, Token};

use super::app::AppRun;
use super::{Jobs, NAMES, SECOND, job_named, time_of_day};
use crate::workload::Action;
use crate::world::{self, Happening, LEASE, Time, World};

/// As in `Jobs::drain`.
const LEASES_TO_REPORT: Time = 3;
/// As in `Members::name_successors`.
pub const LEASES_BETWEEN_READS: Time = 4;
/// Far more than any second's runs and orders need.
const MOST_ADVANCES_PER_SECOND: u32 = 1_500;

/// What reaches a pod's agent.
#[derive(Debug)]
pub enum Input {
    Reload {
        job: usize,
    },
    Readiness,
    Order {
        job: usize,
        order: Order,
        hangs_up: Time,
    },
    HangUp {
        job: usize,
        id: OrderId,
    },
    /// The app renews its run, or has let go of it.
    Attend {
        job: usize,
        token: Token,
    },
    /// A leader reads the members now and then, which drops the dead ones.
    ReadMembers,
    /// It is told to shut down. Its successor starts at `until`, or once it has gone.
    Drain {
        until: Time,
    },
}

pub struct Pod {
    pub file: Vec<Option<Definition>>,
    pub is_ready: bool,
    pub is_on_standby: bool,
    pub priority: i64,
    pub clock_error: i64,
    skew: Time,
    process: Option<Process>,
}

impl Pod {
    pub fn new(file: Vec<Option<Definition>>, skew: Time) -> Self {
        Self { file, is_ready: true, is_on_standby: false, priority: 0, clock_error: 0, skew, process: None }
    }
}

pub struct Process {
    pub scheduler: Scheduler,
    /// The file, as it was last read.
    pub definitions: BTreeMap<usize, Definition>,
    pub runs: BTreeMap<usize, AppRun>,
    /// When the scheduler must next advance.
    wake: Moment,
    /// What it was last advanced with. A change to any of these wakes it.
    seen: (rules::Pod, GroupView, Option<Roster>),
    drain: Option<Drain>,
    /// A second, and how often it has advanced in that.
    advances: (Time, u32),
}

impl Process {
    pub fn wake(&mut self) -> &mut Scheduler {
        self.wake = Moment::default();
        &mut self.scheduler
    }
}

#[derive(Clone, Copy)]
struct Drain {
    until: Time,
    /// When it stops trying to store how its last run ended.
    gives_up: Option<Time>,
}

impl Jobs {
    pub fn on_process_end(&mut self, agent: usize, now: Time) {
        if let Some(pod) = self.pods.get_mut(agent) {
            pod.process = None;
        }
        self.histories.iter_mut().for_each(|history| history.on_process_end(agent, now));
    }

    /// Returns whether it was the scheduler's.
    pub fn on_event(&mut self, agent: usize, event: &Event) -> bool {
        let Some(process) = self.pods.get_mut(agent).and_then(|pod| pod.process.as_mut()) else { return false };
        let is_its_own = process.scheduler.on_event(event);
        if is_its_own {
            process.wake();
        }
        is_its_own
    }

    pub(super) fn process(&mut self, agent: usize) -> &mut Process {
        self.pods[agent].process.as_mut().expect("its agent is running")
    }
}

/// Of the agent's copy of each job's record.
fn record_versions(client: &LeaseClient) -> [u64; 2] {
    ["r:sync", "r:report"].map(|name| client.register(name).map_or(0, |record| record.version))
}

impl World {
    fn clocks(&self, agent: usize) -> Now {
        let pod = &self.jobs.pods[agent];
        let wall = time_of_day(self.now + pod.skew) + jiff::SignedDuration::from_micros(pod.clock_error);
        Now { moment: self.moment(agent), wall }
    }

    fn condition(&self, agent: usize) -> rules::Pod {
        let pod = &self.jobs.pods[agent];
        let may_work = pod.process.as_ref().is_none_or(|process| process.drain.is_none());
        let member = Member {
            standby: pod.is_on_standby,
            priority: pod.priority,
            ..Member::new(world::NAMES[agent], pod.is_ready && may_work)
        };
        rules::Pod { member, may_work, leads: self.agents[agent].app.leads() }
    }

    /// What an operator who asks that pod is told.
    pub(super) fn status(&self, agent: usize, job: usize) -> Option<JobStatus> {
        self.jobs.pods[agent].process.as_ref()?.scheduler.status(self.clocks(agent), NAMES[job])
    }

    /// Does nothing if it is running, or the world has no jobs.
    pub fn start_scheduler(&mut self, agent: usize) {
        if self.jobs.pods.get(agent).is_none_or(|pod| pod.process.is_some()) {
            return;
        }
        let condition = self.condition(agent);
        let scheduler = Scheduler::new(&mut self.agents[agent].client, condition);
        let (definitions, runs, wake, seen, drain, advances) = Default::default();
        self.jobs.pods[agent].process = Some(Process { scheduler, definitions, runs, wake, seen, drain, advances });
        (0..self.jobs.histories.len()).for_each(|job| self.reload(agent, job));
        self.tell(agent, self.now + LEASE, Happening::Job(Input::ReadMembers));
    }

    fn reload(&mut self, agent: usize, job: usize) {
        let (now, name, definition) = (self.clocks(agent), NAMES[job].into(), self.jobs.pods[agent].file[job].clone());
        self.jobs.histories[job].on_defined(agent, definition.as_ref(), self.now);
        let process = self.jobs.process(agent);
        if let Some(definition) = definition {
            process.definitions.insert(job, definition.clone());
            process.wake().define(&mut self.agents[agent].client, now, &name, definition, Source::File);
            process.wake().set_takes_runs(&name, true);
        } else if process.definitions.remove(&job).is_some() {
            process.wake().withdraw(&name);
        }
    }

    pub fn on_input(&mut self, agent: usize, input: Input) -> Result<(), String> {
        match input {
            Input::Reload { job } => self.reload(agent, job),
            Input::Readiness => {}
            Input::Order { job, order, hangs_up } => self.place_order(agent, job, order, hangs_up),
            Input::HangUp { job, id } => {
                self.jobs.process(agent).wake().withdraw_order(&NAMES[job].into(), id);
                self.jobs.histories[job].on_order_ended(id, None, self.now);
            }
            Input::Attend { job, token } => return self.attend(agent, job, token),
            Input::ReadMembers => {
                if self.agents[agent].app.leads() {
                    self.agents[agent].client.submit(Command::Members);
                }
                self.tell(agent, self.now + LEASES_BETWEEN_READS * LEASE, Happening::Job(Input::ReadMembers));
            }
            Input::Drain { until } => {
                self.jobs.process(agent).drain.get_or_insert(Drain { until, gives_up: None });
                self.stand_down(agent);
            }
        }
        Ok(())
    }

    fn place_order(&mut self, agent: usize, job: usize, order: Order, hangs_up: Time) {
        if self.now >= hangs_up {
            return;
        }
        if !self.jobs.process(agent).scheduler.knows_all_jobs() {
            return self.tell(agent, self.now + LEASE / 20, Happening::Job(Input::Order { job, order, hangs_up }));
        }
        let id = OrderId(self.rng.u64(..));
        self.jobs.histories[job].on_order(id, agent, order.clone(), self.now);
        self.jobs.process(agent).wake().order(&NAMES[job].into(), id, order);
        self.tell(agent, hangs_up, Happening::Job(Input::HangUp { job, id }));
    }

    /// Advances it for as long as something wakes it. Returns when it must next be.
    pub fn drive_scheduler(&mut self, agent: usize) -> Result<Moment, String> {
        if !self.setup.has_jobs {
            return Ok(Moment::NEVER);
        }
        loop {
            self.follow_drain(agent);
            let (now, condition, client) = (self.clocks(agent), self.condition(agent), &mut self.agents[agent].client);
            let seen = (condition.clone(), client.view(now.moment), client.roster(now.moment).cloned());
            let process = self.jobs.process(agent);
            if now.moment < process.wake && seen == process.seen {
                return Ok(process.wake);
            }
            let (second, count) = process.advances;
            process.advances = (self.now / SECOND, if second == self.now / SECOND { count + 1 } else { 0 });
            process.scheduler.set_pod(client, now, condition);
            let versions = record_versions(client);
            (process.wake, process.seen) = (process.scheduler.advance(client, now), seen);
            let has_written = record_versions(client) != versions;
            if process.wake <= now.moment || count > MOST_ADVANCES_PER_SECOND {
                return Err(format!("the scheduler of agent {agent} spins at {}", self.now));
            }
            if has_written {
                self.ambush(agent);
            }
            while let Some(effect) = self.jobs.process(agent).scheduler.poll_effect() {
                self.carry_out(agent, effect)?;
            }
            self.follow_events(agent)?;
        }
    }

    fn carry_out(&mut self, agent: usize, effect: Effect) -> Result<(), String> {
        self.log(|| format!("EFFECT agent {agent}: {effect:?}"));
        match effect {
            Effect::Start(start) => self.deliver_run(agent, start)?,
            Effect::Stop { job, token, why } => self.stop_run(agent, job_named(&job), token, why)?,
            Effect::Replied(id, reply) => {
                for history in &mut self.jobs.histories {
                    history.on_order_ended(id, Some(reply.clone()), self.now);
                }
            }
            Effect::Log { .. } | Effect::Redefined { .. } => {}
        }
        Ok(())
    }

    /// It waits for its runs to end, and then for a while for that to be stored.
    fn follow_drain(&mut self, agent: usize) {
        let (now, patience) = (self.now, LEASES_TO_REPORT * self.setup.agents[agent].lease);
        let process = self.jobs.process(agent);
        let Some(drain) = &mut process.drain else { return };
        if !process.runs.is_empty() {
            drain.gives_up = None;
        } else if now >= *drain.gives_up.get_or_insert(now + patience) || !process.scheduler.has_runs() {
            let until = drain.until;
            self.act(agent, Action::Exit { until });
        }
    }
}
