//! Which permit an acquisition asks for. Rule 15.
//!
//! Each server offers the first free permit from the one that it is asked for. Counting holders on each would not
//! do, as three holders can each have a different majority of a limit of two. So a majority must offer the same one.

use super::quorum::Quorum;
use super::wire::{Limit, Name, Permit};

pub struct PermitSearch {
    lock: Name,
    asked: Permit,
    /// What each server has offered to this attempt.
    offers: Box<[Option<Permit>]>,
    is_agreed: bool,
}

impl PermitSearch {
    /// Rivals that start from different places seldom meet.
    pub fn new(lock: Name, limit: Limit, random: u64, quorum: Quorum) -> Self {
        let asked = Permit { limit, number: (random % u64::from(limit.get())) as u16 + 1 };
        Self { lock, asked, offers: vec![None; quorum.servers].into(), is_agreed: false }
    }

    /// That of the agreed permit, or else of the one to ask for.
    pub fn name(&self) -> Name {
        self.asked.name(&self.lock)
    }

    pub fn is_agreed(&self) -> bool {
        self.is_agreed
    }

    pub fn on_offer(&mut self, server: usize, offer: Permit, quorum: Quorum) {
        self.offers[server] = Some(offer);
        if !self.is_agreed && quorum.is_majority(self.offers.iter().filter(|other| **other == Some(offer)).count()) {
            (self.asked, self.is_agreed) = (offer, true);
        }
    }

    pub fn has_offered(&self, server: usize) -> bool {
        self.offers[server].is_some()
    }

    /// Whether the server offered another permit than the agreed one.
    pub fn is_outvoted(&self, server: usize) -> bool {
        self.is_agreed && self.offers[server].is_some_and(|offer| offer != self.asked)
    }

    /// The next attempt starts from the furthest offer, as some server has refused each permit before that.
    pub fn start_over(&mut self) {
        let offers = self.offers.iter_mut().filter_map(Option::take);
        self.asked = offers.max_by_key(|offer| offer.places_after(self.asked)).unwrap_or(self.asked);
        self.is_agreed = false;
    }
}
