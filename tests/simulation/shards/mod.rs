//! Shards on the same world: the real rules on each agent, with callers of every manner and a referee.

mod cases;
mod pod;
mod referee;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tenure::protocol::wire::CAPACITY;
use tenure::shards::rules::Count;

use crate::faults::Fault;
use crate::setup::{Setup, Weather, pick};
use crate::world::{CALM, Event, Happening, LEASE, STORM, Time, World};
pub use pod::{Input, Pod};
use pod::{Manner, Process, Wish};
use referee::Ledger;

const SEEDS: u64 = 400;
const SETS: [&str; 2] = ["tenants", "queues"];
const COUNTS: [Count; 3] = [Count(7), Count(7), Count(3)];
const MANNERS: [Manner; 4] = [Manner::Polls, Manner::Streams(1), Manner::Streams(2), Manner::SilentStream];

#[derive(Default)]
pub struct Shards {
    /// Few, so that one pod soon has a seat that another had.
    seats: u16,
    /// Some confirm a move only after its deadline.
    has_slow_workers: bool,
    pods: Vec<Pod>,
    processes: BTreeMap<usize, Process>,
    ledgers: [Ledger; 2],
}

fn random_pod(rng: &mut Rng) -> Pod {
    let wish = |rng: &mut Rng| Wish { count: pick(rng, &COUNTS), manner: pick(rng, &MANNERS) };
    let wishes = [4, 2].map(|odds| (rng.u8(..odds) > 0).then(|| wish(rng)));
    Pod { wishes, is_ready: rng.u8(..6) > 0, is_on_standby: rng.u8(..8) == 0 }
}

impl World {
    fn with_shards(setup: Setup, shards: Shards, rng: Rng) -> Self {
        let mut world = Self::new(Setup { has_shards: true, capacity: CAPACITY, ..setup }, rng);
        world.shards = shards;
        world.log(|| format!("{:?}\n{:?}", world.setup, world.shards.pods));
        world
    }

    fn random_with_shards(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::random(&mut rng);
        let pods: Vec<_> = setup.agents.iter().map(|_| random_pod(&mut rng)).collect();
        let seats = pods.len() as u16 + rng.u16(..3);
        let mut world =
            Self::with_shards(setup, Shards { seats, has_slow_workers: true, pods, ..Shards::default() }, rng);
        world.plan_faults();
        if world.setup.weather != Weather::Gentle {
            world.plan_pod_changes();
        }
        world
    }

    /// Some come just before an agent is cut off and Redis loses the plan that they led to.
    fn plan_pod_changes(&mut self) {
        let mut rng = self.rng.fork();
        for _ in 0..rng.usize(..12) {
            let (time, agent) = (rng.u64(STORM..CALM - LEASE), rng.usize(..self.agents.len()));
            self.schedule(time, Event::Pod(agent, random_pod(&mut rng)));
            if self.setup.weather == Weather::Storm && rng.u8(..4) == 0 {
                let (server, victim) = (rng.usize(..self.setup.servers()), self.victim(&mut rng));
                let strikes = time + rng.u64(..12 * self.setup.delay);
                let until = CALM.min(strikes + rng.u64(..2 * LEASE));
                self.plan(time, Fault::Snapshot { server });
                self.plan(strikes, Fault::Cut { agent: victim, server: None, directions: [true, true], until });
                self.plan(strikes, Fault::Failover { server });
            }
        }
    }

    pub fn change_pod(&mut self, agent: usize, pod: Pod) {
        self.shards.pods[agent] = pod;
        self.tell(agent, self.now, Happening::Shard(Input::Change));
    }

    /// Whether the set is shared evenly under a count that most pods ask for, if any pod asks.
    fn is_settled(&self, set: usize) -> bool {
        let pods = self.shards.pods.iter().enumerate().filter(|(_, pod)| !pod.is_on_standby);
        let askers: Vec<_> =
            pods.filter_map(|(agent, pod)| Some((agent, pod.is_ready, pod.wishes[set]?.count))).collect();
        let is_any_ready = askers.iter().any(|(_, is_ready, _)| *is_ready);
        let mut votes = BTreeMap::<_, BTreeSet<_>>::new();
        for (agent, _, count) in askers.into_iter().filter(|(_, is_ready, _)| *is_ready == is_any_ready) {
            votes.entry(count).or_default().insert(agent);
        }
        let (ledger, most) = (&self.shards.ledgers[set], votes.values().map(BTreeSet::len).max());
        let mut leading = votes.iter().filter(|(_, pods)| Some(pods.len()) == most);
        most.is_none() || leading.any(|(count, pods)| ledger.is_even(self.now, *count, pods))
    }

    fn settle(&mut self, limit: Time) -> Result<(), String> {
        while let Some(set) = (0..SETS.len()).find(|set| !self.is_settled(*set)) {
            if self.now >= limit {
                let live: Vec<_> = self.shards.ledgers[set].live(self.now).collect();
                return Err(format!("{} is not shared evenly at {}: {live:?}", SETS[set], self.now));
            }
            self.play_until(limit.min(self.now + LEASE / 50))?;
        }
        Ok(())
    }

    fn shard_grants(&self) -> usize {
        self.shards.ledgers.iter().map(|ledger| ledger.grants).sum()
    }

    /// Returns how many shards were granted, and how often a count changed.
    fn run_shards(&mut self) -> Result<(usize, usize), String> {
        self.play_until(CALM + 2 * LEASE)?;
        self.settle(CALM + 6 * LEASE)?;
        self.referee.conclude()?;
        Ok((self.shard_grants(), self.shards.ledgers.iter().map(|ledger| ledger.count_changes).sum()))
    }
}

#[test]
fn shards_keep_their_promise_for_every_seed() {
    let tallies = crate::play_seeds(SEEDS, |seed| World::random_with_shards(seed).run_shards());
    let (seeds, (grants, changes)) = (tallies.len(), tallies.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let (grants, changes) = (grants.iter().sum::<usize>(), changes.iter().sum::<usize>());
    println!("{seeds} seeds with shards: {grants} grants, {changes} changes of count");
    assert!(seeds < 100 || (grants > 20 * seeds && changes > seeds / 2), "too little moved to prove anything");
}
