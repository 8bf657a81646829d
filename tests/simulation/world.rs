//! Agents and servers on virtual time.

use std::collections::BTreeMap;

use fastrand::Rng;
use tenure::lease::{Keeper, Moment, Timing};

use crate::faults::Fault;
use crate::network::{Connection, Message};
use crate::referee::Referee;
use crate::store::Store;
use crate::workload::Workload;

/// True time, in microseconds.
pub type Time = u64;
pub const LEASE: Time = 5_000_000;
/// Faults begin once the group has formed, and are all over by `CALM`.
pub const STORM: Time = 3 * LEASE;
pub const CALM: Time = 11 * LEASE;

/// Runs up to half a percent fast or slow, so that any two agree within 1%.
#[derive(Clone, Copy)]
pub struct Clock {
    pub offset: u64,
    rate: f64,
}

impl Clock {
    fn new(offset: u64, rng: &mut Rng) -> Self {
        Self { offset, rate: [0.995, 1.0, 1.005][rng.usize(..3)] }
    }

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
    pub keeper: Keeper,
    pub timing: Timing,
    pub clock: Clock,
    /// Rises at each crash, so that what was meant for the last process is dropped.
    pub life: u32,
    pub frozen_until: Time,
    pub connections: Vec<Option<Connection>>,
    /// Per server: until when requests, and replies, do not get through.
    pub cut_until: Vec<[Time; 2]>,
    pub loses_reply: bool,
    pub workload: Workload,
    wake_at: Time,
}

pub enum Happening {
    Wake,
    Act,
    Message(usize, Message),
}

pub enum Event {
    Fault(Fault),
    Agent { agent: usize, life: u32, happening: Happening },
}

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub agents: Vec<Agent>,
    pub machines: Vec<Machine>,
    /// The machine that each `--redis` address leads to.
    pub addresses: Vec<usize>,
    /// Only faults that must change nothing.
    pub gentle: bool,
    /// The first agent is never disturbed.
    pub witness: bool,
    pub has_info: bool,
    pub has_notices: bool,
    /// Followers that are counted, but not simulated.
    pub bystanders: u64,
    /// The longest one-way delay.
    pub delay: Time,
    pub referee: Referee,
    verbose: bool,
    queue: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (servers, gentle, mixed) = ([1, 1, 1, 3][rng.usize(..4)], rng.u8(..4) == 0, rng.u8(..4) == 0);
        let machines = (0..servers).map(|_| Machine {
            store: Store::default(),
            snapshot: Store::default(),
            run_id: rng.u64(..),
            clock: Clock::new(1_800_000_000_000_000 + rng.u64(..10_000_000), &mut rng),
            down_until: 0,
        });
        let machines = machines.collect();
        let agents = (0..rng.usize(2..5)).map(|_| {
            let timing = Timing { lease: if mixed && rng.bool() { LEASE / 2 } else { LEASE } };
            Agent {
                keeper: Keeper::new(timing, servers, rng.u64(..)),
                timing,
                clock: Clock::new(rng.u64(..1 << 40), &mut rng),
                life: 0,
                frozen_until: 0,
                connections: vec![None; servers],
                cut_until: vec![[0; 2]; servers],
                loses_reply: false,
                workload: Workload::default(),
                wake_at: Time::MAX,
            }
        });
        let agents = agents.collect();
        Self {
            now: 0,
            agents,
            machines,
            addresses: (0..servers).collect(),
            gentle,
            witness: gentle || mixed || rng.bool(),
            has_info: rng.u8(..8) > 0,
            has_notices: rng.u8(..8) > 0,
            bystanders: [0, 0, 0, 300][rng.usize(..4)],
            delay: [200, 2_000, 20_000][rng.usize(..3)],
            referee: Referee::default(),
            verbose,
            queue: BTreeMap::new(),
            scheduled: 0,
            rng,
        }
    }

    /// Returns how many grants there were, or how the promise was broken.
    pub fn run(mut self) -> Result<usize, String> {
        self.plan_faults();
        (0..self.agents.len()).for_each(|agent| self.tell(agent, 0, Happening::Act));
        while let Some(((time, _), event)) = self.queue.pop_first().filter(|((time, _), _)| *time <= CALM + 2 * LEASE) {
            self.now = time;
            match event {
                Event::Fault(fault) => self.inflict(fault),
                Event::Agent { agent, life, happening } => self.happen(agent, life, happening)?,
            }
        }
        self.referee.conclude(self.gentle)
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

    pub fn restart_agent(&mut self, index: usize, at: Time) {
        let agent = &mut self.agents[index];
        agent.keeper = Keeper::new(agent.timing, self.addresses.len(), self.rng.u64(..));
        (agent.life, agent.frozen_until, agent.wake_at, agent.workload) =
            (agent.life + 1, at, Time::MAX, Workload::default());
        agent.connections.fill(None);
        self.tell(index, at, Happening::Act);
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
        match happening {
            Happening::Wake if self.now < self.agents[agent].wake_at => return Ok(()),
            Happening::Wake => self.agents[agent].wake_at = Time::MAX,
            Happening::Act => self.act(agent),
            Happening::Message(server, message) => self.receive(agent, server, message),
        }
        let now = self.moment(agent);
        self.agents[agent].keeper.advance(now);
        self.digest_events(agent)?;
        (0..self.addresses.len()).for_each(|server| self.send(agent, server));
        let wake = self.agents[agent].clock.time_of(self.agents[agent].keeper.next_wake(now));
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
