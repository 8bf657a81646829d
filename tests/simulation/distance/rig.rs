//! Agents at an exact round trip from one server, which takes an exact time for each op.

use std::collections::BTreeMap;

use tenure::memory::{Host, Store};
use tenure::protocol::codec::Context;
use tenure::protocol::wire::{Hint, Priority, Reply, Request, Wait};
use tenure::protocol::{Acquire, AcquisitionId, Checked, Event, LeaseClient, Moment, Timing};

use crate::world::{LEADER, LEASE, NAMES, Time, span};

/// What the server's clock reads at first.
const EPOCH: u64 = 1_800_000_000_000_000;

enum Message {
    Wake,
    Checked,
    Request(Box<Request>),
    Reply(Box<Reply>),
    Hint(Hint),
}

pub struct Rig {
    pub now: Time,
    pub clients: Vec<LeaseClient>,
    pub store: Store,
    pub time_per_op: Time,
    pub calls: usize,
    pub checks: usize,
    pub largest_call: usize,
    round_trip: Time,
    busy_until: Time,
    wakes: Vec<Time>,
    queue: BTreeMap<(Time, usize), (usize, Message)>,
    posted: usize,
}

pub fn candidacy() -> Acquire {
    Acquire::renewed(LEADER).with_priority(Priority::First).waiting(Wait::Race)
}

impl Rig {
    /// A settled group, and its first agent's term as leader.
    pub fn new(agents: usize, round_trip: Time) -> (Self, AcquisitionId) {
        let client = |seed| LeaseClient::new(Timing::new(span(LEASE)), 1, LEADER.into(), seed);
        let mut rig = Self {
            now: 1,
            clients: (0..agents as u64).map(client).collect(),
            store: Store::default(),
            time_per_op: 0,
            calls: 0,
            checks: 0,
            largest_call: 0,
            round_trip,
            busy_until: 0,
            wakes: vec![Time::MAX; agents],
            queue: BTreeMap::new(),
            posted: 0,
        };
        rig.clients.iter_mut().for_each(|client| client.describe("{}".into()));
        let term = rig.ask(0, candidacy());
        rig.wait(3 * LEASE);
        (rig, term)
    }

    pub fn ask(&mut self, agent: usize, request: Acquire) -> AcquisitionId {
        self.clients[agent].acquire(Moment(self.now), request)
    }

    pub fn holds(&self, agent: usize, id: AcquisitionId) -> bool {
        self.clients[agent].grant(id, Moment(self.now)).is_some()
    }

    /// Lets time pass, and ignores the events.
    pub fn wait(&mut self, time: Time) {
        let end = self.now + time;
        while self.next_event(end).is_some() {}
    }

    /// How long it takes from now until `id` is granted.
    pub fn time_grant(&mut self, agent: usize, id: AcquisitionId) -> Time {
        let start = self.now;
        loop {
            match self.next_event(start + 10 * LEASE).expect("a grant") {
                (holder, Event::Held(held, _)) if (holder, held) == (agent, id) => return self.now - start,
                _ => {}
            }
        }
    }

    /// Plays until an agent has an event, or until `end`.
    pub fn next_event(&mut self, end: Time) -> Option<(usize, Event)> {
        loop {
            for agent in 0..self.clients.len() {
                if let Some(event) = self.clients[agent].poll_event() {
                    return Some((agent, event));
                }
                self.drive(agent);
            }
            let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return None;
            };
            self.now = next.key().0;
            let (agent, message) = next.remove();
            self.deliver(agent, message);
        }
    }

    /// Runs a call at once, for a test that takes the network into its own hands.
    pub fn run(&mut self, agent: usize, request: &Request) -> Reply {
        let context = Context {
            key: "",
            holder: NAMES[agent],
            server_id: "",
            server_id_is_fresh: false,
            unproven: false,
            by_fingerprint: false,
            config_epoch: None,
        };
        self.busy_until = self.busy_until.max(self.now) + 1 + self.time_per_op * request.ops.len() as Time;
        let (reply, hints) = self.store.call(context, request, Host { now: EPOCH + self.busy_until, fingerprint: 0 });
        for listener in 0..self.clients.len() {
            hints.iter().for_each(|hint| self.post(self.heard_at(), listener, Message::Hint(hint.clone())));
        }
        reply.expect("no server is named")
    }

    fn heard_at(&self) -> Time {
        self.busy_until + self.round_trip / 2
    }

    fn post(&mut self, time: Time, agent: usize, message: Message) {
        self.posted += 1;
        self.queue.insert((time, self.posted), (agent, message));
    }

    fn drive(&mut self, agent: usize) {
        let now = Moment(self.now);
        while let Some(request) = self.clients[agent].poll_call(0, now) {
            (self.calls, self.largest_call) = (self.calls + 1, self.largest_call.max(request.ops.len()));
            self.post(self.now + self.round_trip / 2, agent, Message::Request(request.into()));
        }
        if self.clients[agent].poll_check(0, now) {
            self.checks += 1;
            // One round trip connects, and one asks.
            self.post(self.now + 2 * self.round_trip, agent, Message::Checked);
        }
        let wake = self.clients[agent].next_wake(now).0;
        if wake < self.wakes[agent] || self.wakes[agent] <= self.now {
            self.wakes[agent] = wake;
            self.post(wake, agent, Message::Wake);
        }
    }

    fn deliver(&mut self, agent: usize, message: Message) {
        let (now, client) = (Moment(self.now), &mut self.clients[agent]);
        match message {
            Message::Wake => client.advance(now),
            Message::Checked => {
                client.on_check(0, now, Checked::Primary { is_same_connection: true, hears_hints: true })
            }
            Message::Reply(reply) => client.on_reply(0, now, *reply),
            Message::Hint(hint) => client.on_hint(0, now, hint),
            Message::Request(request) => {
                let reply = self.run(agent, &request);
                self.post(self.heard_at(), agent, Message::Reply(reply.into()));
            }
        }
    }
}
