//! The limit on docs/guarantees.md: a long lease survives a loss only through an agent that has it.
//!
//! This goes by the faults alone, and never asks an agent what it has.

use std::ops::Range;

use crate::world::{LEASE, Time};

/// A fixed lease, or the release of one, as one agent answered it.
#[derive(Clone, Copy, Debug)]
pub struct Answered {
    pub agent: usize,
    pub lease: Time,
    pub at: Time,
    /// A claim still counts when it is written back after the hold-back.
    pub is_claim: bool,
}

#[derive(Default)]
pub struct Excuses {
    /// From when a server may have forgotten something, to when it was back.
    pub losses: Vec<Range<Time>>,
    /// When an agent could not reach Redis.
    pub absences: Vec<(usize, Range<Time>)>,
    /// From the end of an agent's process to the start of the next.
    pub restarts: Vec<(usize, Range<Time>)>,
}

/// The end of the last stretch of `length` in `span` that none of `disturbances` touches.
pub fn last_calm(span: Range<Time>, length: Time, disturbances: impl Iterator<Item = Range<Time>>) -> Option<Time> {
    let mut disturbances: Vec<_> = disturbances.collect();
    disturbances.sort_by_key(|disturbance| std::cmp::Reverse(disturbance.end));
    let mut end = span.end;
    for disturbance in disturbances {
        if disturbance.end + length <= end {
            break;
        }
        end = end.min(disturbance.start);
    }
    (span.start + length <= end).then_some(end)
}

impl Excuses {
    pub fn on_loss(&mut self, span: Range<Time>) {
        self.losses.push(span);
    }

    pub fn on_absence(&mut self, agent: usize, span: Range<Time>) {
        self.absences.push((agent, span));
    }

    pub fn on_process_end(&mut self, agent: usize, at: Time, restart: Time) {
        self.restarts.push((agent, at..restart));
    }

    /// Whether a hold-back may be running at `time`, or write-backs be on their way.
    pub fn is_recovering(&self, time: Time) -> bool {
        self.losses.iter().any(|loss| (loss.start..loss.end + LEASE + LEASE / 2).contains(&time))
    }

    /// Whether some loss up to `now` found no agent that had it.
    pub fn may_be_forgotten(&self, answered: Answered, now: Time) -> bool {
        // An answer can rest on a check from before the loss, but on none older than half a lease.
        let mut losses = self.losses.iter().filter(|loss| answered.at <= loss.start + answered.lease / 2);
        losses.any(|loss| !self.was_written_back(answered, loss, now) && !self.was_copied(answered, loss))
    }

    /// Half a lease undisturbed is enough to give up on a call, connect again and write back.
    fn was_written_back(&self, answered: Answered, loss: &Range<Time>, now: Time) -> bool {
        let ends = self.restarts.iter().filter(|(agent, down)| *agent == answered.agent && down.start >= answered.at);
        let process_end = ends.map(|(_, down)| down.start).min().unwrap_or(Time::MAX);
        let hold_back_end = loss.end + answered.lease;
        let last_chance = if answered.is_claim { now.max(hold_back_end) } else { hold_back_end };
        let absences = self.absences.iter().filter(|(agent, _)| *agent == answered.agent);
        let outages = self.losses.iter().filter(|other| !other.is_empty()).cloned();
        let disturbances = absences.map(|(_, span)| span.clone()).chain(outages);
        last_calm(loss.end..last_chance.min(process_end), answered.lease / 2, disturbances).is_some()
    }

    /// After two calm leases two agents have it, so it survives if no more than one was away since.
    fn was_copied(&self, answered: Answered, loss: &Range<Time>) -> bool {
        let others = self.losses.iter().filter(|other| other.start != loss.start);
        let hold_backs = others.map(|other| other.start..other.end + 2 * LEASE);
        let disturbances = self.absences.iter().map(|(_, span)| span.clone()).chain(hold_backs.clone());
        let Some(copied) = last_calm(answered.at..loss.start, 2 * LEASE, disturbances) else { return false };
        let since_copied = |span: &Range<Time>| span.end >= copied && span.start <= loss.end + LEASE;
        let mut away = self.absences.iter().filter(|(_, span)| since_copied(span)).map(|(agent, _)| *agent);
        let first = away.next();
        away.all(|agent| Some(agent) == first) && !hold_backs.clone().any(|span| since_copied(&span))
    }
}

#[test]
fn an_absence_excuses_only_a_loss_that_it_meets() {
    let answered = Answered { agent: 0, lease: LEASE, at: 0, is_claim: false };
    let excuses = |absences: &[(usize, Range<Time>)]| Excuses {
        losses: vec![5 * LEASE..5 * LEASE; 1],
        absences: absences.into(),
        restarts: Vec::new(),
    };
    let is_excused = |absences, answered| excuses(absences).may_be_forgotten(answered, 9 * LEASE);
    let (before, during) = ([(0, LEASE..4 * LEASE)], [(0, LEASE..6 * LEASE)]);
    let (once_copied, with_the_copier) =
        ([(0, 3 * LEASE..6 * LEASE)], [0, 1].map(|agent| (agent, 3 * LEASE..6 * LEASE)));
    assert!(!is_excused(&before, answered));
    assert!(is_excused(&during, answered));
    assert!(!is_excused(&during, Answered { is_claim: true, ..answered }), "it was written back late");
    assert!(!is_excused(&once_copied, answered));
    assert!(is_excused(&with_the_copier, answered));
}
