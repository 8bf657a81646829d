//! What the simulated apps do, and what they tell the referee of it.

use std::collections::BTreeMap;

use tenure::claims::replays::{Replays, RequestKey};
use tenure::protocol::wire::{Kind, Limit, Name, Priority, Record, Wait, semaphore_of};
use tenure::protocol::{Acquire, AcquisitionId, Answer, Command, CommandId, Event, Grant, Loss, Ticket, Token};

use crate::network::Mishap;
use crate::referee::Yes;
use crate::setup::{Weather, pick};
use crate::world::{CALM, Happening, LEADER, LEASE, NAMES, Time, World, span};

const HELD_LOCK: &str = "l:held";
const FIXED_LOCK: &str = "l:fixed";
const KEYS: [&str; 2] = ["c:job\tkey\t1", "c:job\tkey\t2"];
const INTERVAL: &str = "c:job\tevery";
/// Outlasts the run.
pub const LONG: Time = 20 * LEASE;
const LENGTHS: [Time; 5] = [LEASE / 4, LEASE / 2, LEASE, 3 * LEASE, LONG];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    Acquisition(AcquisitionId),
    Command(CommandId),
}

#[derive(Debug)]
pub enum Action {
    Stand,
    Acquire(Acquire),
    /// Extends the fixed lock, with any of its recent tokens.
    Extend {
        length: Time,
    },
    Release {
        name: Name,
        token: Token,
    },
    Transfer {
        to: Option<&'static str>,
    },
    /// Names successors, in any order.
    Rank,
    /// The caller hangs up, or a holder lets go.
    HangUp(Id),
    Exit {
        until: Time,
    },
}

enum Request {
    Acquire { ask: Acquire, asked: Time, token: Option<Token> },
    Extend { name: Name },
    Release { name: Name, token: Token },
    Other,
}

#[derive(Default)]
pub struct App {
    candidacy: Option<Id>,
    is_nominee: bool,
    /// Those whose caller is still there.
    requests: BTreeMap<Id, Request>,
    replays: Replays,
}

impl App {
    pub fn leads(&self) -> bool {
        let candidacy = self.candidacy.and_then(|id| self.requests.get(&id));
        matches!(candidacy, Some(Request::Acquire { token: Some(_), .. }))
    }
}

pub fn fixed_lock(length: Time) -> Acquire {
    Acquire { is_listed: true, ..Acquire::fixed(FIXED_LOCK, span(length)) }
}

pub fn claim(length: Time) -> Acquire {
    Acquire::fixed(KEYS[0], span(length))
}

pub fn limit(limit: u16) -> Limit {
    Limit::new(limit).unwrap()
}

/// The name that the referee knows a request by, and its limit.
fn judged_as(ask: &Acquire) -> (Name, Limit) {
    semaphore_of(&ask.name).map_or((ask.name.clone(), Limit::ONE), |(lock, limit)| (lock.into(), limit))
}

/// Every pod sends the same one, as if it were made from the date.
fn idempotency_key(name: &str) -> RequestKey {
    RequestKey::new(name, b"today")
}

impl World {
    pub fn act_on_impulse(&mut self, agent: usize) {
        let longest_pause = pick(&mut self.rng, &[LEASE / 10, LEASE, 2 * LEASE]);
        let next = self.now + self.rng.u64(..longest_pause);
        self.tell(agent, next, Happening::Impulse);
        let Some(action) = self.choose(agent) else { return };
        if self.setup.weather == Weather::Storm && self.now < CALM - LEASE && self.rng.u8(..8) == 0 {
            let most = pick(&mut self.rng, &[LEASE / 100, LEASE / 2]);
            let late =
                Mishap::LateRequest { gives_up_after: self.rng.u64(..most), arrives_after: self.rng.u64(..most) };
            self.agents[agent].mishap = Some(pick(&mut self.rng, &[late, late, Mishap::LostReply]));
        }
        self.act(agent, action);
    }

