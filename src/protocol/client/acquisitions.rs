//! The life of an acquisition: trying, waiting, holding and giving back.

use std::time::Duration;

use super::Timer;
use super::{Event, FIRST_PAUSE, LeaseClient};
use crate::protocol::acquisition::{Acquire, Acquisition, Grant, Loss, MayHold, Phase, Verdict, Vote};
use crate::protocol::ids::{AcquisitionId, Owner, Ticket, Token};
use crate::protocol::time::Moment;
use crate::protocol::wire::{Announce, Kind, Op, Priority, State, Wait, semaphore_of};

/// The next waiter for a lock that this agent has just won asks after this long, or as the lock is released.
const BRIEF_HOLD: Duration = Duration::from_millis(5);

impl LeaseClient {
    pub fn acquire(&mut self, now: Moment, request: Acquire) -> AcquisitionId {
        let (id, owner) = (AcquisitionId(self.next_id()), Owner(self.random_id()));
        let mut is_first = true;
        if request.wait != Wait::No {
            let line = self.lines.entry(request.name.clone()).or_default();
            is_first = line.is_empty();
            line.push_back(id);
        }
        if request.priority == Priority::First {
            self.candidacy = Some(id);
        }
        self.acquisitions.insert(id, Acquisition::new(request, owner, now, self.quorum, self.timing));
        if is_first {
            self.begin_attempt(id);
        }
        id
    }

    /// Ends an acquisition, and gives back whatever it got. Nobody may be told yes after this.
    /// It may have ended already.
    pub fn release(&mut self, id: AcquisitionId) {
        if self.own.contains_key(&id) {
            self.give_back_own(id);
        } else if let Some(acquisition) = self.acquisitions.get(&id) {
            let is_in_line = matches!(acquisition.phase, Phase::Resting | Phase::Trying { .. });
            self.give_back(id, acquisition.request.ticket().filter(|_| is_in_line));
            let acquisition = self.remove_acquisition(id);
            if acquisition.grant().is_some() {
                self.retry_first_in_line(&acquisition.request.name);
            }
        }
    }

    pub(super) fn acquisition(&mut self, id: AcquisitionId) -> &mut Acquisition {
        self.acquisitions.get_mut(&id).expect("the acquisition has not ended")
    }

    /// Rule 2: each attempt has a new owner, so that no late message about the last can touch it.
    pub(super) fn begin_attempt(&mut self, id: AcquisitionId) {
        self.give_back(id, None);
        let owner = Owner(self.random_id());
        let acquisition = self.acquisition(id);
        acquisition.owner = owner;
        acquisition.phase = Phase::Trying { token: None, is_outdated: false };
        self.timers.clear(Timer::Acquisition(id));
        for link in &mut self.links {
            link.outbox.queue(id, &self.acquisitions[&id]);
        }
    }

    fn rest_until(&mut self, id: AcquisitionId, until: Moment) {
        self.give_back(id, None);
        self.acquisition(id).phase = Phase::Resting;
        self.timers.set(Timer::Acquisition(id), until);
    }

    fn back_off(&mut self, now: Moment, id: AcquisitionId) {
        let acquisition = self.acquisition(id);
        let tries = acquisition.tries;
        acquisition.tries = tries.saturating_add(1);
        let has_rivals = acquisition.acks().count() > 0;
        let pause = self.pause(if has_rivals { self.round_trip() } else { FIRST_PAUSE }, tries);
        self.rest_until(id, now + pause);
    }

    /// Something changed in Redis, so a refusal of `id` may no longer stand.
    pub(super) fn retry(&mut self, id: AcquisitionId) {
        match &mut self.acquisition(id).phase {
            Phase::Resting => self.begin_attempt(id),
            Phase::Trying { is_outdated, .. } => *is_outdated = true,
            Phase::Queued | Phase::Held { .. } => {}
        }
    }

    /// After this agent's own release, the next try goes out in the same call.
    pub(super) fn retry_first_in_line(&mut self, name: &str) {
        if let Some(first) = self.first_in_line(name) {
            self.retry(first);
        }
    }

    fn first_in_line(&self, name: &str) -> Option<AcquisitionId> {
        self.lines.get(name)?.front().copied()
    }

