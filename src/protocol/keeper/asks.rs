//! The life of an ask: trying, waiting, holding and giving back.

use super::{Event, Keeper, set_timer};
use crate::protocol::Id;
use crate::protocol::link::Queue;
use crate::protocol::tenancy::{Ask, Grant, Loss, Phase, Seat, Tenancy, Verdict, Vote};
use crate::protocol::time::Moment;
use crate::protocol::wire::{Op, Priority, State};

/// The pause after the first undecided try, about one round trip.
const FIRST_PAUSE: u64 = 1_000;

impl Keeper {
    pub fn ask(&mut self, now: Moment, ask: Ask) -> Id {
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
        self.tenancies.insert(id, Tenancy::new(ask, now, self.links.len(), self.timing));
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
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        tenancy.stake.owner = owner;
        (tenancy.phase, tenancy.stirred) = (Phase::Asking { token: None }, false);
        set_timer(&mut self.timers, &mut tenancy.timer, id, None);
        self.lively.insert(id);
        for link in &mut self.links {
            link.enqueue(Queue::Asks, id);
        }
    }

    fn rest(&mut self, id: Id, until: Moment) {
        self.give_back(id, false);
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        tenancy.phase = Phase::Resting;
        set_timer(&mut self.timers, &mut tenancy.timer, id, Some(until));
    }

