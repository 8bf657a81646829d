//! What goes wrong, and when.

use tenure::lease::wire::Notice;

use crate::store::Store;
use crate::world::{CALM, Event, LEASE, Machine, STORM, Time, World};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    LoseReply {
        agent: usize,
    },
    /// `server` is all of them if absent.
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
    Snapshot {
        server: usize,
    },
    Flush {
        server: usize,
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
    pub fn plan_faults(&mut self) {
        let (agents, servers, mut rng) = (self.agents.len(), self.addresses.len(), self.rng.fork());
        let (mut time, mut last_step) = (STORM, 0);
        while time < CALM - LEASE / 2 {
            let (server, agent) = (rng.usize(..servers), rng.usize(usize::from(self.witness)..agents));
            let until = CALM.min(time + if self.gentle { LEASE / 8 } else { rng.u64(..3 * LEASE) });
            self.schedule(time - rng.u64(..2 * LEASE), Event::Fault(Fault::Snapshot { server }));
            let fault = match rng.u8(..if self.gentle { 5 } else { 10 }) {
                0 => Fault::LoseReply { agent: rng.usize(..agents) },
                1 => Fault::Flush { server },
                2 => Fault::Restart { server, empty: rng.bool(), until },
                3 => Fault::Failover { server },
                // Two steps that cancel out between an agent's calls cannot be seen.
                4 if time > last_step + 3 * LEASE => {
                    last_step = time;
                    Fault::Step {
                        server,
                        by: [30_000, 400_000, 3_000_000, 86_400_000_000][rng.usize(..4)]
                            * if rng.bool() { 1 } else { -1 },
                    }
                }
                4 => Fault::Flush { server },
                5 => Fault::Freeze { agent, until },
                6 => Fault::Crash { agent, until },
                _ => {
                    let directions = [[true, true], [true, false], [false, true]][rng.usize(..3)];
                    Fault::Cut { agent, server: rng.bool().then_some(server), directions, until }
                }
            };
            self.schedule(time, Event::Fault(fault));
            // Faults in quick succession are the dangerous ones.
            let longest = if rng.bool() { LEASE / 10 } else { 2 * LEASE };
            time += if self.gentle { LEASE + rng.u64(..LEASE) } else { rng.u64(..longest) };
        }
    }

    pub fn inflict(&mut self, fault: Fault) {
        self.log(|| format!("FAULT {fault:?}"));
        self.referee.note_fault(self.now, fault);
        match fault {
            Fault::LoseReply { agent } => self.agents[agent].loses_reply = true,
            Fault::Cut { agent, server, directions, until } => {
                for (index, cut) in self.agents[agent].cut_until.iter_mut().enumerate() {
                    for direction in
                        (0..2).filter(|direction| directions[*direction] && server.is_none_or(|server| server == index))
                    {
                        cut[direction] = cut[direction].max(until);
                    }
                }
            }
            Fault::Freeze { agent, until } => {
                self.agents[agent].frozen_until = until.max(self.agents[agent].frozen_until)
            }
            Fault::Crash { agent, until } => self.restart_agent(agent, until),
            Fault::Snapshot { server } => self.machine(server).snapshot = self.machine(server).store.clone(),
            Fault::Flush { server } => self.machine(server).store = Store::default(),
            Fault::Restart { server, empty, until } => {
                // Agents see their connections close.
                let (old, run_id) = (self.machine(server).run_id, self.rng.u64(..));
                self.publish(server, old, &[Notice::Changed]);
                let machine = self.machine(server);
                machine.store = if empty { Store::default() } else { machine.snapshot.clone() };
                (machine.run_id, machine.down_until) = (run_id, until);
            }
            Fault::Failover { server } => {
                let old = self.machine(server).clone();
                self.machines.push(Machine {
                    store: old.snapshot.clone(),
                    run_id: self.rng.u64(..),
                    down_until: 0,
                    ..old
                });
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
