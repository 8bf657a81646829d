//! Agents under a judge. The first is the leader to begin with.

use std::ops::{Deref, DerefMut};

use super::agent::Agent;
use super::judge::Judge;
use super::redis::Redis;
use super::relay::Relay;
use super::{eventually, until};

pub struct Group {
    judge: Judge,
    agents: Vec<Agent>,
    /// Each agent's own way to Redis, where there is one server.
    pub relays: Vec<Relay>,
    /// The first leader's token.
    pub token: u64,
}

impl Group {
    pub fn behind_relays(redis: &Redis, size: usize) -> Self {
        let relays: Vec<_> = (0..size).map(|_| Relay::to(&redis.port)).collect();
        let mut group = Self::of(size, |index| Agent::start(&format!("pod-{index}"), &relays[index].url()));
        group.relays = relays;
        group
    }

    pub fn with(size: usize, flags: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        Self::of(size, |index| Agent::with(&format!("pod-{index}"), flags))
    }

    pub fn of(size: usize, mut start: impl FnMut(usize) -> Agent) -> Self {
        let mut group = Self { judge: Judge::default(), agents: Vec::new(), relays: Vec::new(), token: 0 };
        group.add(start(0));
        group.token = group[0].await_term();
        group.judge.await_term(group.token);
        for index in 1..size {
            group.add(start(index));
            group[index].await_reason("follower");
        }
        group
    }

    pub fn add(&mut self, agent: Agent) {
        self.judge.watch(&agent);
        self.agents.push(agent);
    }

    /// Waits for any term but `before`, which must have a higher token. Skips the agents in `frozen`.
    #[track_caller]
    pub fn next_term(&self, before: u64, frozen: &[usize]) -> (usize, u64) {
        let awake = || self.agents.iter().enumerate().filter(|(index, _)| !frozen.contains(index));
        let (leader, token) = eventually("a new leader", || {
            awake().find_map(|(index, agent)| Some((index, agent.term().filter(|token| *token != before)?)))
        });
        self.judge.await_term(token);
        assert!(token > before && token < 1 << 53, "the token went from {before} to {token}");
        (leader, token)
    }

    /// The first leader keeps its term, and the group is whole again.
    #[track_caller]
    pub fn is_undisturbed(&self) {
        until("Redis to be usable", || {
            self.agents.iter().all(|agent| {
                agent.status()["redis"]["reachable"] == true && agent.status()["redis"]["hold_back"] == false
            })
        });
        self[0].keeps(self.token);
    }

    /// With the first leader cut off, another takes over, and the first knows it.
    #[track_caller]
    pub fn replaces_its_leader(&self) -> (usize, u64) {
        let (leader, token) = self.next_term(self.token, &[0]);
        assert_eq!(self[0].term(), None, "the old leader still says yes");
        (leader, token)
    }
}

impl Deref for Group {
    type Target = Vec<Agent>;

    fn deref(&self) -> &Vec<Agent> {
        &self.agents
    }
}

impl DerefMut for Group {
    fn deref_mut(&mut self) -> &mut Vec<Agent> {
        &mut self.agents
    }
}
