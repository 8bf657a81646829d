//! Which permit an acquisition asks for, and when all are taken. Rule 15.
//!
//! Each server offers the first free permit from the one that it is asked for. Counting holders on each would not
//! do, as three holders can each have a different majority of a limit of two. So a majority must offer the same one.

use super::acquisition::{Verdict, Vote};
use super::ids::Owner;
use super::quorum::Quorum;
use super::wire::{Limit, Name, Permit};

/// What one server has said to an attempt.
#[derive(Clone, Default)]
pub struct Finding {
    pub owners: Vec<Option<Owner>>,
    /// The vote that the permit which ends first would give, were it a lock.
    pub first_to_end: Vote,
    pub offer: Option<Permit>,
}

pub struct PermitSearch {
    lock: Name,
    asked: Permit,
    findings: Box<[Finding]>,
    is_agreed: bool,
}

impl PermitSearch {
    /// Rivals that start from different places seldom meet.
    pub fn new(lock: Name, limit: Limit, random: u64, quorum: Quorum) -> Self {
        let asked = Permit { limit, number: (random % u64::from(limit.get())) as u16 + 1 };
        Self { lock, asked, findings: vec![Finding::default(); quorum.servers].into(), is_agreed: false }
    }

    /// That of the agreed permit, or else of the one to ask for.
    pub fn name(&self) -> Name {
        self.asked.name(&self.lock)
    }

    pub fn is_agreed(&self) -> bool {
        self.is_agreed
    }

    pub fn on_finding(&mut self, server: usize, finding: Finding, quorum: Quorum) {
        let offer = finding.offer;
        self.findings[server] = finding;
        if let Some(offer) = offer
            && !self.is_agreed
            && quorum.is_majority(self.offers().filter(|other| *other == offer).count())
        {
            (self.asked, self.is_agreed) = (offer, true);
        }
    }

    fn offers(&self) -> impl Iterator<Item = Permit> + Clone {
        self.findings.iter().filter_map(|finding| finding.offer)
    }

    /// How many offers are for other permits than the most offered one.
    pub fn scattered(&self) -> usize {
        self.offers().count() - most_alike(self.offers())
    }

    /// Whether the server offered another permit than the agreed one.
    pub fn is_outvoted(&self, server: usize) -> bool {
        self.is_agreed && self.findings[server].offer.is_some_and(|offer| offer != self.asked)
    }

    /// A refusal, if a majority names one holder for each permit. No one server need have them all, and one that has
    /// may be counting rivals' losing attempts.
    pub fn all_taken(&self, quorum: Quorum) -> Option<Verdict> {
        let is_held = |place: usize| {
            quorum.is_majority(most_alike(self.findings.iter().filter_map(|finding| *finding.owners.get(place)?)))
        };
        if !(0..usize::from(self.asked.limit.get())).all(is_held) {
            return None;
        }
        let ends = self.findings.iter().filter_map(|finding| match &finding.first_to_end {
            Vote::Taken { record, is_live, free_at } => Some((record, *is_live, *free_at)),
            _ => None,
        });
        let (record, is_live, free_at) = ends.min_by_key(|(_, _, free_at)| *free_at)?;
        Some(Verdict::Taken { record: (**record).clone(), is_live, free_at })
    }

    /// The next attempt starts from the furthest offer, as some server has refused each permit before that.
    pub fn start_over(&mut self) {
        self.asked = self.offers().max_by_key(|offer| offer.places_after(self.asked)).unwrap_or(self.asked);
        self.findings.fill(Finding::default());
        self.is_agreed = false;
    }
}

fn most_alike<T: PartialEq>(values: impl Iterator<Item = T> + Clone) -> usize {
    values.clone().map(|value| values.clone().filter(|other| *other == value).count()).max().unwrap_or(0)
}
