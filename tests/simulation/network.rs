//! Checks, calls and hints on their way, with delay and loss. This stands in for `redis::Session`.

use std::collections::BTreeMap;

use tenure::memory::Host;
use tenure::protocol::codec::Context;
use tenure::protocol::wire::{Hint, HoldBack, Reply, Request};
use tenure::protocol::{Checked, Moment};

use crate::setup::{Identity, Weather};
use crate::world::{Agent, CALM, Event, Happening, LEASE, NAMES, Time, World};

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    LostReply,
    /// The agent gives up on the call and repeats it. The first copy still arrives.
    LateRequest {
        gives_up_after: Time,
        arrives_after: Time,
    },
}

#[derive(Clone, Copy)]
pub struct Connection {
    id: u64,
    machine: usize,
    /// The server that the agent last found at the other end.
    run_id: u64,
    introduced: bool,
}

/// An agent's calls to one server, which are numbered in order. It hears how each ended in that order.
#[derive(Default)]
pub struct Calls {
    pub sent: u64,
    ended: u64,
    /// Ends that wait for an earlier one.
    early: BTreeMap<u64, Ending>,
    last_arrival: Time,
}

/// A reply and the connection that it came on, or nothing if the call broke.
type Ending = Option<(Box<Reply>, Connection)>;

pub struct Call {
    number: u64,
    request: Request,
    connection: Connection,
    /// The agent has just read `INFO` again.
    is_repeat: bool,
    loses_reply: bool,
    /// When the agent gives up, unless it is going to anyway.
    timeout: Option<Time>,
}

pub enum Message {
    Checked(Option<Connection>),
    Request(Box<Call>),
    Ended(u64, Ending),
    Hint(Hint),
}

impl World {
    fn is_stormy(&self) -> bool {
        self.setup.weather == Weather::Storm && self.now < CALM - LEASE
    }

    /// In a storm, now and then a packet is very late.
    fn hop(&mut self, agent: usize) -> Time {
        if !self.is_stormy() || self.rng.u8(..) > 0 {
            return self.rng.u64(50..=self.setup.delay);
        }
        let delay = self.rng.u64(50..=2_000_000);
        self.referee.on_absence(agent, self.now, self.now + delay);
        delay
    }

    fn deliver(&mut self, agent: usize, server: usize, time: Time, message: Message) {
        self.tell(agent, time, Happening::Message(server, message));
    }

    pub fn send(&mut self, agent: usize, server: usize) {
        let now = self.moment(agent);
        while let Some(request) = self.agents[agent].client.poll_call(server, now) {
            self.send_call(agent, server, Request { capacity: self.setup.capacity, ..request });
        }
        if self.agents[agent].client.poll_check(server, now) {
            self.send_check(agent, server);
        }
    }

    fn send_call(&mut self, agent: usize, server: usize, request: Request) {
        self.log(|| format!("agent {agent} -> {server}: {request:?}"));
        let calls = &mut self.agents[agent].calls[server];
        let (number, ahead) = (calls.sent, if calls.sent > calls.ended { calls.last_arrival } else { 0 });
        calls.sent += 1;
        let Some(connection) = self.agents[agent].connections[server] else {
            return self.deliver(agent, server, self.now, Message::Ended(number, None));
        };
        let mut timeout = self.now + self.agents[agent].timeout();
        // What a cut holds up arrives when it heals.
        let mut arrival = self.now.max(self.agents[agent].cut_until[server][0]) + self.hop(agent);
        // Calls keep their order, unless one has to be sent again with the script's source.
        if !self.is_stormy() || self.rng.u8(..4) > 0 {
            arrival = arrival.max(ahead);
        }
        self.agents[agent].calls[server].last_arrival = arrival;
        let mishap = self.agents[agent].mishap.take().filter(|_| self.now < CALM - LEASE);
        if let Some(Mishap::LateRequest { gives_up_after, arrives_after }) = mishap {
            timeout = timeout.min(self.now + gives_up_after);
            arrival = arrival.max(timeout) + arrives_after;
        }
        if mishap.is_some() {
            self.referee.on_absence(agent, self.now, timeout);
        }
        if arrival >= timeout {
            self.deliver(agent, server, timeout, Message::Ended(number, None));
        }
        let (loses_reply, timeout) =
            (matches!(mishap, Some(Mishap::LostReply)), (arrival < timeout).then_some(timeout));
        let call = Call { number, request, connection, is_repeat: false, loses_reply, timeout };
        self.deliver(agent, server, arrival, Message::Request(Box::new(call)));
    }

    fn send_check(&mut self, agent: usize, server: usize) {
        let timeout = self.now + self.agents[agent].timeout();
        let done = self.now + self.hop(agent) + self.hop(agent);
        if done >= timeout || self.agents[agent].cut_until[server].iter().any(|until| *until > self.now) {
            return self.deliver(agent, server, timeout, Message::Checked(None));
        }
        let (id, machine) = (self.rng.u64(..), self.addresses[server]);
        let found = Connection { id, machine, run_id: self.machines[machine].run_id, introduced: false };
        let is_up = self.machines[machine].down_until <= self.now;
        self.deliver(agent, server, done, Message::Checked(is_up.then_some(found)));
    }

