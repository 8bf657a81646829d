//! Faults that are aimed at a write of a job's record. It takes only a moment, so those at random times seldom meet one.

use crate::faults::Fault;
use crate::setup::{Weather, pick};
use crate::world::{CALM, LEASE, STORM, Time, World};

/// A script's wait for that agent's next write.
pub struct Trap {
    pub agent: usize,
    /// How long its requests are then kept from Redis.
    pub held_up: Time,
}

impl World {
    /// This agent is about to send a write.
    pub(super) fn ambush(&mut self, agent: usize) {
        if let Some(trap) = self.jobs.trap.take_if(|trap| trap.agent == agent) {
            let until = self.now + trap.held_up;
            return self.inflict(Fault::Cut { agent, server: None, directions: [true, false], until });
        }
        let is_stormy = self.setup.weather == Weather::Storm && (STORM..CALM - LEASE).contains(&self.now);
        if !is_stormy || (agent == 0 && self.setup.has_witness) || self.rng.u8(..8) > 0 {
            return;
        }
        let (now, rng) = (self.now, &mut self.rng);
        let (until, server) = (CALM.min(now + rng.u64(..3 * LEASE)), rng.usize(..self.setup.servers()));
        let soon = now + rng.u64(..4 * self.setup.delay);
        let directions = pick(rng, &[[true, true], [true, false], [false, true]]);
        match rng.u8(..6) {
            0 => self.plan(soon, Fault::Freeze { agent, until }),
            1 => self.plan(soon, Fault::Crash { agent, until }),
            2 => {
                self.inflict(Fault::Snapshot { server });
                self.plan(soon, Fault::Failover { server });
            }
            _ => self.inflict(Fault::Cut { agent, server: None, directions, until }),
        }
    }
}