    fn choose(&mut self, agent: usize) -> Option<Action> {
        let (rng, ticket) = (&mut self.rng, Wait::InLine(Ticket(self.now + 1)));
        let length = pick(rng, &LENGTHS);
        let has_semaphore = self.agents[0].clock.offset.is_multiple_of(3); // in a third of the runs
        let leaders_may_leave = self.setup.weather == Weather::Storm && self.now < CALM - LEASE;
        Some(match rng.u8(..16) {
            // One name takes all the requests, of both kinds, and now and then under another limit.
            0..=6 if has_semaphore => {
                let request = if rng.bool() { Acquire::renewed(FIXED_LOCK) } else { fixed_lock(length) };
                let request = request.one_of(limit(pick(rng, &[1, 2, 2, 2, 2, 3])));
                Action::Acquire(request.waiting(pick(rng, &[Wait::No, ticket])))
            }
            7..=9 if has_semaphore => {
                Action::Release { name: FIXED_LOCK.into(), token: self.referee.recent_token(FIXED_LOCK, rng)? }
            }
            0 => Action::Acquire(Acquire::renewed(HELD_LOCK).waiting(ticket)),
            1 => Action::Acquire(fixed_lock(length).waiting(ticket)),
            2 | 3 => Action::Acquire(fixed_lock(length)),
            4..=6 => Action::Acquire(Acquire::fixed(pick(rng, &KEYS), span(length)).with_priority(Priority::Bulk)),
            7 => Action::Acquire(Acquire::paced(INTERVAL, span(LEASE + LEASE / 2)).with_priority(Priority::High)),
            8 | 9 => {
                let name = pick(rng, &[HELD_LOCK, FIXED_LOCK, FIXED_LOCK, KEYS[0]]);
                Action::Release { name: name.into(), token: self.referee.recent_token(name, rng)? }
            }
            10..=12 => Action::Extend { length },
            13 if leaders_may_leave => Action::Transfer { to: pick(rng, &[Some("a"), Some("b"), Some("c"), None]) },
            14 if rng.u8(..4) == 0 => Action::Rank,
            _ => {
                let app = &self.agents[agent].app;
                let ids = app.requests.keys().copied().filter(|id| leaders_may_leave || Some(*id) != app.candidacy);
                Action::HangUp(rng.choice(ids.collect::<Vec<_>>())?)
            }
        })
    }

    pub fn act(&mut self, index: usize, action: Action) {
        if self.agents[index].replaced_at.is_some() {
            return;
        }
        self.log(|| format!("APP {index}: {action:?}"));
        let now = self.moment(index);
        let mut successors: Vec<_> = self.agents.iter().map(|agent| agent.client.agent()).collect();
        let agent = &mut self.agents[index];
        let (id, request) = match action {
            Action::Rank => {
                self.rng.shuffle(&mut successors);
                (Id::Command(agent.client.submit(Command::Rank { successors })), Request::Other)
            }
            Action::Stand => return self.stand(index),
            Action::HangUp(id) => return self.hang_up(index, id),
            Action::Exit { until } => return self.exit(index, until),
            Action::Acquire(ask) => (
                Id::Acquisition(agent.client.acquire(now, ask.clone())),
                Request::Acquire { ask, asked: self.now, token: None },
            ),
            Action::Extend { length } => {
                let name = Name::from(FIXED_LOCK);
                let Some(token) = self.referee.recent_token(&name, &mut self.rng) else { return };
                self.referee.on_extension_asked(&name, token, self.now, length);
                (
                    Id::Command(agent.client.submit(Command::Extend {
                        name: name.clone(),
                        token,
                        length: Some(span(length)),
                    })),
                    Request::Extend { name },
                )
            }
            Action::Release { name, token } => {
                self.referee.on_release_asked(&name, token, index);
                // A claim is given back by its job and token.
                let short_name = name.split('\t').next().unwrap().into();
                (
                    Id::Command(agent.client.submit(Command::Revoke { name: short_name, token })),
                    Request::Release { name, token },
                )
            }
            Action::Transfer { to } => (
                Id::Command(
                    agent.client.submit(Command::Nominate { name: LEADER.into(), nominee: to.map(Name::from) }),
                ),
                Request::Other,
            ),
        };
        agent.app.requests.insert(id, request);
        if self.setup.weather != Weather::Scripted && self.rng.u8(..6) == 0 {
            let hangs_up = self.now + self.rng.u64(..3 * self.setup.delay);
            self.tell(index, hangs_up, Happening::Act(Action::HangUp(id)));
        }
    }

    /// Only a nominee takes a ticket, which tells the leader that it is ready.
    fn stand(&mut self, index: usize) {
        let (now, agent) = (self.moment(index), &mut self.agents[index]);
        let wait = if agent.app.is_nominee { Wait::InLine(Ticket::FIRST) } else { Wait::Race };
        let ask = Acquire::renewed(LEADER).with_priority(Priority::First).waiting(wait);
        let id = Id::Acquisition(agent.client.acquire(now, ask.clone()));
        agent.app.candidacy = Some(id);
        agent.app.requests.insert(id, Request::Acquire { ask, asked: self.now, token: None });
    }

    /// The holder stops saying yes before anything is given back.
    fn hang_up(&mut self, index: usize, id: Id) {
        let agent = &mut self.agents[index];
        let Some(request) = agent.app.requests.remove(&id) else { return };
        if let Request::Acquire { ask, token: Some(token), .. } = request {
            self.referee.on_holder_stopped(&judged_as(&ask).0, token);
        }
        match id {
            Id::Acquisition(id) => agent.client.release(id),
            Id::Command(id) => agent.client.cancel(id),
        }
        if agent.app.candidacy == Some(id) && agent.replaced_at.is_none() {
            self.stand(index);
        }
    }

    /// An agent that is shutting down stops standing before it waits for its runs.
    pub fn stand_down(&mut self, index: usize) {
        if let Some(id) = self.agents[index].app.candidacy.take() {
            self.hang_up(index, id);
        }
    }

