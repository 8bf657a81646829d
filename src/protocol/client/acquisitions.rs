//! The life of an ask: trying, waiting, holding and giving back.

use super::{Event, LeaseClient, set_timer};
use crate::protocol::Id;
use crate::protocol::acquisition::{Acquire, Acquisition, Grant, Loss, Phase, ServerVote, Verdict, Vote};
use crate::protocol::link::Queue;
use crate::protocol::time::Moment;
use crate::protocol::wire::{Op, Priority, State};

/// The pause after the first undecided try, about one round trip.
const FIRST_PAUSE: u64 = 1_000;

impl LeaseClient {
    pub fn acquire(&mut self, now: Moment, ask: Acquire) -> Id {
        let id = self.next_id();
        let mut first = true;
        if ask.waits {
            let line = self.lines.entry(ask.name.clone()).or_default();
            first = line.is_empty();
            line.push_back(id);
        }
        if ask.priority == Priority::First {
            self.candidacy = Some(id);
        }
        self.acquisitions.insert(id, Acquisition::new(ask, now, self.links.len(), self.timing));
        if first {
            self.try_now(id);
        }
        id
    }

    /// Ends an ask or a question, and gives back whatever it got. Nobody may be told yes after this.
    pub fn end(&mut self, id: Id) {
        self.end_query(id);
        self.give_back_own(id);
        self.give_back(id, true);
        self.remove(id);
    }

    /// Starts a new attempt, with a new owner, so that no late message about the last can touch it.
    pub(super) fn try_now(&mut self, id: Id) {
        self.give_back(id, false);
        let owner = self.random_id();
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        acquisition.attempt.owner = owner;
        (acquisition.phase, acquisition.stirred) = (Phase::Asking { token: None }, false);
        set_timer(&mut self.timers, &mut acquisition.timer, id, None);
        self.active.insert(id);
        for link in &mut self.links {
            link.enqueue(Queue::Asks, id);
        }
    }

    fn rest(&mut self, id: Id, until: Moment) {
        self.give_back(id, false);
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        acquisition.phase = Phase::Resting;
        set_timer(&mut self.timers, &mut acquisition.timer, id, Some(until));
    }

    fn give_back(&mut self, id: Id, leaving: bool) {
        let majority = self.majority();
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        let held = acquisition.grant().is_some();
        let ticket = if leaving && !held && self.active.contains(&id) { acquisition.ticket } else { 0 };
        // Losers that woke each other would take turns on a free server for ever.
        let quiet = !held && acquisition.seats.iter().filter(|seat| seat.touched).count() < majority;
        let length = (!acquisition.is_renewed()).then_some(acquisition.attempt.length);
        for (seat, link) in acquisition.seats.iter_mut().zip(&mut self.links) {
            let ServerVote { touched, .. } = std::mem::take(seat);
            if touched || ticket != 0 {
                let (name, owner) = (acquisition.attempt.name.clone(), acquisition.attempt.owner);
                link.give_back(Op::Release { name, owner, ticket, quiet, length });
            }
        }
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Acquisition> {
        self.leave_line(id);
        let mut acquisition = self.acquisitions.remove(&id)?;
        set_timer(&mut self.timers, &mut acquisition.timer, id, None);
        self.active.remove(&id);
        self.candidacy.take_if(|candidacy| *candidacy == id);
        if let Some(grant) = acquisition.grant() {
            self.unlist(id, grant.token, acquisition.held_since);
        }
        for link in &mut self.links {
            link.dequeue(id);
        }
        Some(acquisition)
    }

    fn leave_line(&mut self, id: Id) {
        let Some(acquisition) = self.acquisitions.get(&id).filter(|acquisition| acquisition.waits) else { return };
        let Some(line) = self.lines.get_mut(&acquisition.attempt.name) else { return };
        let Ok(place) = line.binary_search(&id) else { return };
        line.remove(place);
        match line.front().copied() {
            None => drop(self.lines.remove(&acquisition.attempt.name)),
            Some(next) if place == 0 => self.try_now(next),
            Some(_) => {}
        }
    }

    /// Something changed in Redis, so a refusal of `id` may no longer stand.
    pub(super) fn retry(&mut self, id: Id) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        match acquisition.phase {
            Phase::Resting => self.try_now(id),
            Phase::Asking { .. } => acquisition.stirred = true,
            Phase::Held(_) => {}
        }
    }

