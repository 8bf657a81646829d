//! What stays the same through one run: the agents, the servers, and what lies between them.

use fastrand::Rng;
use tenure::protocol::wire::CAPACITY;

use crate::world::{LEASE, Time};

/// Any two clocks agree within the 1% that the promise assumes.
pub const SLOW: f64 = 0.995;
pub const FAST: f64 = 1.005;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Only faults that must change nothing.
    Gentle,
    /// Every fault, often in quick succession.
    Storm,
    /// Pods are replaced one by one, and then Redis loses everything.
    Rollout,
    /// A test says what happens, and the apps only stand for leadership.
    Scripted,
}

/// What tells one server from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    InfoAndFingerprint,
    /// `INFO` shows the same for every server, as `run_id:0` does.
    FingerprintOnly,
    /// Every server has the same fingerprint, as without address randomisation.
    InfoOnly,
    /// `INFO` is denied, so each new connection starts a hold-back.
    Denied,
}

#[derive(Clone, Copy, Debug)]
pub struct AgentSetup {
    pub lease: Time,
    pub clock_rate: f64,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub weather: Weather,
    pub agents: Vec<AgentSetup>,
    /// One server, or a quorum.
    pub server_clock_rates: Vec<f64>,
    /// The first agent is never disturbed.
    pub has_witness: bool,
    pub identity: Identity,
    /// A proxy keeps each connection open, whatever becomes of the server behind it.
    pub has_proxy: bool,
    pub has_hints: bool,
    /// Followers that are counted, but not simulated.
    pub bystanders: u32,
    /// The longest one-way delay.
    pub delay: Time,
    pub capacity: u64,
    /// No step of a server's clock is larger.
    pub largest_step: i64,
    /// The apps run jobs, and take no locks or claims.
    pub has_jobs: bool,
    /// The same for shards.
    pub has_shards: bool,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Setup {
    pub fn random(rng: &mut Rng) -> Self {
        use {Identity::*, Weather::*};
        let weather = pick(rng, &[Gentle, Rollout, Storm, Storm, Storm, Storm]);
        let has_mixed_leases = rng.u8(..4) == 0;
        let clock_rate = |rng: &mut Rng| pick(rng, &[SLOW, 1.0, FAST]);
        let agents = (0..pick(rng, &[2, 2, 3, 3, 4])).map(|_| AgentSetup {
            lease: if has_mixed_leases && rng.bool() { LEASE / 2 } else { LEASE },
            clock_rate: clock_rate(rng),
        });
        Self {
            weather,
            agents: agents.collect(),
            server_clock_rates: (0..if rng.u8(..6) == 0 { 3 } else { 1 }).map(|_| clock_rate(rng)).collect(),
            // Only an agent that remembers the longer lease can hold back for it after a loss.
            has_witness: weather == Gentle || has_mixed_leases || (weather == Storm && rng.bool()),
            identity: pick(rng, &[InfoAndFingerprint, InfoAndFingerprint, FingerprintOnly, InfoOnly, Denied]),
            has_proxy: rng.u8(..3) == 0,
            has_hints: rng.u8(..8) > 0,
            bystanders: pick(rng, &[0, 0, 0, 300]),
            delay: pick(rng, &[200, 2_000, 20_000]),
            capacity: if rng.u8(..8) == 0 { 12 } else { CAPACITY },
            largest_step: i64::MAX,
            has_jobs: false,
            has_shards: false,
        }
    }

    pub fn scripted(agents: &[AgentSetup], server_clock_rate: f64) -> Self {
        Self {
            weather: Weather::Scripted,
            agents: agents.into(),
            server_clock_rates: vec![server_clock_rate],
            has_witness: true,
            identity: Identity::InfoAndFingerprint,
            has_proxy: false,
            has_hints: true,
            bystanders: 0,
            delay: 200,
            capacity: CAPACITY,
            largest_step: i64::MAX,
            has_jobs: false,
            has_shards: false,
        }
    }

    pub fn servers(&self) -> usize {
        self.server_clock_rates.len()
    }
}
