//! Exchanges with the servers: filling each call, and digesting what comes back.

use super::{Event, LeaseClient};
use crate::protocol::Id;
use crate::protocol::acquisition::{Ack, Exchange, Phase, Vote};
use crate::protocol::command::Response;
use crate::protocol::epoch::Continuity;
use crate::protocol::link::{Call, Checked, ObservedLeader, Queue, Sent};
use crate::protocol::registers::Register;
use crate::protocol::time::Moment;
use crate::protocol::wire::{CAPACITY, Hint, LEADER, Op, Outcome, Reply, Request, State};

/// Keeps one script run to a millisecond or two.
const OPS_PER_CALL: usize = 128;
/// Searching faster than fields are made keeps the expired ones a small share.
const SWEEP_PER_ACQUIRE: u64 = 4;
const SWEEP_PER_BEAT: u64 = 256;

#[derive(Default)]
struct Batch {
    ops: Vec<Op>,
    sent: Vec<Sent>,
}

impl Batch {
    fn push(&mut self, op: Op, sent: Sent) {
        self.ops.push(op);
        self.sent.push(sent);
    }
}

impl LeaseClient {
    /// Whether to ask afresh who the primary is, and connect to it. Report to [`Self::on_check`].
    pub fn poll_check(&mut self, server: usize, now: Moment) -> bool {
        let active = self.is_active();
        self.links[server].start_check(now, active, self.timing)
    }

    /// A successful check starts a beat: everything is renewed, confirmed or tried again.
    pub fn on_check(&mut self, server: usize, now: Moment, checked: Checked) {
        self.advance(now);
        self.links[server].end_check(now, checked, self.timing, &mut self.rng);
        if checked != Checked::Failed {
            self.beat(server);
        }
    }

    /// Does what an agent in a crowd has put off, and its beats that go without a check.
    pub(super) fn take_turns(&mut self, now: Moment) {
        for server in 0..self.links.len() {
            for notice in self.links[server].crowd.take_due(now) {
                self.handle_hint(server, notice);
            }
            if !self.is_active() && self.links[server].skip_check(now, self.timing, &mut self.rng) {
                self.beat(server);
            }
        }
    }

    fn beat(&mut self, server: usize) {
        let link = &mut self.links[server];
        for name in self.notes.names() {
            link.sync_note(name, false);
        }
        for id in self.queries.keys() {
            link.enqueue(Queue::Asks, *id);
        }
        link.retry_deferred();
        // One server's beat is enough to pace the waiters.
        let paces = self.links.iter().position(|link| link.connected) == Some(server);
        for id in self.active.clone() {
            match self.acquisitions[&id].phase {
                Phase::Resting if paces => self.try_now(id),
                Phase::Resting => {}
                Phase::Asking { .. } => self.links[server].enqueue(Queue::Asks, id),
                Phase::Held(_) => self.links[server].enqueue(Queue::Renewals, id),
            }
        }
    }

    /// The next call to make, if any. Report to [`Self::on_reply`] or [`Self::on_break`].
    pub fn poll_call(&mut self, server: usize, now: Moment) -> Option<Request> {
        self.advance(now);
        if !self.links[server].wants_call(now) {
            return None;
        }
        let batch = self.fill(server, now);
        let leads = self.candidacy.is_some_and(|id| self.acquisitions[&id].grant().is_some());
        let link = &mut self.links[server];
        let look = std::mem::take(&mut link.look);
        if batch.ops.is_empty() && !look {
            return None;
        }
        let acquires =
            batch.ops.iter().filter(|op| matches!(op, Op::Acquire { attempt, .. } if &*attempt.name != LEADER));
        let releases = batch.ops.iter().filter(|op| matches!(op, Op::Revoke { own: Some(_), .. }));
        let growth = acquires.count().saturating_sub(releases.count()) as u64;
        link.is_leaving = false;
        link.call = Some(Call { sent: now, ops: batch.sent });
        Some(Request {
            memory: link.history.recall(now, link.checked, self.timing),
            restoring: link.is_writing_back(),
            has_fixed: !self.own.is_empty() || !link.copies.is_empty(),
            leaving: self.has_left,
            agent: self.agent,
            sweep: growth * SWEEP_PER_ACQUIRE + if look && leads { SWEEP_PER_BEAT } else { 0 },
            nonce: self.random_id(),
            lease: self.timing.lease,
            highest_token: self.highest_token,
            capacity: CAPACITY,
            ops: batch.ops,
        })
    }