    /// Rule 2: releases the present attempt wherever it may be stored, and forgets its votes.
    fn give_back(&mut self, id: AcquisitionId, ticket: Option<Ticket>) {
        let acquisition = self.acquisitions.get_mut(&id).expect("the acquisition has not ended");
        let announce = if acquisition.grant().is_none() && !self.quorum.is_majority(acquisition.most_stored()) {
            // Losers that woke each other would take turns on a free server for ever.
            Announce::Never
        } else if acquisition.request.priority == Priority::First {
            Announce::Always
        } else {
            Announce::IfAwaited
        };
        let (name, owner, fixed_length) = (&acquisition.name, acquisition.owner, acquisition.request.length);
        for (server, link) in acquisition.votes.iter().zip(&mut self.links) {
            if server.may_hold != MayHold::No || ticket.is_some() {
                link.outbox.give_back(Op::Release { name: name.clone(), owner, ticket, announce, fixed_length });
            }
        }
        acquisition.forget_votes();
    }

    pub(super) fn remove_acquisition(&mut self, id: AcquisitionId) -> Acquisition {
        self.leave_line(id);
        let acquisition = self.acquisitions.remove(&id).expect("the acquisition has not ended");
        self.timers.clear(Timer::Acquisition(id));
        self.candidacy.take_if(|candidacy| *candidacy == id);
        if let Phase::Held { grant, since } = acquisition.phase {
            self.unindex(id, grant.token, since);
        }
        for link in &mut self.links {
            link.outbox.withdraw(id);
        }
        acquisition
    }

    fn leave_line(&mut self, id: AcquisitionId) {
        let acquisition = &self.acquisitions[&id];
        if acquisition.request.wait == Wait::No || acquisition.grant().is_some() {
            return;
        }
        let name = &acquisition.request.name;
        let line = self.lines.get_mut(name).expect("a waiter has a line");
        let place = line.binary_search(&id).expect("a waiter is in its line");
        line.remove(place);
        match line.front().copied() {
            None => drop(self.lines.remove(name)),
            Some(next) if place == 0 => self.begin_attempt(next),
            Some(_) => {}
        }
    }

    pub(super) fn on_acquisition_timer(&mut self, now: Moment, id: AcquisitionId) {
        match self.acquisition(id).phase {
            Phase::Resting => self.begin_attempt(id),
            Phase::Trying { .. } => self.back_off(now, id),
            // Rule 1.
            Phase::Held { .. } => {
                self.events.push_back(Event::Lost(id, Loss::Expired));
                self.release(id);
            }
            Phase::Queued => unreachable!("a queued acquisition has no timer"),
        }
    }

    /// Acts on the votes for `id` after `server` has cast one.
    pub(super) fn tally(&mut self, now: Moment, id: AcquisitionId, server: usize) {
        match self.acquisition(id).phase {
            Phase::Trying { token, is_outdated } => self.tally_attempt(now, id, token, is_outdated),
            Phase::Held { grant, since } => self.tally_renewal(id, grant, since, server),
            Phase::Queued | Phase::Resting => unreachable!("only an attempt or a renewal gets votes"),
        }
    }

    fn tally_attempt(&mut self, now: Moment, id: AcquisitionId, chosen: Option<Token>, is_outdated: bool) {
        let acquisition = &self.acquisitions[&id];
        match acquisition.verdict(now, chosen, self.quorum) {
            Verdict::Open => {}
            Verdict::Won(grant) => self.win(now, id, grant),
            Verdict::Confirm(token) => {
                if chosen.is_none() {
                    self.acquisition(id).phase = Phase::Trying { token: Some(token), is_outdated };
                    self.timers.set(Timer::Acquisition(id), now + 2 * self.timing.timeout());
                }
                self.confirm(now, id, token);
            }
            Verdict::Taken { record, is_live: true, .. } if acquisition.request.wait == Wait::No => {
                self.events.push_back(Event::Taken(id, record));
                self.release(id);
            }
            Verdict::Taken { .. } if is_outdated => self.begin_attempt(id),
            // Rivals that each give back a share would wake each other for ever, so one with a share hurries only once.
            Verdict::Split if is_outdated && (acquisition.tries == 0 || acquisition.acks().count() == 0) => {
                let acquisition = self.acquisition(id);
                acquisition.tries = acquisition.tries.max(1);
                self.begin_attempt(id);
            }
            // It has expired, and the check that can prove it is on its way.
            Verdict::Taken { free_at, .. } if free_at <= now => self.back_off(now, id),
            Verdict::Taken { free_at, .. } => {
                self.acquisition(id).tries = 0;
                self.rest_until(id, free_at);
            }
            Verdict::Full => {
                self.events.push_back(Event::Full(id));
                self.release(id);
            }
            Verdict::Split => self.await_other_votes(now, id),
        }
    }

