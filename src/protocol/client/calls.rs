//! What goes to the servers: checks, and the ops of each call.

use super::{Event, LeaseClient, Member};
use crate::protocol::ack::end_of_cover;
use crate::protocol::acquisition::{MayHold, Phase, Vote};
use crate::protocol::checks::Checked;
use crate::protocol::ids::{AcquisitionId, CommandId, Epoch};
use crate::protocol::link::{Call, MemberUpdate, Sent, Subject};
use crate::protocol::margins::RATE_ERROR;
use crate::protocol::outbox::Access;
use crate::protocol::time::Moment;
use crate::protocol::wire::{CAPACITY, Kind, Membership, Name, Op, Priority, Request, TokenSeries, WriteBacks};

/// Keeps one script run to a millisecond or two.
const OPS_PER_CALL: usize = 128;
/// Beside the agent's own writes. One can hold several kilobytes.
const REGISTERS_PER_CALL: usize = 64;
/// Searching faster than fields are made keeps the expired ones a small share.
const SWEEP_PER_ACQUIRE: u64 = 4;
/// The holder of the observed lease sweeps for the whole group.
const SWEEP_PER_RENEWAL: u64 = 256;

#[derive(Clone, Copy)]
enum Queue {
    Urgent,
    Renewals,
    Commands,
    Attempts,
    WriteBacks,
}

#[derive(Default)]
struct Batch {
    ops: Vec<Op>,
    sent: Vec<Sent>,
    /// In ops. A try at a lease counts as two, because it pays for a sweep.
    cost: usize,
}

impl Batch {
    fn push(&mut self, op: Op, sent: Sent) {
        self.cost += if matches!(op, Op::Acquire { .. }) { 2 } else { 1 };
        self.ops.push(op);
        self.sent.push(sent);
    }

    fn has_register(&self, wanted: &Name) -> bool {
        self.sent.iter().any(|sent| matches!(sent, Sent::Register { name, .. } if name == wanted))
    }

    fn sweep(&self) -> u64 {
        let (mut made, mut freed, mut routine) = (0_u64, 0, 0);
        for op in &self.ops {
            match op {
                Op::Acquire { attempt, .. } if attempt.priority != Priority::First => made += 1,
                Op::Renew { attempt, .. } if attempt.priority == Priority::First => routine = SWEEP_PER_RENEWAL,
                Op::Revoke { own: Some(_), .. } => freed += 1,
                _ => {}
            }
        }
        made.saturating_sub(freed) * SWEEP_PER_ACQUIRE + routine
    }
}

impl LeaseClient {
    /// Whether to ask afresh who the primary is, and connect to it. Report to [`Self::on_check`].
    pub fn poll_check(&mut self, server: usize, now: Moment) -> bool {
        let is_due = self.links[server].check_due(self.is_active(), self.timing) <= now;
        if is_due {
            self.links[server].checks.begin(now);
        }
        is_due
    }

    pub fn on_check(&mut self, server: usize, now: Moment, checked: Checked) {
        self.advance(now);
        let link = &mut self.links[server];
        let Checked::Primary { is_same_connection, hears_hints } = checked else {
            link.checks.fail(now, self.timing, &mut self.rng);
            return link.view.refresh();
        };
        link.checks.pass(now, is_same_connection, hears_hints, link.turns.check_interval(&mut self.rng));
        link.turns.on_check_passed();
        if !is_same_connection {
            link.calls.start_slowly();
        }
        // Hints may have been missed.
        if !(is_same_connection && hears_hints) {
            self.sync_all_registers(server, Access::Read);
        }
        self.vouch_for_grants(server, now);
        self.refresh(server);
    }

    /// Rule 1: a grant that lacked only a newer check needs no further call.
    fn vouch_for_grants(&mut self, server: usize, now: Moment) {
        let checks = &self.links[server].checks;
        let unconfirmed = self.acquisitions.iter().filter(|(_, acquisition)| acquisition.grant().is_none());
        let vouched_for = unconfirmed.filter_map(|(id, acquisition)| {
            let ack = acquisition.votes[server].ack()?;
            Some((*id, ack.vouched_for(checks.vouching_since(ack.sent)?, self.timing)))
        });
        for (id, ack) in vouched_for.filter(|(_, ack)| ack.is_grantable(now)).collect::<Vec<_>>() {
            self.acquisition(id).votes[server].vote = Vote::Ack(ack);
            self.tally(now, id, server);
        }
    }

    /// Follows each check: everything is renewed, confirmed or tried again.
    pub(super) fn refresh(&mut self, server: usize) {
        self.read_next_register(server);
        let link = &mut self.links[server];
        link.view.refresh();
        link.update_member(MemberUpdate::Renewal);
        link.retry_deferred();
        link.outbox.commands.extend(self.commands.keys());
        // Checks that callers hasten must not multiply the renewals.
        let checked = link.checks.last_confirmed().unwrap_or_default();
        let recent = checked + (self.timing.usable() - self.timing.renewal_interval() / 4);
        let mut resting = Vec::new();
        for (&id, acquisition) in &self.acquisitions {
            let is_recent = acquisition.votes[server].ack().is_some_and(|ack| ack.until > recent);
            match acquisition.phase {
                Phase::Queued => {}
                Phase::Resting => resting.push(id),
                Phase::Held { .. } if is_recent && !acquisition.request.priority.is_urgent() => {}
                Phase::Trying { .. } | Phase::Held { .. } => link.outbox.queue(id, acquisition),
            }
        }
        // One server's checks are enough to pace the waiters.
        if self.links.iter().position(|link| link.is_connected()) == Some(server) {
            resting.into_iter().for_each(|id| self.begin_attempt(id));
        }
    }