    fn exit(&mut self, index: usize, until: Time) {
        self.agents[index].replaced_at = Some(until);
        for id in self.agents[index].app.requests.keys().copied().collect::<Vec<_>>() {
            self.hang_up(index, id);
        }
        self.agents[index].client.leave();
        let gives_up = self.now + 2 * self.agents[index].timeout();
        self.referee.on_absence(index, self.now, until);
        self.tell(index, gives_up, Happening::Exit);
    }

    pub fn follow_events(&mut self, agent: usize) -> Result<(), String> {
        self.follow_nomination(agent);
        while let Some(event) = self.agents[agent].client.poll_event() {
            self.log(|| format!("EVENT agent {agent}: {event:?}"));
            self.shards.on_event(agent, &event);
            match event {
                _ if self.jobs.on_event(agent, &event) => {}
                Event::Held(id, grant) => self.on_held(agent, Id::Acquisition(id), grant)?,
                Event::Lost(id, loss) => self.on_lost(agent, Id::Acquisition(id), loss)?,
                Event::Taken(id, record) => self.on_taken(agent, Id::Acquisition(id), &record)?,
                Event::Full(id) => {
                    let id = Id::Acquisition(id);
                    self.referee.on_full(self.agents[agent].app.candidacy == Some(id))?;
                    self.hang_up(agent, id);
                }
                Event::Answered(id, answer) => self.on_answered(agent, id, answer)?,
                Event::RegisterChanged(_) => {}
            }
        }
        Ok(())
    }

    /// A nominee stands anew with a ticket, and the leader steps down once it sees that.
    fn follow_nomination(&mut self, index: usize) {
        let (now, agent) = (self.moment(index), &mut self.agents[index]);
        let (view, Some(id)) = (agent.client.view(now), agent.app.candidacy) else { return };
        let (Some(leader), Some(Request::Acquire { token, .. })) = (view.leader, agent.app.requests.get(&id)) else {
            return;
        };
        let is_nominee = leader.record.nominee.as_deref() == Some(NAMES[index]);
        let stands_anew = match token {
            Some(_) => leader.record.nominee.is_some() && leader.record.next.is_some() && self.now < CALM,
            None => std::mem::replace(&mut agent.app.is_nominee, is_nominee) != is_nominee,
        };
        if stands_anew && view.hold_back.is_none() {
            self.hang_up(index, id);
        }
    }

    fn yes(&self, agent: usize, grant: Grant, is_renewed: bool) -> Yes {
        let until = self.agents[agent].clock.time_of(grant.deadline);
        let is_long = !is_renewed && until > self.now + self.setup.agents[agent].lease;
        Yes { agent, token: grant.token, limit: Limit::ONE, asked: self.now, at: self.now, until, is_renewed, is_long }
    }

    fn on_held(&mut self, index: usize, id: Id, grant: Grant) -> Result<(), String> {
        let (now, app) = (self.moment(index), &mut self.agents[index].app);
        let Some(Request::Acquire { ask, token, asked }) = app.requests.get_mut(&id) else { return Ok(()) };
        *token = Some(grant.token);
        let ((name, limit), asked, is_renewed) = (judged_as(ask), *asked, ask.kind == Kind::Renewed);
        if !is_renewed {
            // Its caller has the answer and goes away, which gives nothing back.
            app.requests.remove(&id);
            app.replays.remember(idempotency_key(&name), grant.token, now);
        }
        self.referee.on_yes(&name, Yes { limit, asked, ..self.yes(index, grant, is_renewed) })
    }

    fn on_lost(&mut self, agent: usize, id: Id, loss: Loss) -> Result<(), String> {
        if let Some(Request::Acquire { ask, token: Some(token), .. }) = self.agents[agent].app.requests.get(&id) {
            self.referee.on_lost(&judged_as(ask).0, *token, loss)?;
        }
        self.hang_up(agent, id);
        Ok(())
    }

    fn on_taken(&mut self, index: usize, id: Id, record: &Record) -> Result<(), String> {
        let (now, app) = (self.moment(index), &mut self.agents[index].app);
        let Some(Request::Acquire { ask, asked, .. }) = app.requests.remove(&id) else { return Ok(()) };
        if app.replays.token(idempotency_key(&ask.name), now) == Some(record.token) {
            self.referee.on_replay(&ask.name, record.token, index)?;
        }
        self.referee.on_refusal(&judged_as(&ask).0, record.token, asked, self.now)
    }

    fn on_answered(&mut self, agent: usize, id: CommandId, answer: Answer) -> Result<(), String> {
        // A caller can hang up just as its answer comes, and then ends the request all the same.
        let request = self.agents[agent].app.requests.remove(&Id::Command(id));
        self.agents[agent].client.cancel(id);
        match (request, answer) {
            (Some(Request::Extend { name }), Answer::Extended(grant)) => {
                return self.referee.on_extended(&name, self.yes(agent, grant, false));
            }
            (Some(Request::Release { name, token }), Answer::Done) => {
                self.referee.on_released(&name, token, agent, self.now)
            }
            _ => {}
        }
        Ok(())
    }
}