    fn fill(&mut self, server: usize, now: Moment) -> Batch {
        let mut batch = Batch::default();
        let link = &mut self.links[server];
        for (name, with_text) in std::mem::take(&mut link.notes) {
            if let Some(op) = self.notes.op(&name, with_text) {
                batch.push(op, Sent::Register { name, with_text });
            }
        }
        for op in link.give_backs.drain(..link.give_backs.len().min(OPS_PER_CALL / 2)) {
            batch.push(op.clone(), Sent::GiveBack(op));
        }
        if let Some(id) = self.candidacy.filter(|id| link.dequeue(*id)) {
            self.add(&mut batch, server, id, now);
        }
        let mut used = batch.ops.len().min(OPS_PER_CALL / 2);
        let mut taken = Vec::new();
        let queues = &mut self.links[server].queues;
        while used + taken.len() < OPS_PER_CALL && queues.iter().any(|queue| !queue.is_empty()) {
            // An ask costs as much as two other ops, because it pays for a sweep.
            used += usize::from(!queues[Queue::Asks as usize].is_empty());
            taken.extend(queues.iter_mut().filter_map(|queue| queue.pop_first()));
        }
        for id in taken {
            self.add(&mut batch, server, id, now);
        }
        // Copies take the room that is left, but always some.
        let copies = &mut self.links[server].copies;
        let room = OPS_PER_CALL.saturating_sub(batch.ops.len()).max(OPS_PER_CALL / 4);
        for (op, key) in std::iter::from_fn(|| copies.next_write_back(now, self.timing)).take(room) {
            batch.push(op, Sent::CopyWriteBack(key));
        }
        if let Some(op) = copies.next_read() {
            batch.push(op, Sent::CopyRead);
        }
        batch
    }

    fn add(&mut self, batch: &mut Batch, server: usize, id: Id, now: Moment) {
        if let Some(query) = self.queries.get(&id) {
            return batch.push(query.op(now), Sent::PendingCommand(id));
        }
        if let Some(op) = self.own.get(id).and_then(|own| own.write_back(server, now)) {
            return batch.push(op, Sent::WriteBack(id));
        }
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        let Some(op) = acquisition.op(server, now) else { return };
        let name = &acquisition.attempt.name;
        if let Some(note) = self.notes.op(name, false).filter(|_| acquisition.grant().is_none()) {
            batch.push(note, Sent::Register { name: name.clone(), with_text: false });
        }
        acquisition.seats[server].touched = true;
        batch.push(op, Sent::Acquisition { id, owner: acquisition.attempt.owner });
    }

    /// The call failed or timed out, or the connection closed while idle.
    pub fn on_break(&mut self, server: usize, now: Moment) {
        let link = &mut self.links[server];
        let call = link.call.take();
        link.broke(now, call.as_ref().map(|call| call.sent), self.timing, &mut self.rng);
        if let Some(call) = call {
            self.requeue(server, call);
        }
    }

    fn requeue(&mut self, server: usize, call: Call) {
        let link = &mut self.links[server];
        for sent in call.ops.into_iter().rev() {
            match sent {
                Sent::GiveBack(op) => link.give_backs.push_front(op),
                Sent::Register { name, with_text } => link.sync_note(&name, with_text),
                Sent::PendingCommand(id) => {
                    let Some(query) = self.queries.get_mut(&id) else { continue };
                    query.repeated = true;
                    link.enqueue(Queue::Asks, id);
                }
                Sent::CopyWriteBack(key) => link.copies.write_back_again(key),
                // The next reply asks for it again.
                Sent::CopyRead => {}
                Sent::WriteBack(id) => link.enqueue(Queue::WriteBacks, id),
                Sent::Acquisition { id, .. } => {
                    let Some(acquisition) = self.acquisitions.get_mut(&id) else { continue };
                    acquisition.seats[server].doubted = true;
                    link.enqueue(if acquisition.grant().is_some() { Queue::Renewals } else { Queue::Asks }, id);
                }
            }
        }
    }

    /// `checked` is the start of the last check that found the answering server to be the primary.
    pub fn on_reply(&mut self, server: usize, now: Moment, checked: Moment, reply: Reply) {
        // A deadline that has passed is final, whatever this reply says.
        self.advance(now);
        let link = &mut self.links[server];
        let Some(call) = link.call.take() else { return };
        let was_held_back = link.history.hold_back_end().is_some();
        let continuity = link.history.learn(call.sent, now, &reply, self.timing);
        link.answered();
        link.crowd.askers = reply.crowd;
        self.highest_token = self.highest_token.max(reply.highest_token);
        if continuity == Continuity::Stepped {
            link.look = true;
            return self.requeue(server, call);
        }
        let leader = reply.leader.filter(|record| record.state != State::Reserved && record.expires_at > reply.now);
        link.sighting = leader.map(|record| ObservedLeader { until: now + (record.expires_at - reply.now), record });
        link.look_at = link.sighting.as_ref().map(|sighting| sighting.until + 1_000);
        if continuity == Continuity::NewEpoch {
            self.start_epoch(server);
        }
        let exchange = Exchange { sent: call.sent, received: now, checked, server_now: reply.now };
        for (sent, outcome) in call.ops.into_iter().zip(reply.outcomes) {
            self.handle_outcome(server, exchange, sent, outcome);
        }
        if was_held_back && reply.hold_back.is_none() {
            self.links[server].retry_deferred();
            for id in self.active.clone() {
                self.retry(id);
            }
            for id in self.queries.keys() {
                self.links[server].enqueue(Queue::Asks, *id);
            }
        }
        if reply.hold_back.is_none() {
            self.links[server].copies.plan(now, reply.journal, self.timing);
        }
    }

