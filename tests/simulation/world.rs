//! Agents and servers on virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tenure::memory::Store;
use tenure::protocol::{LeaseClient, Moment, Timing};

use crate::faults::Fault;
use crate::jobs::{Change, Input, Jobs};
use crate::network::{Calls, Connection, Message, Mishap};
use crate::referee::{Referee, Tally};
use crate::setup::{Setup, Weather};
use crate::shards::{self, Shards};
use crate::workload::{Action, App};

/// True time, in microseconds.
pub type Time = u64;
pub const LEASE: Time = 5_000_000;
/// Faults begin once the group has formed, and are all over by `CALM`.
pub const STORM: Time = 2 * LEASE;
pub const CALM: Time = 8 * LEASE;
pub const END: Time = CALM + 2 * LEASE;

pub const LEADER: &str = "leader";
/// Each agent's `--id`.
pub const NAMES: [&str; 4] = ["a", "b", "c", "d"];

pub fn span(time: Time) -> Duration {
    Duration::from_micros(time)
}

fn new_client(timing: Timing, servers: usize, seed: u64) -> LeaseClient {
    let mut client = LeaseClient::new(timing, servers, LEADER.into(), seed);
    client.describe("{}".into());
    client
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub offset: u64,
    rate: f64,
}

impl Clock {
    pub fn read(self, time: Time) -> u64 {
        self.offset + (time as f64 * self.rate) as u64
    }

    pub fn time_of(self, moment: Moment) -> Time {
        ((moment.0.saturating_sub(self.offset) as f64 / self.rate) as Time).saturating_add(2)
    }
}

#[derive(Clone)]
pub struct Machine {
    pub store: Store,
    pub snapshot: Store,
    pub run_id: u64,
    pub clock: Clock,
    pub down_until: Time,
}

pub struct Agent {
    pub client: LeaseClient,
    pub timing: Timing,
    pub clock: Clock,
    /// Rises at each restart, so that what was meant for the last process is dropped.
    pub life: u32,
    pub frozen_until: Time,
    /// It is exiting, and its successor starts then.
    pub replaced_at: Option<Time>,
    pub connections: Vec<Option<Connection>>,
    pub calls: Vec<Calls>,
    /// Per server: until when requests, and replies, do not get through.
    pub cut_until: Vec<[Time; 2]>,
    /// What befalls its next call.
    pub mishap: Option<Mishap>,
    pub app: App,
    wake_at: Time,
}

impl Agent {
    pub fn timeout(&self) -> Time {
        self.timing.timeout().as_micros() as Time
    }
}

pub enum Happening {
    Wake,
    /// The app does something at random, and again later.
    Impulse,
    Act(Action),
    Job(Input),
    Shard(shards::Input),
    Message(usize, Message),
    /// An exit waits no longer for Redis.
    Exit,
}

pub enum Event {
    Fault(Fault),
    Change(Change),
    /// What that pod asks for, or whether it may work, changes.
    Pod(usize, shards::Pod),
    Agent {
        agent: usize,
        life: u32,
        happening: Happening,
    },
}

pub struct World {
    pub setup: Setup,
    pub now: Time,
    pub rng: Rng,
    pub agents: Vec<Agent>,
    pub machines: Vec<Machine>,
    /// The machine that each `--redis` address leads to.
    pub addresses: Vec<usize>,
    pub referee: Referee,
    /// Empty unless the setup has jobs.
    pub jobs: Jobs,
    pub shards: Shards,
    verbose: bool,
    queue: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

impl World {
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self::new(Setup::random(&mut rng), rng);
        world.plan_faults();
        world
    }

    pub fn new(setup: Setup, mut rng: Rng) -> Self {
        let machines = setup.server_clock_rates.iter().map(|&rate| Machine {
            store: Store::default(),
            snapshot: Store::default(),
            run_id: rng.u64(..),
            clock: Clock { offset: 1_800_000_000_000_000 + rng.u64(..10_000_000), rate },
            down_until: 0,
        });
        let machines = machines.collect();
        let agents = setup.agents.iter().map(|agent| {
            let timing = Timing::new(span(agent.lease));
            Agent {
                client: new_client(timing, setup.servers(), rng.u64(..)),
                timing,
                clock: Clock { offset: rng.u64(..1 << 40), rate: agent.clock_rate },
                life: 0,
                frozen_until: 0,
                replaced_at: None,
                connections: vec![None; setup.servers()],
                calls: (0..setup.servers()).map(|_| Calls::default()).collect(),
                cut_until: vec![[0; 2]; setup.servers()],
                mishap: None,
                app: App::default(),
                wake_at: Time::MAX,
            }
        });
        let agents = agents.collect();
        let mut world = Self {
            now: 0,
            agents,
            machines,
            addresses: (0..setup.servers()).collect(),
            referee: Referee::new(setup.clone()),
            jobs: Jobs::default(),
            shards: Shards::default(),
            verbose: std::env::var_os("SEED").is_some(),
            queue: BTreeMap::new(),
            scheduled: 0,
            setup,
            rng,
        };
        (0..world.agents.len()).for_each(|agent| world.start_app(agent, 0));
        world
    }