    pub(super) fn tenancy_timer(&mut self, now: Moment, id: Id) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        acquisition.timer = None;
        match acquisition.phase {
            Phase::Resting => self.try_now(id),
            Phase::Asking { .. } => self.try_later(now, id),
            Phase::Held(_) => {
                self.events.push_back(Event::Lost(id, Loss::Expired));
                self.end(id);
            }
        }
    }

    fn try_later(&mut self, now: Moment, id: Id) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        let tries = acquisition.tries;
        acquisition.tries = tries.saturating_add(1);
        let pause = self.pause(FIRST_PAUSE, tries);
        self.rest(id, now + pause);
    }

    pub(super) fn lose(&mut self, id: Id, loss: Loss) {
        self.events.push_back(Event::Lost(id, loss));
        self.remove(id);
        self.forget_own(id);
    }

    /// Acts on the votes for `id` after `server` has cast one.
    pub(super) fn tally(&mut self, now: Moment, id: Id, server: usize) {
        match self.acquisitions.get(&id).map(|acquisition| acquisition.phase) {
            Some(Phase::Asking { token }) => self.tally_ask(now, id, token),
            Some(Phase::Held(grant)) => self.tally_held(id, grant, server),
            _ => {}
        }
    }

    fn tally_ask(&mut self, now: Moment, id: Id, chosen: Option<u64>) {
        let majority = self.majority();
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        match acquisition.verdict(now, chosen, majority) {
            Verdict::Open => {}
            Verdict::Won(grant) => self.hold(id, grant, now),
            Verdict::Confirm(token) => {
                if chosen.is_none() {
                    acquisition.phase = Phase::Asking { token: Some(token) };
                    set_timer(&mut self.timers, &mut acquisition.timer, id, Some(now + 2 * self.timing.timeout()));
                }
                for (seat, link) in acquisition.seats.iter().zip(&mut self.links) {
                    match seat.vote {
                        Vote::Ack(stored) if stored.token < token && !link.carries(id) => link.enqueue(Queue::Asks, id),
                        // The beat that follows the check confirms it.
                        Vote::Ack(stored) if now >= stored.grantable_until => link.check_now(),
                        _ => {}
                    }
                }
            }
            Verdict::Taken { record, live: true, .. } if !acquisition.waits => {
                self.events.push_back(Event::Taken(id, record));
                self.end(id);
            }
            Verdict::Taken { .. } | Verdict::Split if acquisition.stirred => self.try_now(id),
            // It has expired, and the check that can prove it is on its way.
            Verdict::Taken { free_at, .. } if free_at <= now => self.try_later(now, id),
            Verdict::Taken { free_at, .. } => {
                acquisition.tries = 0;
                self.rest(id, free_at);
            }
            Verdict::Full => {
                self.events.push_back(Event::Full(id));
                self.end(id);
            }
            Verdict::Split => {
                let mut seats = acquisition.seats.iter().zip(&self.links);
                if !seats.any(|(seat, link)| matches!(seat.vote, Vote::Silent) && link.connected) {
                    self.try_later(now, id);
                } else if acquisition.timer.is_none() {
                    // The rest may decide it, but a silent server must not hold up the next try.
                    let patience = (FIRST_PAUSE << (acquisition.tries.min(16) + 1)).min(self.timing.timeout());
                    set_timer(&mut self.timers, &mut acquisition.timer, id, Some(now + patience));
                }
            }
        }
    }

    fn hold(&mut self, id: Id, grant: Grant, now: Moment) {
        self.events.push_back(Event::Held(id, grant));
        if !self.acquisitions[&id].is_renewed() {
            let acquisition = self.remove(id).expect("it has just won");
            return self.keep_granted(id, acquisition, grant, now);
        }
        self.leave_line(id);
        let acquisition = self.acquisitions.get_mut(&id).expect("it has just won");
        (acquisition.phase, acquisition.held_since) = (Phase::Held(grant), now);
        set_timer(&mut self.timers, &mut acquisition.timer, id, Some(grant.deadline));
        for (seat, link) in acquisition.seats.iter().zip(&mut self.links) {
            if !matches!(seat.vote, Vote::Ack(stored) if stored.token == grant.token) {
                link.enqueue(Queue::Renewals, id);
            }
        }
        let name = acquisition.attempt.name.clone();
        self.list(id, &name, grant.token, now);
    }

    fn tally_held(&mut self, id: Id, grant: Grant, server: usize) {
        let majority = self.majority();
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        let refusals = acquisition.count(|vote| matches!(vote, Vote::Refused | Vote::Taken { .. }));
        let revoked = matches!(&acquisition.seats[server].vote,
            Vote::Taken { record, .. } if record.state == State::Revoked && record.owner == acquisition.attempt.owner);
        if revoked {
            return self.lose(id, Loss::Released);
        }
        if refusals >= majority {
            return self.lose(id, Loss::Taken);
        }
        let later = acquisition.deadline(grant.token, majority).filter(|deadline| *deadline > grant.deadline);
        if let Some(deadline) = later {
            let grant = Grant { deadline, ..grant };
            acquisition.phase = Phase::Held(grant);
            set_timer(&mut self.timers, &mut acquisition.timer, id, Some(deadline));
            self.events.push_back(Event::Held(id, grant));
        }
    }
}
