//! What comes back from the servers, or fails to.

use super::LeaseClient;
use crate::protocol::ack::{Ack, Exchange};
use crate::protocol::acquisition::{Acquisition, MayHold, Phase, Vote};
use crate::protocol::command::Response;
use crate::protocol::epoch::Continuity;
use crate::protocol::ids::{AcquisitionId, Owner};
use crate::protocol::link::{Call, MemberUpdate, Sent};
use crate::protocol::outbox::Access;
use crate::protocol::permits::Finding;
use crate::protocol::time::Moment;
use crate::protocol::wire::{Outcome, Priority, Record, Reply, State, Survey};

impl LeaseClient {
    pub fn on_reply(&mut self, server: usize, now: Moment, reply: Reply) {
        // Rule 1: a deadline that has passed is final, whatever this reply says.
        self.advance(now);
        self.highest_token = self.highest_token.max(Some(reply.highest_token));
        let link = &mut self.links[server];
        let call = link.calls.take_answered(now, self.timing);
        assert_eq!(call.ops.len(), reply.outcomes.len(), "each op has its outcome");
        link.checks.on_reply();
        link.round_trip = now.since(call.sent);
        let was_held_back = link.is_held_back();
        let continuity = link.view.epoch.learn(call.sent, now, &reply, self.timing);
        if continuity == Continuity::Unknown {
            // Rule 3: if the clock was stepped, the next call retires this epoch.
            link.view.refresh();
            return self.send_again(server, call);
        }
        link.view.observe_leader(now, &reply);
        link.turns.roster = reply.roster;
        let checked = link.checks.vouching_for(call.confirmation);
        if continuity == Continuity::NewEpoch {
            self.begin_epoch(server);
        }
        let exchange = Exchange { sent: call.sent, received: now, checked, server_now: reply.now };
        for (sent, outcome) in call.ops.into_iter().zip(reply.outcomes) {
            self.handle_outcome(server, exchange, sent, outcome);
        }
        if reply.hold_back.is_none() {
            if was_held_back {
                self.end_hold_back(server);
            }
            self.plan_copying(server, exchange, reply.journal);
        }
    }

    /// The oldest call failed or timed out, and so have all that follow it. Each may have run, or may run yet.
    pub fn on_break(&mut self, server: usize, now: Moment) {
        let link = &mut self.links[server];
        let calls = link.calls.take_all();
        link.checks.on_break(now, self.timing, &mut self.rng);
        link.outbox.doubt(calls.last().expect("a break follows a call").sent, self.timing);
        calls.into_iter().rev().for_each(|call| self.send_again(server, call));
    }

    /// Rule 2: every op may be repeated.
    fn send_again(&mut self, server: usize, call: Call) {
        let link = &mut self.links[server];
        link.member_update = link.member_update.max(call.member_update);
        for sent in call.ops.into_iter().rev() {
            match sent {
                Sent::GiveBack(op) => link.outbox.give_backs.push_front(op),
                Sent::Register { name, access } => link.outbox.sync_register(&name, access),
                Sent::WriteBack(id) => drop(link.outbox.write_backs.insert(id)),
                Sent::CopyWriteBack(key) => link.copies.write_back_again(key),
                // The next reply asks for it again.
                Sent::CopyRead => {}
                Sent::Command(id) => {
                    if let Some(pending) = self.commands.get_mut(&id) {
                        pending.is_repeated = true;
                        link.outbox.commands.insert(id);
                    }
                }
                Sent::Attempt { id, owner } => {
                    if let Some(acquisition) = self.acquisitions.get_mut(&id).filter(|found| is_current(found, owner)) {
                        acquisition.votes[server].may_hold = MayHold::EvenAfterRefusal;
                        link.outbox.queue(id, acquisition);
                    }
                }
            }
        }
    }

    /// Rule 4: writes back all that is held. Each attempt starts again, as the server may have forgotten
    /// what came after it.
    fn begin_epoch(&mut self, server: usize) {
        self.sync_all_registers(server, Access::WriteBack);
        let link = &mut self.links[server];
        link.outbox.write_backs.extend(self.own.keys());
        link.copies.start_epoch();
        link.update_member(MemberUpdate::News);
        for (id, pending) in &mut self.commands {
            pending.responses[server] = Response::Silent;
            link.outbox.commands.insert(*id);
        }
        let mut unheld = Vec::new();
        for (&id, acquisition) in &self.acquisitions {
            match acquisition.phase {
                Phase::Queued => {}
                Phase::Resting | Phase::Trying { .. } => unheld.push(id),
                Phase::Held { .. } => link.outbox.queue(id, acquisition),
            }
        }
        unheld.into_iter().for_each(|id| self.begin_attempt(id));
    }