    /// The next call to make, if any. Ask until there is none. Send them in that order, and report them in that
    /// order to [`Self::on_reply`], until one breaks: then give up on the rest, and call [`Self::on_break`] once.
    pub fn poll_call(&mut self, server: usize, now: Moment) -> Option<Request> {
        self.advance(now);
        self.queue_resumed(server);
        let link = &mut self.links[server];
        link.outbox.queue_echoes(now);
        link.outbox.track_backlog(now, link.checks.has_answered());
        let confirmation = link.checks.confirmation()?;
        if link.next_call_at(now)? > now {
            return None;
        }
        let batch = self.fill(server, now);
        let link = &self.links[server];
        // All that was queued may have ended meanwhile.
        if batch.ops.is_empty() && !link.view.is_stale(now) && link.member_update.is_none() {
            return None;
        }
        let tokens = TokenSeries { offset: server as u64, step: self.quorum.servers as u64 };
        let request = Request {
            evidence: link.view.epoch.evidence(now, confirmation.started, tokens, self.timing),
            tokens,
            agent: self.agent,
            lease: self.timing.lease,
            highest_token: self.highest_token,
            observed: self.observed.clone(),
            write_backs: self.write_backs(server),
            membership: self.membership(server),
            sweep: batch.sweep(),
            capacity: CAPACITY,
            next_epoch: Epoch(self.random_id()),
            ops: batch.ops,
        };
        let link = &mut self.links[server];
        link.view.on_call();
        link.calls.push(Call {
            sent: now,
            confirmation,
            member_update: link.member_update.take(),
            ops: batch.sent,
            is_full: batch.cost >= OPS_PER_CALL,
            is_first: link.calls.is_empty(),
        });
        Some(request)
    }

    fn queue_resumed(&mut self, server: usize) {
        let link = &mut self.links[server];
        for subject in link.calls.resumed.drain(..) {
            match subject {
                Subject::Command(id) if self.commands.contains_key(&id) => drop(link.outbox.commands.insert(id)),
                Subject::Command(_) => {}
                Subject::Acquisition(id) => {
                    if let Some(acquisition) = self.acquisitions.get(&id) {
                        link.outbox.queue(id, acquisition);
                    }
                }
            }
        }
    }

    fn write_backs(&self, server: usize) -> WriteBacks {
        let link = &self.links[server];
        let fits_one_call = self.registers.names().len() <= REGISTERS_PER_CALL;
        if link.is_writing_back() {
            WriteBacks::Pending
        } else if self.own.is_empty() && link.copies.is_empty() && fits_one_call {
            WriteBacks::None
        } else {
            WriteBacks::IfNeeded
        }
    }

    fn membership(&self, server: usize) -> Membership {
        match (&self.member, self.links[server].member_update) {
            (Member::Left, _) => Membership::Leave,
            (Member::Described(text), Some(MemberUpdate::News)) => Membership::Announce(text.clone()),
            (Member::Described(text), Some(MemberUpdate::Renewal)) => Membership::Renew(text.clone()),
            (Member::Described(_), None) | (Member::Undescribed, _) => Membership::Untouched,
        }
    }

    /// Registers go before releases, releases before attempts, and the observed lease before all others.
    fn fill(&mut self, server: usize, now: Moment) -> Batch {
        let mut batch = Batch::default();
        for (name, access) in self.links[server].outbox.take_registers(REGISTERS_PER_CALL) {
            self.add_register(&mut batch, name, access);
        }
        let outbox = &mut self.links[server].outbox;
        for op in outbox.give_backs.drain(..outbox.give_backs.len().min(OPS_PER_CALL / 2)) {
            batch.push(op.clone(), Sent::GiveBack(op));
        }
        if let Some(id) = self.candidacy.filter(|id| outbox.withdraw(*id)) {
            self.add_attempt(&mut batch, server, id, now);
        }
        self.add_queued(&mut batch, server, now);
        self.add_copies(&mut batch, server, now);
        batch
    }

    /// Each queue has its share, and then what the others have left.
    fn add_queued(&mut self, batch: &mut Batch, server: usize, now: Moment) {
        let full = batch.cost + OPS_PER_CALL - batch.cost.min(OPS_PER_CALL / 2);
        let room = |batch: &Batch| full.saturating_sub(batch.cost);
        self.add_from(Queue::Urgent, room(batch) / 2, batch, server, now);
        // What is held comes before what is asked for.
        self.add_from(Queue::Renewals, room(batch) * 3 / 4, batch, server, now);
        let sharing = [Queue::Commands, Queue::Attempts, Queue::WriteBacks];
        let share = room(batch) / sharing.len();
        for queue in sharing {
            self.add_from(queue, share, batch, server, now);
        }
        for queue in [Queue::Urgent, Queue::WriteBacks, Queue::Commands, Queue::Attempts, Queue::Renewals] {
            self.add_from(queue, room(batch), batch, server, now);
        }
    }

