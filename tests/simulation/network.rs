//! Checks, calls and notices on their way, with delay and loss.

use tenure::lease::wire::{Notice, Reply, Request};
use tenure::lease::{Checked, Moment};
use tenure::store::script::Context;

use crate::store::Host;
use crate::world::{Event, Happening, Time, World};

#[derive(Clone, Copy)]
pub struct Connection {
    machine: usize,
    run_id: u64,
    checked: Moment,
    introduced: bool,
}

pub struct Call {
    request: Request,
    connection: Connection,
    /// When the agent gives up, unless it is going to anyway.
    timeout: Option<Time>,
}

pub enum Message {
    Checked(Option<Connection>),
    Request(Box<Call>),
    Reply(Reply, Connection),
    Broken,
    Notice(Notice),
}

impl World {
    fn hop(&mut self) -> Time {
        // In a storm, now and then a packet is very late.
        let stormy = !self.gentle && self.now < crate::world::CALM - crate::world::LEASE && self.rng.u8(..) == 0;
        self.rng.u64(50..=if stormy { 2_000_000 } else { self.delay })
    }

    fn deliver(&mut self, agent: usize, server: usize, time: Time, message: Message) {
        self.tell(agent, time, Happening::Message(server, message));
    }

    pub fn send(&mut self, index: usize, server: usize) {
        let (now, timeout) = (self.moment(index), self.now + self.agents[index].timing.timeout());
        if let Some(request) = self.agents[index].keeper.poll_call(server, now) {
            self.log(|| format!("agent {index} -> {server}: {request:?}"));
            // What a cut holds up arrives when it heals.
            let arrival = self.now.max(self.agents[index].cut_until[server][0]) + self.hop();
            let connection = self.agents[index].connections[server];
            if arrival >= timeout || connection.is_none() {
                self.deliver(index, server, connection.map_or(self.now, |_| timeout), Message::Broken);
            }
            if let Some(connection) = connection {
                let call = Call { request, connection, timeout: (arrival < timeout).then_some(timeout) };
                self.deliver(index, server, arrival, Message::Request(Box::new(call)));
            }
        }
        if self.agents[index].keeper.poll_check(server, now) {
            let (machine, done) = (self.addresses[server], self.now + self.hop() + self.hop());
            let silent = done >= timeout || self.agents[index].cut_until[server].iter().any(|until| *until > self.now);
            let up = !silent && self.machines[machine].down_until <= self.now;
            let found = up.then_some(Connection {
                machine,
                run_id: self.machines[machine].run_id,
                checked: now,
                introduced: false,
            });
            self.deliver(index, server, if silent { timeout } else { done }, Message::Checked(found));
        }
    }

    pub fn execute(&mut self, index: usize, life: u32, server: usize, call: Call) {
        let Call { request, connection, timeout } = call;
        let machine = &mut self.machines[connection.machine];
        let mut answer = Message::Broken;
        if machine.run_id == connection.run_id {
            let history = if self.has_info { machine.run_id.to_string() } else { String::new() };
            let unproven = !self.has_info && !connection.introduced;
            let context = Context {
                key: "",
                holder: "",
                history: &history,
                history_is_fresh: true,
                unproven,
                by_fingerprint: false,
            };
            let host = Host { now: machine.clock.read(self.now), fingerprint: machine.run_id };
            let (reply, notices) = machine.store.call(context, &request, host);
            let mut reply = reply.expect("the history is fresh");
            reply.crowd += self.bystanders;
            self.log(|| format!("agent {index} <- {server} (machine {}): {reply:?}", connection.machine));
            self.publish(server, connection.run_id, &notices);
            answer = Message::Reply(reply, connection);
        }
        let Some(timeout) = timeout else { return };
        let mut time = self.now.max(self.agents[index].cut_until[server][1]) + self.hop();
        if time >= timeout || std::mem::take(&mut self.agents[index].loses_reply) {
            (time, answer) = (timeout, Message::Broken);
        }
        self.schedule(time, Event::Agent { agent: index, life, happening: Happening::Message(server, answer) });
    }

    /// Tells the agents that are connected to `run_id`.
    pub fn publish(&mut self, server: usize, run_id: u64, notices: &[Notice]) {
        for index in 0..if self.has_notices && !notices.is_empty() { self.agents.len() } else { 0 } {
            let agent = &self.agents[index];
            if agent.connections[server].is_some_and(|connection| connection.run_id == run_id)
                && agent.cut_until[server][1] <= self.now
            {
                let time = self.now + self.hop();
                notices.iter().for_each(|notice| self.deliver(index, server, time, Message::Notice(notice.clone())));
            }
        }
    }

    pub fn receive(&mut self, index: usize, server: usize, message: Message) {
        let (now, notices) = (self.moment(index), self.has_notices);
        let agent = &mut self.agents[index];
        let current = &mut agent.connections[server];
        match message {
            Message::Checked(None) => agent.keeper.on_check(server, now, Checked::Failed),
            Message::Checked(Some(found)) => {
                let introduced = current.is_some_and(|old| old.run_id == found.run_id && old.introduced);
                *current = Some(Connection { introduced, ..found });
                agent.keeper.on_check(server, now, Checked::Primary { notices });
            }
            Message::Reply(reply, mut used) => {
                if let Some(same) = current.as_mut().filter(|current| current.run_id == used.run_id) {
                    (same.introduced, used.checked) = (true, same.checked);
                }
                agent.keeper.on_reply(server, now, used.checked, reply);
            }
            Message::Broken => {
                *current = None;
                agent.keeper.on_break(server, now);
            }
            Message::Notice(notice) => agent.keeper.on_notice(server, now, notice),
            Message::Request(_) => unreachable!("requests go to servers"),
        }
    }
}
