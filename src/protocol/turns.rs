//! Who asks first, and how followers in a large group spare Redis. Rule 11.
//!
//! This changes when an agent asks, never what it may conclude.

use std::time::Duration;

use super::ids::AgentId;
use super::time::{Moment, ServerTime, Timing, micros, up_to};
use super::wire::{Hint, Roster};

/// From this many members on, followers that are not next in rank spread their calls and skip checks.
const LARGE_GROUP: u32 = 120;
/// So that a few followers call in each millisecond.
const SPREAD_PER_MEMBER: Duration = Duration::from_micros(250);
/// A turn is 25 ms at the default lease: a few round trips, and little to lose to a dead successor.
const TURNS_PER_LEASE: u32 = 200;
const HEAD_START: Duration = Duration::from_millis(1);
/// A crowd's routine calls come in this many bursts a lease. Redis serves a burst with one wake-up and warm caches.
const BURSTS_PER_LEASE: u32 = 50;
const MOST_CHECKS_SKIPPED: u32 = 15;

pub struct Turns {
    agent: AgentId,
    timing: Timing,
    pub roster: Roster,
    checks_skipped: u32,
    /// Hints to act on then.
    put_off: Option<(Moment, Vec<Hint>)>,
}

impl Turns {
    pub fn new(agent: AgentId, timing: Timing) -> Self {
        Self { agent, timing, roster: Roster::default(), checks_skipped: 0, put_off: None }
    }

    fn is_in_crowd(&self) -> bool {
        self.roster.count >= LARGE_GROUP && !self.roster.successors.contains(&self.agent)
    }

    /// How long to let the others go first once the observed lease is free.
    pub fn wait_for_lease(&self, rng: &mut fastrand::Rng) -> Duration {
        self.timing.lease / TURNS_PER_LEASE * self.ahead() + self.wait_for_news(rng)
    }

    /// For news that can come with a release, so that the first successor's call does not queue behind another.
    pub fn wait_behind_successor(&self, rng: &mut fastrand::Rng) -> Duration {
        HEAD_START * self.ahead().min(1) + self.wait_for_news(rng)
    }

    fn ahead(&self) -> u32 {
        self.roster.successors.iter().take_while(|successor| **successor != self.agent).count() as u32
    }

    /// How long to wait before acting on a hint that every follower has just heard.
    pub fn wait_for_news(&self, rng: &mut fastrand::Rng) -> Duration {
        if !self.is_in_crowd() {
            return Duration::ZERO;
        }
        up_to((SPREAD_PER_MEMBER * self.roster.count).min(self.timing.renewal_interval() / 4), rng)
    }

    /// Hints that are put off together are acted on together, in one call.
    pub fn put_off(&mut self, hint: Hint, until: Moment) {
        let (due, hints) = self.put_off.get_or_insert((until, Vec::new()));
        if matches!(hint, Hint::Freed { .. }) {
            *due = until;
        }
        if !hints.contains(&hint) {
            hints.push(hint);
        }
    }

    pub fn bring_forward(&mut self, until: Moment) {
        if let Some((due, _)) = &mut self.put_off {
            *due = until.min(*due);
        }
    }

    pub fn due(&self) -> Option<Moment> {
        self.put_off.as_ref().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Hint> {
        self.put_off.take_if(|(due, _)| *due <= now).map(|(_, hints)| hints).unwrap_or_default()
    }

    /// The pause between two checks of an agent that only waits for the observed lease.
    pub fn check_interval(&self, rng: &mut fastrand::Rng) -> Duration {
        if self.is_in_crowd() { self.timing.idle_interval(rng) } else { self.timing.follower_interval(rng) }
    }

    /// A leader that renews on this server has itself found it to be the primary.
    pub fn may_skip_check(&self) -> bool {
        self.is_in_crowd() && self.checks_skipped < MOST_CHECKS_SKIPPED
    }

    /// Moves the end of `interval` to the nearest burst. All agents place those alike, by the server's clock.
    pub fn join_burst(&self, interval: Duration, server_now: ServerTime) -> Duration {
        let between_bursts = micros(self.timing.lease / BURSTS_PER_LEASE);
        let end = (server_now + interval).0 + between_bursts / 2;
        ServerTime(end - end % between_bursts).since(server_now)
    }

    pub fn on_check_skipped(&mut self) {
        self.checks_skipped += 1;
    }

    pub fn on_check_passed(&mut self) {
        self.checks_skipped = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_successor_waits_one_turn_more_and_only_a_crowd_is_spread() {
        let (timing, mut rng) = (Timing::new(Duration::from_secs(5)), fastrand::Rng::with_seed(1));
        let turns = |agent, count, successors: &[u64]| {
            let successors = successors.iter().copied().map(AgentId).collect();
            Turns { roster: Roster { version: 1, count, successors }, ..Turns::new(AgentId(agent), timing) }
        };
        let waits = [7, 8, 9].map(|agent| turns(agent, 4, &[7, 8]).wait_for_lease(&mut rng).as_millis());
        assert_eq!(waits, [0, 25, 50]);
        assert_eq!(turns(9, 2, &[]).wait_for_lease(&mut rng), Duration::ZERO, "nobody has been ranked yet");
        assert_eq!(turns(7, 1_000, &[7, 8]).wait_for_lease(&mut rng), Duration::ZERO);
        let crowd = turns(9, 1_000, &[7, 8]);
        assert!((51..=300).contains(&crowd.wait_for_lease(&mut rng).as_millis()) && crowd.may_skip_check());
    }

    #[test]
    fn a_burst_still_comes_before_a_healthy_leaders_earliest_expiry() {
        let (timing, mut rng) = (Timing::new(Duration::from_secs(5)), fastrand::Rng::with_seed(1));
        for _ in 0..1_000 {
            let now = ServerTime(rng.u64(..1 << 52));
            let interval = Turns::new(AgentId(1), timing).join_burst(timing.idle_interval(&mut rng), now);
            assert!((now + interval).0.is_multiple_of(100_000) && interval < timing.lease - timing.renewal_interval());
        }
    }
}