    fn add_from(&mut self, queue: Queue, room: usize, batch: &mut Batch, server: usize, now: Moment) {
        let full = batch.cost + room;
        while batch.cost < full && self.add_next(queue, batch, server, now).is_some() {}
    }

    /// Returns nothing if `queue` is empty.
    fn add_next(&mut self, queue: Queue, batch: &mut Batch, server: usize, now: Moment) -> Option<()> {
        let outbox = &mut self.links[server].outbox;
        match queue {
            Queue::Urgent => outbox.urgent.pop_first().map(|id| self.add_attempt(batch, server, id, now)),
            Queue::Renewals => outbox.take_renewal(now).map(|id| self.add_attempt(batch, server, id, now)),
            Queue::Commands => outbox.commands.pop_first().map(|id| self.add_command(batch, server, id, now)),
            Queue::Attempts => outbox.attempts.pop_first().map(|id| self.add_attempt(batch, server, id, now)),
            Queue::WriteBacks => {
                let next = outbox.write_backs.pop_first().or_else(|| outbox.retries.pop_first());
                next.map(|id| self.add_write_back(batch, server, id, now))
            }
        }
    }

    fn add_register(&self, batch: &mut Batch, name: Name, access: Access) {
        if let Some(op) = self.registers.op(&name, access) {
            batch.push(op, Sent::Register { name, access });
        }
    }

    fn add_command(&mut self, batch: &mut Batch, server: usize, id: CommandId, now: Moment) {
        if self.links[server].calls.admit(Subject::Command(id)) {
            batch.push(self.commands[&id].op(now), Sent::Command(id));
        }
    }

    fn add_attempt(&mut self, batch: &mut Batch, server: usize, id: AcquisitionId, now: Moment) {
        let acquisition = &self.acquisitions[&id];
        let Some(op) = acquisition.op(server, now) else { return };
        if matches!(op, Op::Acquire { .. }) && self.is_one_too_many(id, now) {
            self.events.push_back(Event::Full(id));
            return self.release(id);
        }
        if !self.links[server].calls.admit(Subject::Acquisition(id)) {
            return;
        }
        if self.will_need_check(server, &op, now) {
            self.links[server].checks.hasten();
        }
        let name = &acquisition.request.name;
        if acquisition.grant().is_none() && self.registers.get(name).is_some() && !batch.has_register(name) {
            self.add_register(batch, name.clone(), Access::Read);
        }
        batch.push(op, Sent::Attempt { id, owner: acquisition.owner });
        let may_hold = &mut self.acquisition(id).votes[server].may_hold;
        if *may_hold == MayHold::No {
            *may_hold = MayHold::Yes;
        }
    }

    /// Whether `op` can be granted only after a newer check, which may as well start now. A waiter's later
    /// tries do not count, as each check brings another.
    fn will_need_check(&self, server: usize, op: &Op, now: Moment) -> bool {
        let Op::Acquire { attempt, age, .. } = op else { return false };
        let checked = self.links[server].checks.last_confirmed().unwrap_or_default();
        let is_first_try = *age <= RATE_ERROR.of(self.timing.lease);
        attempt.kind != Kind::Renewed
            && is_first_try
            && end_of_cover(now, attempt.length, checked, self.timing).is_some()
    }

    /// Whether it could be renewed only at the cost of those that are held. Leadership and runs are never refused.
    fn is_one_too_many(&self, id: AcquisitionId, now: Moment) -> bool {
        let request = &self.acquisitions[&id].request;
        let keeping_up = self.links.iter().filter(|link| !link.outbox.is_overloaded(now, self.timing));
        request.kind == Kind::Renewed && !request.priority.is_urgent() && !self.quorum.is_majority(keeping_up.count())
    }

    fn add_write_back(&self, batch: &mut Batch, server: usize, id: AcquisitionId, now: Moment) {
        // A deferred one may have ended since.
        if let Some(op) = self.own.get(&id).and_then(|own| own.write_back(server, now)) {
            batch.push(op, Sent::WriteBack(id));
        }
    }

    /// Copies take the room that is left, but always some.
    fn add_copies(&mut self, batch: &mut Batch, server: usize, now: Moment) {
        let copies = &mut self.links[server].copies;
        let room = OPS_PER_CALL.saturating_sub(batch.cost).max(OPS_PER_CALL / 4);
        for (op, key) in std::iter::from_fn(|| copies.next_write_back(now, self.timing)).take(room) {
            batch.push(op, Sent::CopyWriteBack(key));
        }
        if let Some(op) = copies.next_read() {
            batch.push(op, Sent::CopyRead);
        }
    }
}