    /// Returns what was granted, or how the promise was broken.
    pub fn run(mut self) -> Result<Tally, String> {
        self.log(|| format!("{:?}", self.setup));
        self.play_until(END)?;
        self.referee.conclude()
    }

    pub fn play_until(&mut self, end: Time) -> Result<(), String> {
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            match next.remove() {
                Event::Fault(fault) => self.inflict(fault),
                Event::Change(change) => self.apply(change),
                Event::Pod(agent, pod) => self.change_pod(agent, pod),
                Event::Agent { agent, life, happening } => self.happen(agent, life, happening)?,
            }
        }
        self.now = end;
        Ok(())
    }

    pub fn log(&self, what: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:>10.6} {}", self.now as f64 / 1e6, what());
        }
    }

    pub fn schedule(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.queue.insert((time, self.scheduled), event);
    }

    pub fn tell(&mut self, agent: usize, time: Time, happening: Happening) {
        self.schedule(time, Event::Agent { agent, life: self.agents[agent].life, happening });
    }

    pub fn moment(&self, agent: usize) -> Moment {
        Moment(self.agents[agent].clock.read(self.now))
    }

    fn start_app(&mut self, agent: usize, at: Time) {
        let has_impulses = self.setup.weather != Weather::Scripted && !self.setup.has_jobs && !self.setup.has_shards;
        // A script's first agent is its first leader.
        let stands_at = if has_impulses || agent == 0 { at } else { at.max(LEASE + LEASE / 2) };
        self.tell(agent, at, Happening::Wake);
        self.agents[agent].wake_at = at;
        self.tell(agent, stands_at, Happening::Act(Action::Stand));
        if has_impulses {
            let first = at + self.rng.u64(..LEASE);
            self.tell(agent, first, Happening::Impulse);
        }
    }

    /// Its process ends now, and a new one starts `at`.
    pub fn restart_agent(&mut self, index: usize, at: Time) {
        self.referee.on_process_end(index, self.now, at);
        self.jobs.on_process_end(index, self.now);
        self.shards.on_process_end(index);
        let agent = &mut self.agents[index];
        agent.client = new_client(agent.timing, self.addresses.len(), self.rng.u64(..));
        (agent.life, agent.frozen_until, agent.replaced_at, agent.app) = (agent.life + 1, at, None, App::default());
        agent.connections.fill(None);
        agent.calls.fill_with(Calls::default);
        self.start_app(index, at);
    }

    fn happen(&mut self, agent: usize, life: u32, happening: Happening) -> Result<(), String> {
        // A request in flight arrives whatever has become of its sender.
        if let Happening::Message(server, Message::Request(call)) = happening {
            self.execute(agent, life, server, *call);
            return Ok(());
        }
        if life != self.agents[agent].life {
            return Ok(());
        }
        if self.agents[agent].frozen_until > self.now {
            self.tell(agent, self.agents[agent].frozen_until, happening);
            return Ok(());
        }
        self.start_scheduler(agent);
        self.start_shards(agent);
        let must_exit = matches!(happening, Happening::Exit);
        match happening {
            Happening::Wake if self.now < self.agents[agent].wake_at => return Ok(()),
            Happening::Wake => self.agents[agent].wake_at = Time::MAX,
            Happening::Impulse => self.act_on_impulse(agent),
            Happening::Act(action) => self.act(agent, action),
            Happening::Job(input) => self.on_input(agent, input)?,
            Happening::Shard(input) => self.on_shard_input(agent, input)?,
            Happening::Message(server, message) => self.receive(agent, server, message),
            Happening::Exit => {}
        }
        let now = self.moment(agent);
        self.agents[agent].client.advance(now);
        self.follow_events(agent)?;
        let rules_wake = self.drive_scheduler(agent)?.min(self.drive_shards(agent)?);
        if let Some(at) = self.agents[agent].replaced_at
            && (must_exit || self.agents[agent].client.is_flushed())
        {
            self.restart_agent(agent, at.max(self.now));
            return Ok(());
        }
        (0..self.addresses.len()).for_each(|server| self.send(agent, server));
        self.agents[agent].client.assert_invariants(now);
        let wake = self.agents[agent].clock.time_of(self.agents[agent].client.next_wake(now).min(rules_wake));
        if wake <= self.now {
            return Err(format!("agent {agent} would spin"));
        }
        if wake < self.agents[agent].wake_at {
            self.agents[agent].wake_at = wake;
            self.tell(agent, wake, Happening::Wake);
        }
        Ok(())
    }
}
