//! How a follower among hundreds spares Redis. This changes when it asks, never what it may conclude.

use super::time::{Micros, Moment, Timing};
use super::wire::{Hint, LEADER};

/// About 120 followers.
const SMALLEST: u64 = 32;
/// Spreads the crowd so that a few answer in each millisecond, and the first at once.
const PAUSE_PER_ASKER: Micros = 1_000;
const MOST_CHECKS_SKIPPED: u32 = 15;

#[derive(Default)]
pub struct Crowd {
    pub askers: u64,
    checks_skipped: u32,
    put_off: Vec<Hint>,
    pub turn: Option<Moment>,
}

impl Crowd {
    /// A leader that renews on this server has itself found it to be the primary.
    pub fn may_skip_check(&self) -> bool {
        self.askers >= SMALLEST && self.checks_skipped < MOST_CHECKS_SKIPPED
    }

    pub fn count_check(&mut self, skipped: bool) {
        self.checks_skipped = if skipped { self.checks_skipped + 1 } else { 0 };
    }

    /// Keeps a notice that every follower would act on until this one's turn. Returns any other.
    pub fn put_off(&mut self, notice: Hint, now: Moment, timing: Timing, rng: &mut fastrand::Rng) -> Option<Hint> {
        if self.askers < SMALLEST || matches!(&notice, Hint::Freed { name, .. } if &**name != LEADER) {
            return Some(notice);
        }
        self.turn.get_or_insert_with(|| now + rng.u64(..=(self.askers * PAUSE_PER_ASKER).min(timing.beat() / 4)));
        if !self.put_off.contains(&notice) {
            self.put_off.push(notice);
        }
        None
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Hint> {
        self.turn.take_if(|turn| *turn <= now).map(|_| std::mem::take(&mut self.put_off)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_waits_its_turn_and_never_for_a_lock() {
        let (timing, mut rng) = (Timing { lease: 5_000_000 }, fastrand::Rng::with_seed(1));
        let freed = |name: &str| Hint::Freed { name: name.into(), token: 1, owner: 1 };
        for (askers, name, waits) in [(5, LEADER, false), (500, "l:db", false), (500, LEADER, true)] {
            let mut crowd = Crowd { askers, ..Crowd::default() };
            assert_eq!(crowd.put_off(freed(name), Moment(0), timing, &mut rng).is_none(), waits);
            assert_eq!(crowd.take_due(Moment(0)), []);
            assert_eq!(crowd.take_due(Moment(timing.beat() / 4)), Vec::from_iter(waits.then(|| freed(name))));
        }
    }
}
