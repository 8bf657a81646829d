//! What goes wrong, and when.

use fastrand::Rng;
use tenure::memory::Store;
use tenure::protocol::wire::Hint;

use crate::jobs::Input;
use crate::network::Mishap;
use crate::setup::{Weather, pick};
use crate::shards;
use crate::workload::Action;
use crate::world::{CALM, Event, Happening, LEASE, Machine, STORM, Time, World};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Mishap {
        agent: usize,
        mishap: Mishap,
    },
    /// `server` is all of them if absent. `directions` are requests, then replies.
    Cut {
        agent: usize,
        server: Option<usize>,
        directions: [bool; 2],
        until: Time,
    },
    Freeze {
        agent: usize,
        until: Time,
    },
    Crash {
        agent: usize,
        until: Time,
    },
    /// The agent leaves in good order.
    Exit {
        agent: usize,
        until: Time,
    },
    Snapshot {
        server: usize,
    },
    Flush {
        server: usize,
    },
    /// A record is overwritten.
    Garbage {
        server: usize,
        field: &'static str,
    },
    Restart {
        server: usize,
        empty: bool,
        until: Time,
    },
    /// The address moves to a lagging copy. The old primary runs on for those still connected.
    Failover {
        server: usize,
    },
    Step {
        server: usize,
        by: i64,
    },
}

impl World {
    pub fn plan(&mut self, time: Time, fault: Fault) {
        self.schedule(time, Event::Fault(fault));
    }

    pub fn plan_faults(&mut self) {
        let mut rng = self.rng.fork();
        match self.setup.weather {
            Weather::Gentle | Weather::Storm => self.plan_storm(&mut rng),
            Weather::Rollout => self.plan_rollout(&mut rng),
            Weather::Scripted => {}
        }
    }

    pub fn victim(&self, rng: &mut Rng) -> usize {
        rng.usize(usize::from(self.setup.has_witness)..self.agents.len())
    }

    fn plan_storm(&mut self, rng: &mut Rng) {
        let is_gentle = self.setup.weather == Weather::Gentle;
        let (mut time, mut next_step) = (STORM, 0);
        while time < CALM - LEASE / 2 {
            let (server, agent) = (rng.usize(..self.setup.servers()), self.victim(rng));
            let until = CALM.min(time + if is_gentle { LEASE / 8 } else { rng.u64(..3 * LEASE) });
            // A replica may lag by very little.
            let longest_lag = pick(rng, &[LEASE / 20, 2 * LEASE]);
            self.plan(time - rng.u64(..longest_lag), Fault::Snapshot { server });
            let fault = match rng.u8(..if is_gentle { 6 } else { 14 }) {
                0 => Fault::Mishap { agent: rng.usize(..self.agents.len()), mishap: Mishap::LostReply },
                1 => Fault::Garbage { server, field: pick(rng, &["leader", "l:held", "l:fixed", "group"]) },
                2 => Fault::Restart { server, empty: rng.bool(), until },
                3 => Fault::Failover { server },
                // Two steps that cancel out between an agent's calls cannot be seen.
                4 if time >= next_step => {
                    next_step = time + 3 * LEASE;
                    let size = pick(rng, &[30_000, 400_000, 3_000_000, 86_400_000_000]).min(self.setup.largest_step);
                    Fault::Step { server, by: size * pick(rng, &[1, -1]) }
                }
                4 | 5 => Fault::Flush { server },
                6 => Fault::Failover { server },
                7 => Fault::Freeze { agent, until },
                8 => Fault::Crash { agent, until },
                9 => Fault::Exit { agent, until },
                _ => {
                    let directions = pick(rng, &[[true, true], [true, false], [false, true]]);
                    Fault::Cut { agent, server: rng.bool().then_some(server), directions, until }
                }
            };
            self.plan(time, fault);
            // Faults in quick succession are the dangerous ones.
            let longest = pick(rng, &[LEASE / 10, 2 * LEASE]);
            time += if is_gentle { LEASE + rng.u64(..LEASE) } else { rng.u64(..longest) };
        }
    }

    /// Each step leaves just the time that a copy may take.
    fn plan_rollout(&mut self, rng: &mut Rng) {
        let mut time = STORM + rng.u64(LEASE..2 * LEASE);
        while time < CALM - LEASE {
            let (agent, until) = (self.victim(rng), time + LEASE / 50);
            self.plan(time, if rng.bool() { Fault::Exit { agent, until } } else { Fault::Crash { agent, until } });
            time += 2 * LEASE + rng.u64(LEASE / 25..LEASE / 2);
        }
        let time = CALM - LEASE + rng.u64(..LEASE / 2);
        for server in 0..self.setup.servers() {
            self.plan(time, Fault::Restart { server, empty: true, until: time + LEASE / 10 });
        }
    }

    pub fn inflict(&mut self, fault: Fault) {
        self.log(|| format!("FAULT {fault:?}"));
        self.referee.on_fault(self.now, fault);
        match fault {
            Fault::Mishap { agent, mishap } => self.agents[agent].mishap = Some(mishap),
            Fault::Cut { agent, server, directions, until } => {
                let cuts = self.agents[agent].cut_until.iter_mut().enumerate();
                for (_, cut) in cuts.filter(|(index, _)| server.is_none_or(|server| server == *index)) {
                    for direction in (0..2).filter(|direction| directions[*direction]) {
                        cut[direction] = cut[direction].max(until);
                    }
                }
            }
            Fault::Freeze { agent, until } => {
                self.agents[agent].frozen_until = until.max(self.agents[agent].frozen_until)
            }
            Fault::Crash { agent, until } => self.restart_agent(agent, until),
            Fault::Exit { agent, until } if self.setup.has_jobs => {
                self.tell(agent, self.now, Happening::Job(Input::Drain { until }))
            }
            Fault::Exit { agent, until } if self.setup.has_shards => {
                self.tell(agent, self.now, Happening::Shard(shards::Input::Drain { until }))
            }
            Fault::Exit { agent, until } => self.tell(agent, self.now, Happening::Act(Action::Exit { until })),
            Fault::Snapshot { server } => self.machine(server).snapshot = self.machine(server).store.clone(),
            Fault::Flush { server } => self.machine(server).store = Store::default(),
            Fault::Garbage { server, field } => self.machine(server).store.set(field.as_bytes(), b"garbage"),
            Fault::Restart { server, empty, until } => {
                // Agents see their connections close.
                let (old, run_id) = (self.machine(server).run_id, self.rng.u64(..));
                if !self.setup.has_proxy {
                    self.publish(server, old, &[Hint::Changed]);
                }
                let machine = self.machine(server);
                machine.store = if empty { Store::default() } else { machine.snapshot.clone() };
                (machine.run_id, machine.down_until) = (run_id, until);
            }
            Fault::Failover { server } => {
                let (old, run_id) = (self.machine(server).clone(), self.rng.u64(..));
                self.machines.push(Machine { store: old.snapshot.clone(), run_id, down_until: 0, ..old });
                self.addresses[server] = self.machines.len() - 1;
            }
            Fault::Step { server, by } => {
                self.machine(server).clock.offset = self.machine(server).clock.offset.saturating_add_signed(by)
            }
        }
    }

    fn machine(&mut self, server: usize) -> &mut Machine {
        &mut self.machines[self.addresses[server]]
    }
}
