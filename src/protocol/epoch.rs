//! What an agent remembers of one server's past, and its timing of a hold-back. Rules 3 and 6.

use std::time::Duration;

use super::clock::{Pace, ServerClock};
use super::ids::{Epoch, Token};
use super::margins::{DRIFT, FASTEST_GRANT};
use super::time::{Moment, ServerTime, Timing, micros};
use super::wire::{EpochEvidence, HoldBack, Reply, TokenSeries};

/// An address that swings back to an earlier server shows one of these again.
const RETIRED_EPOCHS_KEPT: usize = 4;

/// How a reply follows from the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continuity {
    Unbroken,
    /// The server may have forgotten leases since the last reply.
    NewEpoch,
    /// The reply proves nothing. Either the clock was stepped and the script does not know yet, or the call
    /// ran before one that was sent ahead of it.
    Unknown,
}

struct LastReply {
    asked: Moment,
    received: Moment,
    epoch: Epoch,
    now: ServerTime,
    longest: Duration,
    highest_token: Token,
}

impl LastReply {
    /// A token follows the clock or the one before, and a deposed primary grants for one more lease.
    fn token_ceiling(&self, now: Moment, tokens: TokenSeries) -> Token {
        let span = now.since(self.asked) + self.longest;
        let by_clock = self.now + span + DRIFT.of(span);
        let by_count = self.highest_token.0 + micros(span) / micros(FASTEST_GRANT) * tokens.step;
        Token(by_clock.0.max(by_count))
    }
}

struct RunningHoldBack {
    cause: HoldBack,
    /// When this agent first heard of it, which is after it began.
    seen: Moment,
}

#[derive(Default)]
pub struct EpochTracker {
    last: Option<LastReply>,
    retired: Vec<Epoch>,
    hold_back: Option<RunningHoldBack>,
    /// When this agent first saw the epoch, which is after it began.
    first_seen: Moment,
    pub clock: ServerClock,
}

impl EpochTracker {
    /// `checked` is the start of the last check that found this server to be the primary. A server that
    /// was replaced after that never sees the renewals and write-backs that go to its successor. So
    /// neither a hold-back nor a lease counts as having run out past the check.
    pub fn evidence(&self, now: Moment, checked: Moment, tokens: TokenSeries, timing: Timing) -> EpochEvidence {
        let Some(last) = &self.last else { return EpochEvidence::default() };
        EpochEvidence {
            epoch: Some(last.epoch),
            retired_epochs: self.retired.clone(),
            last_seen: Some(last.now),
            longest: last.longest,
            token_ceiling: Some(last.token_ceiling(now, tokens)),
            waited: self.hold_back.as_ref().map_or(Duration::ZERO, |hold_back| checked.since(hold_back.seen)),
            trusted_for_longest: self.clock.for_longest.trusted(checked),
            trusted_for_lease: self.clock.for_lease.trusted(checked),
            not_after: self.clock.latest_reading(now + timing.timeout()),
        }
    }

    pub fn learn(&mut self, sent: Moment, now: Moment, reply: &Reply, timing: Timing) -> Continuity {
        if self.is_outdated(sent, reply) {
            return Continuity::Unknown;
        }
        let is_new_epoch = self.last.as_ref().is_none_or(|last| last.epoch != reply.epoch);
        if is_new_epoch {
            self.retire_epoch();
            self.clock = ServerClock::default();
            (self.hold_back, self.first_seen) = (None, now);
        }
        let &Reply { epoch, longest, highest_token, .. } = reply;
        self.last = Some(LastReply { asked: sent, received: now, epoch, now: reply.now, longest, highest_token });
        let seen = self.hold_back.as_ref().map_or(now, |hold_back| hold_back.seen);
        self.hold_back = reply.hold_back.clone().map(|cause| RunningHoldBack { cause, seen });

        if self.clock.observe(sent, now, reply.now, timing.lease, longest) == Pace::Stepped {
            self.retire_epoch();
            return Continuity::Unknown;
        }
        if is_new_epoch { Continuity::NewEpoch } else { Continuity::Unbroken }
    }

    /// Only a call that was sent while another was in flight can be.
    fn is_outdated(&self, sent: Moment, reply: &Reply) -> bool {
        let has_overtaken = self.last.as_ref().is_some_and(|last| sent < last.received && reply.now < last.now);
        has_overtaken || self.retired.contains(&reply.epoch)
    }

    fn retire_epoch(&mut self) {
        if let Some(last) = &self.last
            && !self.retired.contains(&last.epoch)
        {
            self.retired.insert(0, last.epoch);
            self.retired.truncate(RETIRED_EPOCHS_KEPT);
        }
    }

    pub fn hold_back(&self) -> Option<&HoldBack> {
        self.hold_back.as_ref().map(|hold_back| &hold_back.cause)
    }

    pub fn earlier_leases_end(&self) -> Moment {
        self.first_seen + self.longest()
    }

    pub fn longest(&self) -> Duration {
        self.last.as_ref().map_or(Duration::ZERO, |last| last.longest)
    }

    /// When the running hold-back may end. Holders' margins cover the drift.
    pub fn hold_back_end(&self) -> Option<Moment> {
        Some(self.hold_back.as_ref()?.seen + self.last.as_ref()?.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::Roster;
    use super::*;

    /// A server that was deposed meanwhile never saw the write-backs, so time alone must not open it.
    #[test]
    fn a_hold_back_is_timed_only_up_to_the_last_check() {
        let timing = Timing::new(Duration::from_secs(5));
        let reply = Reply {
            now: ServerTime(1),
            epoch: Epoch(1),
            hold_back: Some(HoldBack::Missing),
            longest: timing.lease,
            highest_token: Token(0),
            roster: Roster::default(),
            journal: None,
            observed: None,
            outcomes: Vec::new(),
        };
        let mut tracker = EpochTracker::default();
        tracker.learn(Moment(0), Moment(0), &reply, timing);
        let (now, tokens) = (Moment(10_000_000), TokenSeries { offset: 0, step: 1 });
        assert!(tracker.evidence(now, Moment(4_999_999), tokens, timing).waited < timing.lease);
        assert_eq!(tracker.evidence(now, Moment(5_000_000), tokens, timing).waited, timing.lease);
    }
}
