//! What an agent remembers of one server's past, and its timing of a hold-back.

use super::clock::ServerClock;
use super::time::{Micros, Moment, Timing, drift};
use super::wire::{EpochEvidence, HoldBack, Reply};

/// An address that swings back to an earlier server shows one of these again.
const SUSPECTS_KEPT: usize = 4;
/// No group is granted leases more often than this, for a whole lease.
const FASTEST_GRANT: Micros = 16;

/// How a reply follows from the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continuity {
    Unbroken,
    /// The server may have forgotten leases since the last reply.
    NewEpoch,
    /// Its clock was stepped, and the script does not know yet. The reply proves nothing.
    Stepped,
}

#[derive(Default)]
pub struct EpochTracker {
    epoch: u64,
    retired_epochs: Vec<u64>,
    pub clock: ServerClock,
    last_seen: Micros,
    longest: Micros,
    /// The highest token in the last reply, and when that was asked for.
    last_token: Option<(u64, Moment)>,
    /// When the agent first saw the hold-back that is running.
    held_since: Option<Moment>,
    pub hold_back: Option<HoldBack>,
}

impl EpochTracker {
    /// `checked` is the start of the last check that found this server to be the primary.
    pub fn recall(&self, now: Moment, checked: Moment, timing: Timing) -> EpochEvidence {
        // A token follows the clock or the one before, and a deposed primary grants for one more lease.
        let token_ceiling = self.last_token.map_or(0, |(token, at)| {
            let span = now.since(at) + self.longest;
            (self.last_seen + span + drift(span)).max(token + span / FASTEST_GRANT)
        });
        let waited = self.held_since.map_or(0, |since| checked.since(since));
        EpochEvidence {
            epoch: self.epoch,
            retired_epochs: self.retired_epochs.clone(),
            last_seen: self.last_seen,
            longest: self.longest,
            token_ceiling,
            waited,
            // A lease also runs out on a deposed primary when its holder has moved to the new one.
            // So only what expired before the last check counts as expired.
            trusted_now: self.clock.for_longest.trusted(checked).unwrap_or(0),
            trusted_for_lease: self.clock.for_lease.trusted(checked).unwrap_or(0),
            not_after: self.clock.latest_reading(now + timing.timeout()).unwrap_or(0),
        }
    }

    pub fn learn(&mut self, sent: Moment, now: Moment, reply: &Reply, timing: Timing) -> Continuity {
        let mut continuity = Continuity::Unbroken;
        if reply.epoch != self.epoch {
            self.suspect_epoch();
            self.epoch = reply.epoch;
            self.clock = ServerClock::default();
            self.held_since = None;
            continuity = Continuity::NewEpoch;
        }
        self.last_seen = reply.now;
        self.longest = reply.longest;
        self.last_token = Some((reply.highest_token, sent));
        self.held_since = reply.hold_back.is_some().then(|| self.held_since.unwrap_or(now));
        self.hold_back.clone_from(&reply.hold_back);
        if !self.clock.observe(sent, now, reply.now, timing.lease, reply.longest) {
            self.suspect_epoch();
            continuity = Continuity::Stepped;
        }
        continuity
    }

    fn suspect_epoch(&mut self) {
        if self.epoch != 0 && !self.retired_epochs.contains(&self.epoch) {
            self.retired_epochs.insert(0, self.epoch);
            self.retired_epochs.truncate(SUSPECTS_KEPT);
        }
    }

    /// When the running hold-back may end. Holders' margins cover the drift.
    pub fn hold_back_end(&self) -> Option<Moment> {
        self.held_since.map(|since| since + self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that was deposed meanwhile never saw the write-backs, so time alone must not open it.
    #[test]
    fn a_hold_back_is_timed_only_up_to_the_last_check() {
        let timing = Timing { lease: 5_000_000 };
        let reply = Reply {
            now: 1,
            epoch: 1,
            hold_back: Some(HoldBack::Missing),
            longest: timing.lease,
            highest_token: 0,
            crowd: 0,
            journal: None,
            leader: None,
            outcomes: Vec::new(),
        };
        let mut history = EpochTracker::default();
        history.learn(Moment(0), Moment(0), &reply, timing);
        let now = Moment(2 * timing.lease);
        assert!(history.recall(now, Moment(timing.lease - 1), timing).waited < timing.lease);
        assert_eq!(history.recall(now, Moment(timing.lease), timing).waited, timing.lease);
    }
}
