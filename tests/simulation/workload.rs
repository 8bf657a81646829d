//! What the simulated apps do: stand for leadership, and take, extend and release locks and claims.

use std::collections::BTreeMap;

use tenure::lease::wire::{Kind, LEADER, Name, Priority};
use tenure::lease::{Answer, Ask, Event, Id, Question};

use crate::referee::Holding;
use crate::world::{CALM, Happening, LEASE, World};

#[derive(Default)]
pub struct Workload {
    candidacy: Option<Id>,
    /// With the token, once there is one.
    asks: BTreeMap<Id, (Ask, Option<u64>)>,
    extensions: BTreeMap<Id, Name>,
}

impl World {
    fn ask(&mut self, agent: usize, ask: Ask) -> Id {
        let now = self.moment(agent);
        let id = self.agents[agent].keeper.ask(now, ask.clone());
        self.agents[agent].workload.asks.insert(id, (ask, None));
        id
    }

    fn stand(&mut self, agent: usize) {
        self.agents[agent].workload.candidacy =
            Some(self.ask(agent, Ask::renewed(LEADER).with_priority(Priority::First).waiting(0)));
    }

    /// The holder stops saying yes before anything is given back.
    fn forget(&mut self, agent: usize, id: Id) {
        if let Some((ask, Some(token))) = self.agents[agent].workload.asks.remove(&id) {
            self.referee.end(&ask.name, token);
        }
        if self.agents[agent].workload.candidacy == Some(id) {
            self.stand(agent);
        }
    }

    pub fn act(&mut self, agent: usize) {
        let pause = self.rng.u64(..LEASE);
        self.tell(agent, self.now + pause, Happening::Act);
        if self.agents[agent].workload.candidacy.is_none() {
            return self.stand(agent);
        }
        let (length, ticket) = ([LEASE / 4, LEASE / 2, LEASE, 4 * LEASE][self.rng.usize(..4)], self.now + 1);
        let workload = &self.agents[agent].workload;
        let leaders_may_leave = !self.gentle && self.now < CALM;
        let ours: Vec<_> =
            workload.asks.keys().copied().filter(|id| leaders_may_leave || Some(*id) != workload.candidacy).collect();
        let held = self.referee.a_live_lock(self.now, &mut self.rng);
        match (self.rng.u8(..10), held) {
            (0, _) => _ = self.ask(agent, Ask::renewed("l:held").waiting(ticket)),
            (1, _) => _ = self.ask(agent, Ask::new("l:fixed", Kind::Fixed, length).waiting(ticket)),
            (2, _) => _ = self.ask(agent, Ask::new("l:fixed", Kind::Fixed, length)),
            (3, _) => {
                _ = self.ask(agent, Ask::new(format!("c:job\tkey\t{}", self.now / LEASE / 2), Kind::Fixed, 4 * LEASE))
            }
            (4, _) => _ = self.ask(agent, Ask::new("c:job\tevery", Kind::Paced, LEASE)),
            (5, Some((name, token))) => {
                self.referee.revoke(&name, token, agent);
                self.agents[agent].keeper.put(Question::Revoke { name, token });
            }
            (6, Some((name, token))) if &*name == "l:fixed" && self.referee.begin_extension(token) => {
                let id =
                    self.agents[agent].keeper.put(Question::Extend { name: name.clone(), token, length: 4 * LEASE });
                self.agents[agent].workload.extensions.insert(id, name);
            }
            _ => {
                if let Some(id) = self.rng.choice(ours) {
                    self.agents[agent].keeper.end(id);
                    self.forget(agent, id);
                }
            }
        }
    }

    pub fn digest_events(&mut self, agent: usize) -> Result<(), String> {
        while let Some(event) = self.agents[agent].keeper.poll_event() {
            self.log(|| format!("EVENT agent {agent}: {event:?}"));
            let (clock, lease) = (self.agents[agent].clock, self.agents[agent].timing.lease);
            let workload = &mut self.agents[agent].workload;
            let (name, grant, kind, length) = match event {
                Event::Held(id, grant) if workload.asks.contains_key(&id) => {
                    let (ask, token) = workload.asks.get_mut(&id).unwrap();
                    *token = Some(grant.token);
                    (ask.name.clone(), grant, ask.kind, ask.length)
                }
                Event::Answered(id, Answer::Extended(grant)) => {
                    (workload.extensions[&id].clone(), grant, Kind::Fixed, 4 * LEASE)
                }
                Event::Lost(id, loss) => {
                    if let Some((ask, Some(token))) = workload.asks.get(&id) {
                        self.referee.lose(ask, *token, loss, self.gentle)?;
                    }
                    // The holder of a fixed lease is not told, and goes by its deadline.
                    workload
                        .asks
                        .entry(id)
                        .and_modify(|(ask, token)| *token = token.filter(|_| ask.kind == Kind::Renewed));
                    self.forget(agent, id);
                    continue;
                }
                Event::Taken(id, _) | Event::Full(id) => {
                    self.forget(agent, id);
                    continue;
                }
                _ => continue,
            };
            let (until, renewed) = (clock.time_of(grant.deadline), kind == Kind::Renewed);
            let holding = Holding {
                agent,
                since: self.now,
                until,
                renewed,
                outlasts_hold_back: !renewed && length > lease,
                ended: false,
            };
            self.referee.hold(&name, grant.token, holding, self.witness)?;
        }
        Ok(())
    }
}