    /// Writes back all that is held, and starts each try again: the server may have forgotten what
    /// came after it.
    fn start_epoch(&mut self, server: usize) {
        let link = &mut self.links[server];
        link.queues[Queue::WriteBacks as usize].extend(self.own.ids());
        link.copies.start_epoch();
        for name in self.notes.names() {
            link.sync_note(name, true);
        }
        for (id, query) in &mut self.queries {
            query.responses[server] = Response::Silent;
            link.enqueue(Queue::Asks, *id);
        }
        for id in self.active.clone() {
            match self.acquisitions[&id].grant() {
                Some(_) => self.links[server].enqueue(Queue::Renewals, id),
                None => self.try_now(id),
            }
        }
    }

    fn handle_outcome(&mut self, server: usize, exchange: Exchange, sent: Sent, outcome: Outcome) {
        let now = exchange.received;
        if let Outcome::Buried(tombstone) = &outcome {
            self.on_tombstone(server, exchange, tombstone.clone());
        }
        let link = &mut self.links[server];
        match sent {
            Sent::GiveBack(op) => link.gave_back(op, exchange.sent),
            Sent::Register { name, .. } => {
                let Outcome::Register { version, text } = outcome else { return };
                let (changed, behind) = self.notes.merge(&name, Register { version, text });
                if behind {
                    link.sync_note(&name, true);
                }
                self.events.extend(changed.then_some(Event::RegisterChanged(name)));
            }
            Sent::PendingCommand(id) => {
                let Some(query) = self.queries.get_mut(&id) else { return };
                if !matches!(query.responses[server], Response::Done) {
                    query.responses[server] = Response::new(outcome, exchange, self.timing);
                }
                self.tally_query(now, id);
            }
            Sent::CopyWriteBack(key) => link.copies.on_written_back(key, &outcome),
            Sent::CopyRead => self.on_read(server, exchange, outcome),
            Sent::WriteBack(id) => self.on_written_back(server, id, &outcome),
            Sent::Acquisition { id, owner } => {
                let current = self.acquisitions.get_mut(&id);
                let Some(acquisition) = current.filter(|t| t.attempt.owner == owner && t.phase != Phase::Resting)
                else {
                    return;
                };
                let held = acquisition.grant().is_some();
                let seat = &mut acquisition.seats[server];
                seat.touched =
                    held || seat.doubted || matches!(seat.vote, Vote::Ack(_)) || matches!(outcome, Outcome::Yours(_));
                seat.vote = match outcome {
                    Outcome::Yours(record) => Vote::Ack(Ack::new(&record, exchange, self.timing, false)),
                    Outcome::Taken(record) if record.state != State::Reserved => {
                        let (watch, live) =
                            (link.history.clock.watch_for(record.length), record.expires_at > exchange.server_now);
                        let reading = record.free_at(watch.span);
                        let soonest = now + reading.saturating_sub(exchange.server_now);
                        let free_at = watch.trusts_at(soonest, reading);
                        if free_at <= now {
                            link.check_now();
                        }
                        Vote::Taken { record: Box::new(record), live, free_at }
                    }
                    Outcome::Gone => Vote::Refused,
                    Outcome::Full => Vote::Full,
                    _ => Vote::Unsure,
                };
                self.tally(now, id, server);
            }
        }
    }

    pub fn on_hint(&mut self, server: usize, now: Moment, notice: Hint) {
        let urgent = match self.is_active() {
            true => Some(notice),
            false => self.links[server].crowd.put_off(notice, now, self.timing, &mut self.rng),
        };
        if let Some(notice) = urgent {
            self.handle_hint(server, notice);
        }
    }

    fn handle_hint(&mut self, server: usize, notice: Hint) {
        let link = &mut self.links[server];
        match notice {
            Hint::Changed => link.look = true,
            Hint::RegisterChanged { name } => link.sync_note(&name, false),
            Hint::Freed { name, token, owner } => {
                link.look |= &*name == LEADER;
                self.on_released(&name, token, owner);
                if let Some(&first) = self.lines.get(&name).and_then(|line| line.front()) {
                    self.retry(first);
                }
            }
        }
    }
}