    /// Brings each server that granted to `token`, on a word that is fresh enough.
    fn confirm(&mut self, now: Moment, id: AcquisitionId, token: Token) {
        let acquisition = &self.acquisitions[&id];
        for (server, link) in acquisition.votes.iter().zip(&mut self.links) {
            match server.ack() {
                Some(ack) if ack.token < token && !link.carries(id) => link.outbox.queue(id, acquisition),
                // The refresh that follows the check confirms it.
                Some(ack) if !ack.is_grantable(now) => link.checks.hasten(),
                _ => {}
            }
        }
    }

    /// The rest may decide it, but a silent server must not hold up the next attempt.
    fn await_other_votes(&mut self, now: Moment, id: AcquisitionId) {
        let acquisition = &self.acquisitions[&id];
        let mut servers = acquisition.votes.iter().zip(&self.links);
        if !servers.any(|(server, link)| matches!(server.vote, Vote::Silent) && link.is_connected()) {
            return self.back_off(now, id);
        }
        if self.timers.get(Timer::Acquisition(id)).is_none() {
            let patience = (self.round_trip() * (2 << acquisition.tries.min(16))).min(self.timing.timeout());
            self.timers.set(Timer::Acquisition(id), now + patience);
        }
    }

    fn win(&mut self, now: Moment, id: AcquisitionId, grant: Grant) {
        assert!(now < grant.deadline, "a grant is made before its deadline");
        self.events.push_back(Event::Held(id, grant));
        self.give_up_place(id);
        let Acquisition { request, name, .. } = &self.acquisitions[&id];
        // A semaphore may have another permit for the next.
        let is_all_taken = request.wait != Wait::No && request.name == *name;
        let name = name.clone();
        self.hold(now, id, grant);
        if let Some(next) = self.first_in_line(&name).filter(|_| is_all_taken) {
            self.rest_until(next, now + BRIEF_HOLD);
        }
    }

    fn hold(&mut self, now: Moment, id: AcquisitionId, grant: Grant) {
        if self.acquisitions[&id].request.kind != Kind::Renewed {
            let acquisition = self.remove_acquisition(id);
            return self.keep_granted(now, id, acquisition, grant);
        }
        self.leave_line(id);
        self.acquisition(id).phase = Phase::Held { grant, since: now };
        self.timers.set(Timer::Acquisition(id), grant.deadline);
        let acquisition = &self.acquisitions[&id];
        for (server, link) in acquisition.votes.iter().zip(&mut self.links) {
            if !server.stores(grant.token) {
                link.outbox.queue(id, acquisition);
            }
        }
        self.index(id, grant.token, now, acquisition.request.is_listed);
    }

    /// A quorum's servers keep a waiter's place in a semaphore's line, as none can tell that it has won.
    fn give_up_place(&mut self, id: AcquisitionId) {
        let Acquisition { name, request, .. } = &self.acquisitions[&id];
        let (name, ticket) = (name.clone(), request.ticket());
        if self.quorum.servers > 1 && ticket.is_some() && semaphore_of(&name).is_some() {
            // An owner that holds nothing.
            let owner = Owner(self.random_id());
            let withdrawal = Op::Release { name, owner, ticket, announce: Announce::Never, fixed_length: None };
            self.links.iter_mut().for_each(|link| link.outbox.give_back(withdrawal.clone()));
        }
    }

    /// Rule 4: outside a hold-back, a record that no longer names the holder is a loss.
    fn tally_renewal(&mut self, id: AcquisitionId, grant: Grant, since: Moment, server: usize) {
        let acquisition = &self.acquisitions[&id];
        if let Vote::Taken { record, .. } = &acquisition.votes[server].vote
            && record.state == State::Revoked
            && record.owner == acquisition.owner
        {
            return self.lose(id, Loss::Released);
        }
        if self.quorum.is_majority(acquisition.count(|vote| matches!(vote, Vote::Gone | Vote::Taken { .. }))) {
            return self.lose(id, Loss::Taken);
        }
        if let Some(deadline) = acquisition.deadline(grant.token, self.quorum)
            && deadline > grant.deadline
        {
            let grant = Grant { deadline, ..grant };
            self.acquisition(id).phase = Phase::Held { grant, since };
            self.timers.set(Timer::Acquisition(id), deadline);
            self.events.push_back(Event::Held(id, grant));
        }
    }
}