    fn end_hold_back(&mut self, server: usize) {
        let link = &mut self.links[server];
        link.retry_deferred();
        link.outbox.commands.extend(self.commands.keys());
        for id in self.acquisitions.keys().copied().collect::<Vec<_>>() {
            self.retry(id);
        }
    }

    fn handle_outcome(&mut self, server: usize, exchange: Exchange, sent: Sent, outcome: Outcome) {
        if let Outcome::Buried(tombstone) = &outcome {
            self.on_tombstone(server, exchange, tombstone.clone());
        }
        match sent {
            Sent::Attempt { id, owner } => self.on_vote(server, exchange, id, owner, outcome),
            Sent::Command(id) => {
                self.on_response(exchange.received, id, server, Response::new(outcome, exchange, self.timing));
            }
            Sent::GiveBack(op) => self.links[server].outbox.on_given_back(op, exchange.sent),
            Sent::Register { name, .. } => self.on_register(server, name, outcome),
            Sent::WriteBack(id) => self.on_written_back(server, id, &outcome),
            Sent::CopyWriteBack(key) => self.links[server].copies.on_written_back(key, &outcome),
            Sent::CopyRead => self.on_read(server, exchange, outcome),
        }
    }

    fn on_vote(&mut self, server: usize, exchange: Exchange, id: AcquisitionId, owner: Owner, outcome: Outcome) {
        // If that attempt has ended meanwhile, its give-back is on the way.
        if !self.acquisitions.get(&id).is_some_and(|acquisition| is_current(acquisition, owner)) {
            return;
        }
        let mut finding = None;
        let vote = match outcome {
            Outcome::Survey(survey) => {
                let Survey { owners, first_to_end, offer } = *survey;
                let first_to_end = first_to_end.map_or(Vote::Silent, |record| self.taken(server, exchange, id, record));
                finding = Some(Finding { owners, first_to_end, offer: offer.as_ref().map(|(permit, _)| *permit) });
                offer.map_or(Vote::Unsure, |(_, record)| Vote::Ack(Ack::new(&record, exchange, self.timing)))
            }
            Outcome::Yours(record) => Vote::Ack(Ack::new(&record, exchange, self.timing)),
            Outcome::Taken(record) if record.state == State::Reserved => Vote::Unsure,
            Outcome::Taken(record) => self.taken(server, exchange, id, record),
            Outcome::Gone => Vote::Gone,
            Outcome::Full => Vote::Full,
            Outcome::Unsure => Vote::Unsure,
            _ => unreachable!("no attempt gets {outcome:?}"),
        };
        let quorum = self.quorum;
        let acquisition = self.acquisition(id);
        let is_held = acquisition.grant().is_some();
        let voter = &mut acquisition.votes[server];
        let has_stored_it = is_held || voter.ack().is_some() || matches!(vote, Vote::Ack(_));
        if voter.may_hold != MayHold::EvenAfterRefusal {
            voter.may_hold = if has_stored_it { MayHold::Yes } else { MayHold::No };
        }
        voter.vote = vote;
        if let Some(finding) = finding {
            acquisition.on_finding(server, finding, quorum);
        }
        self.tally(exchange.received, id, server);
    }

    /// Works out when it is worth asking again. Rule 5 is the script's to enforce.
    fn taken(&mut self, server: usize, exchange: Exchange, id: AcquisitionId, record: Record) -> Vote {
        let link = &mut self.links[server];
        let watch = link.view.epoch.clock.watch_for(record.length);
        let mut reading = record.free_at(watch.span);
        if self.acquisitions[&id].request.priority == Priority::First {
            reading = reading + link.turns.wait_for_lease(&mut self.rng);
        }
        let free_at = watch.trusts_at(exchange.received + reading.since(exchange.server_now), reading);
        if free_at <= exchange.received {
            link.checks.hasten();
        }
        Vote::Taken { is_live: record.is_live(exchange.server_now), record: Box::new(record), free_at }
    }
}

/// Whether an op that was sent for `owner` still speaks for the acquisition.
fn is_current(acquisition: &Acquisition, owner: Owner) -> bool {
    acquisition.owner == owner && acquisition.phase != Phase::Resting
}