    fn give_back(&mut self, id: Id, leaving: bool) {
        let majority = self.majority();
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        let held = tenancy.grant().is_some();
        let ticket = if leaving && !held && self.lively.contains(&id) { tenancy.ticket } else { 0 };
        // Losers that woke each other would take turns on a free server for ever.
        let quiet = !held && tenancy.seats.iter().filter(|seat| seat.touched).count() < majority;
        let length = (!tenancy.is_renewed()).then_some(tenancy.stake.length);
        for (seat, link) in tenancy.seats.iter_mut().zip(&mut self.links) {
            let Seat { touched, .. } = std::mem::take(seat);
            if touched || ticket != 0 {
                let (name, owner) = (tenancy.stake.name.clone(), tenancy.stake.owner);
                link.give_back(Op::Release { name, owner, ticket, quiet, length });
            }
        }
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Tenancy> {
        self.leave_line(id);
        let mut tenancy = self.tenancies.remove(&id)?;
        set_timer(&mut self.timers, &mut tenancy.timer, id, None);
        self.lively.remove(&id);
        self.candidacy.take_if(|candidacy| *candidacy == id);
        if let Some(grant) = tenancy.grant() {
            self.unlist(id, grant.token, tenancy.held_since);
        }
        for link in &mut self.links {
            link.dequeue(id);
        }
        Some(tenancy)
    }

    fn leave_line(&mut self, id: Id) {
        let Some(tenancy) = self.tenancies.get(&id).filter(|tenancy| tenancy.waits) else { return };
        let Some(line) = self.lines.get_mut(&tenancy.stake.name) else { return };
        let Ok(place) = line.binary_search(&id) else { return };
        line.remove(place);
        match line.front().copied() {
            None => drop(self.lines.remove(&tenancy.stake.name)),
            Some(next) if place == 0 => self.try_now(next),
            Some(_) => {}
        }
    }

    /// Something changed in Redis, so a refusal of `id` may no longer stand.
    pub(super) fn stir(&mut self, id: Id) {
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        match tenancy.phase {
            Phase::Resting => self.try_now(id),
            Phase::Asking { .. } => tenancy.stirred = true,
            Phase::Held(_) => {}
        }
    }

    pub(super) fn tenancy_timer(&mut self, now: Moment, id: Id) {
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        tenancy.timer = None;
        match tenancy.phase {
            Phase::Resting => self.try_now(id),
            Phase::Asking { .. } => self.try_later(now, id),
            Phase::Held(_) => {
                self.events.push_back(Event::Lost(id, Loss::Expired));
                self.end(id);
            }
        }
    }

    fn try_later(&mut self, now: Moment, id: Id) {
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        let tries = tenancy.tries;
        tenancy.tries = tries.saturating_add(1);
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
        match self.tenancies.get(&id).map(|tenancy| tenancy.phase) {
            Some(Phase::Asking { token }) => self.tally_ask(now, id, token),
            Some(Phase::Held(grant)) => self.tally_held(id, grant, server),
            _ => {}
        }
    }

    fn tally_ask(&mut self, now: Moment, id: Id, chosen: Option<u64>) {
        let majority = self.majority();
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        match tenancy.verdict(now, chosen, majority) {
            Verdict::Open => {}
            Verdict::Won(grant) => self.hold(id, grant, now),
            Verdict::Confirm(token) => {
                if chosen.is_none() {
                    tenancy.phase = Phase::Asking { token: Some(token) };
                    set_timer(&mut self.timers, &mut tenancy.timer, id, Some(now + 2 * self.timing.timeout()));
                }
                for (seat, link) in tenancy.seats.iter().zip(&mut self.links) {
                    match seat.vote {
                        Vote::Stored(stored) if stored.token < token && !link.carries(id) => {
                            link.enqueue(Queue::Asks, id)
                        }
                        // The beat that follows the check confirms it.
                        Vote::Stored(stored) if now >= stored.grantable_until => link.check_now(),
                        _ => {}
                    }
                }
            }
            Verdict::Taken { record, live: true, .. } if !tenancy.waits => {
                self.events.push_back(Event::Taken(id, record));
                self.end(id);
            }
            Verdict::Taken { .. } | Verdict::Split if tenancy.stirred => self.try_now(id),
            // It has expired, and the check that can prove it is on its way.
            Verdict::Taken { free_at, .. } if free_at <= now => self.try_later(now, id),
            Verdict::Taken { free_at, .. } => {
                tenancy.tries = 0;
                self.rest(id, free_at);
            }
            Verdict::Full => {
                self.events.push_back(Event::Full(id));
                self.end(id);
            }
            Verdict::Split => {
                let mut seats = tenancy.seats.iter().zip(&self.links);
                if !seats.any(|(seat, link)| matches!(seat.vote, Vote::Silent) && link.connected) {
                    self.try_later(now, id);
                } else if tenancy.timer.is_none() {
                    // The rest may decide it, but a silent server must not hold up the next try.
                    let patience = (FIRST_PAUSE << (tenancy.tries.min(16) + 1)).min(self.timing.timeout());
                    set_timer(&mut self.timers, &mut tenancy.timer, id, Some(now + patience));
                }
            }
        }
    }

    fn hold(&mut self, id: Id, grant: Grant, now: Moment) {
        self.events.push_back(Event::Held(id, grant));
        if !self.tenancies[&id].is_renewed() {
            let tenancy = self.remove(id).expect("it has just won");
            return self.keep_granted(id, tenancy, grant, now);
        }
        self.leave_line(id);
        let tenancy = self.tenancies.get_mut(&id).expect("it has just won");
        (tenancy.phase, tenancy.held_since) = (Phase::Held(grant), now);
        set_timer(&mut self.timers, &mut tenancy.timer, id, Some(grant.deadline));
        for (seat, link) in tenancy.seats.iter().zip(&mut self.links) {
            if !matches!(seat.vote, Vote::Stored(stored) if stored.token == grant.token) {
                link.enqueue(Queue::Renewals, id);
            }
        }
        let name = tenancy.stake.name.clone();
        self.list(id, &name, grant.token, now);
    }

    fn tally_held(&mut self, id: Id, grant: Grant, server: usize) {
        let majority = self.majority();
        let Some(tenancy) = self.tenancies.get_mut(&id) else { return };
        let refusals = tenancy.count(|vote| matches!(vote, Vote::Refused | Vote::Taken { .. }));
        let revoked = matches!(&tenancy.seats[server].vote,
            Vote::Taken { record, .. } if record.state == State::Revoked && record.owner == tenancy.stake.owner);
        if revoked {
            return self.lose(id, Loss::Released);
        }
        if refusals >= majority {
            return self.lose(id, Loss::Taken);
        }
        let later = tenancy.deadline(grant.token, majority).filter(|deadline| *deadline > grant.deadline);
        if let Some(deadline) = later {
            let grant = Grant { deadline, ..grant };
            tenancy.phase = Phase::Held(grant);
            set_timer(&mut self.timers, &mut tenancy.timer, id, Some(deadline));
            self.events.push_back(Event::Held(id, grant));
        }
    }
}