    /// Runs the script, if the call reaches a server. Gives no reply if that turns out to be another one.
    fn run_script(&mut self, agent: usize, server: usize, call: &mut Call) -> Result<Option<Reply>, Broken> {
        let index = if self.setup.has_proxy { self.addresses[server] } else { call.connection.machine };
        let (identity, machine) = (self.setup.identity, &mut self.machines[index]);
        let (run_id, is_other) = (machine.run_id, machine.run_id != call.connection.run_id);
        if machine.down_until > self.now || (is_other && !self.setup.has_proxy) {
            return Err(Broken);
        }
        let has_info = matches!(identity, Identity::InfoAndFingerprint | Identity::InfoOnly);
        let server_id = match identity {
            Identity::InfoAndFingerprint | Identity::InfoOnly => call.connection.run_id.to_string(),
            Identity::FingerprintOnly => "0:".into(),
            Identity::Denied => String::new(),
        };
        let context = Context {
            key: "",
            holder: NAMES[agent],
            server_id: &server_id,
            server_id_is_fresh: call.is_repeat,
            unproven: identity == Identity::Denied && !call.connection.introduced,
            by_fingerprint: true,
            config_epoch: None,
        };
        let fingerprint = if identity == Identity::InfoOnly { 0 } else { run_id };
        let host = Host { now: machine.clock.read(self.now), fingerprint };
        let (reply, hints) = machine.store.call(context, &call.request, host);
        self.log(|| format!("agent {agent} <- {server} (machine {index}): {reply:?}"));
        self.publish(server, run_id, &hints);
        let new_epoch = reply.as_ref().filter(|reply| reply.epoch == call.request.next_epoch);
        if new_epoch.is_some_and(|reply| matches!(reply.hold_back, Some(HoldBack::Unreadable { .. }))) {
            self.referee.on_garbage_found(self.now);
        }
        if is_other && has_info {
            call.connection.run_id = run_id;
            return Ok(None);
        }
        Ok(reply)
    }

    pub fn execute(&mut self, agent: usize, life: u32, server: usize, mut call: Call) {
        let result = self.run_script(agent, server, &mut call);
        let Some(timeout) = call.timeout.filter(|_| life == self.agents[agent].life) else { return };
        let heard = self.now.max(self.agents[agent].cut_until[server][1]) + self.hop(agent);
        let broken = Message::Ended(call.number, None);
        let (time, message) = match result {
            _ if heard >= timeout || call.loses_reply => (timeout, broken),
            Err(Broken) => (heard, broken),
            Ok(Some(mut reply)) => {
                reply.roster.count += self.setup.bystanders;
                (heard, Message::Ended(call.number, Some((Box::new(reply), call.connection))))
            }
            Ok(None) => match heard.max(self.agents[agent].cut_until[server][0]) + self.hop(agent) {
                arrival if arrival >= timeout => (timeout, broken),
                arrival => (arrival, Message::Request(Box::new(Call { is_repeat: true, ..call }))),
            },
        };
        self.schedule(time, Event::Agent { agent, life, happening: Happening::Message(server, message) });
    }

    /// Tells the agents that are connected to `run_id`.
    pub fn publish(&mut self, server: usize, run_id: u64, hints: &[Hint]) {
        if !self.setup.has_hints || hints.is_empty() {
            return;
        }
        for index in 0..self.agents.len() {
            let agent = &self.agents[index];
            if agent.connections[server].is_some_and(|connection| connection.run_id == run_id)
                && agent.cut_until[server][1] <= self.now
            {
                let time = self.now + self.hop(index);
                hints.iter().for_each(|hint| self.deliver(index, server, time, Message::Hint(hint.clone())));
            }
        }
    }

    pub fn receive(&mut self, index: usize, server: usize, message: Message) {
        let (now, hears_hints) = (self.moment(index), self.setup.has_hints);
        let agent = &mut self.agents[index];
        let current = &mut agent.connections[server];
        match message {
            Message::Checked(None) => agent.client.on_check(server, now, Checked::Failed),
            Message::Checked(Some(found)) => {
                let same = current.filter(|current| current.run_id == found.run_id);
                *current = Some(same.unwrap_or(found));
                agent.client.on_check(
                    server,
                    now,
                    Checked::Primary { is_same_connection: same.is_some(), hears_hints },
                );
            }
            Message::Ended(number, ending) => agent.on_call_ended(server, now, number, ending),
            Message::Hint(hint) => agent.client.on_hint(server, now, hint),
            Message::Request(_) => unreachable!("requests go to servers"),
        }
    }
}

impl Agent {
    fn on_call_ended(&mut self, server: usize, now: Moment, number: u64, ending: Ending) {
        let (calls, current) = (&mut self.calls[server], &mut self.connections[server]);
        if number >= calls.ended {
            calls.early.insert(number, ending);
        }
        while let Some(ending) = calls.early.remove(&calls.ended) {
            let Some((reply, used)) = ending else {
                self.client.on_break(server, now);
                (*current, calls.ended) = (None, calls.sent);
                return calls.early.clear();
            };
            if let Some(same) = current.as_mut().filter(|current| current.id == used.id) {
                (same.introduced, same.run_id) = (true, used.run_id);
            }
            calls.ended += 1;
            self.client.on_reply(server, now, *reply);
        }
    }
}

/// The connection has closed.
struct Broken;
