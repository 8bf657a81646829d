//! One Redis server's clock, watched against the agent's own.

use std::collections::VecDeque;

use super::time::{Micros, Moment, drift};

/// A smaller step is not worth a hold-back: [`ServerClock::trusted`] ignores it anyway.
const TOLERANCE: i64 = 10_000;

/// The server's clock less the agent's lies between `low` and `high`.
#[derive(Clone, Copy)]
struct Offset {
    at: Moment,
    low: i64,
    high: i64,
}

#[derive(Default)]
pub struct ServerClock {
    latest: Option<Offset>,
    /// Spaced samples from the last few leases, oldest first.
    anchors: VecDeque<Offset>,
}

impl ServerClock {
    /// Takes a reading made between `sent` and `received`. Returns false if the clock was stepped.
    pub fn observe(&mut self, sent: Moment, received: Moment, reading: Micros, longest: Micros) -> bool {
        let mut offset =
            Offset { at: received, low: reading as i64 - received.0 as i64, high: reading as i64 - sent.0 as i64 };
        if let Some(before) = self.latest {
            let slack = drift(received.since(before.at)) as i64;
            let low = offset.low.max(before.low - slack);
            let high = offset.high.min(before.high + slack);
            if low > high + TOLERANCE {
                *self = Self::default();
                return false;
            }
            if low <= high {
                (offset.low, offset.high) = (low, high);
            }
        }
        self.latest = Some(offset);
        if self.anchors.back().is_none_or(|last| received.since(last.at) >= longest / 8) {
            self.anchors.push_back(offset);
        }
        while self.anchors.front().is_some_and(|first| received > stale_after(first, longest)) {
            self.anchors.pop_front();
        }
        true
    }

    /// The server's time, carried forward on the agent's clock from a sample at least a lease old.
    ///
    /// A lease written after that sample cannot look expired by this time because of a later step.
    /// One written before it has had its whole length since.
    pub fn trusted(&self, now: Moment, longest: Micros) -> Option<Micros> {
        let usable = |anchor: &&Offset| anchor.at + longest <= now && now <= stale_after(anchor, longest);
        let anchor = self.anchors.iter().rev().find(usable)?;
        Some(now.0.saturating_add_signed(anchor.low))
    }

    /// The first moment from `now` at which [`Self::trusted`] reaches `reading`.
    pub fn trusts_at(&self, now: Moment, reading: Micros, longest: Micros) -> Moment {
        let superseded = self.anchors.iter().skip(1).map(|next| next.at + longest);
        let spans = self.anchors.iter().zip(superseded.chain([Moment::NEVER]));
        let mut moments = spans.filter_map(|(anchor, superseded)| {
            let reached = Moment(reading.saturating_add_signed(-anchor.low));
            let moment = reached.max(anchor.at + longest).max(now);
            (moment < superseded && moment <= stale_after(anchor, longest)).then_some(moment)
        });
        moments.next().unwrap_or(now + longest)
    }

    /// The most that the server's clock can read at `moment`, unless it is stepped.
    pub fn latest_reading(&self, moment: Moment) -> Option<Micros> {
        let offset = self.latest?;
        Some(moment.0.saturating_add_signed(offset.high) + drift(moment.since(offset.at)))
    }
}

/// Past this, drift could hide a step that the holder's margin does not cover.
fn stale_after(anchor: &Offset, longest: Micros) -> Moment {
    anchor.at + 3 * longest
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Micros = 5_000_000;
    const EPOCH: Micros = 1_800_000_000_000_000;

    fn seen_at(clock: &mut ServerClock, at: Micros, step: i64) -> bool {
        let reading = (EPOCH + at).saturating_add_signed(step);
        clock.observe(Moment(at), Moment(at + 200), reading, LEASE)
    }

    #[test]
    fn nothing_is_trusted_until_a_whole_lease_was_watched() {
        let mut clock = ServerClock::default();
        seen_at(&mut clock, 0, 0);
        assert_eq!(clock.trusted(Moment(LEASE), LEASE), None);
        let ready = clock.trusts_at(Moment(200), EPOCH, LEASE);
        assert_eq!(ready, Moment(LEASE + 200));
        assert_eq!(clock.trusted(ready, LEASE), Some(EPOCH + LEASE));
    }

    #[test]
    fn a_step_either_way_is_noticed_and_drift_is_not() {
        for (step, steady) in [(500_000, false), (-500_000, false), (10_000, true), (-10_000, true)] {
            let mut clock = ServerClock::default();
            seen_at(&mut clock, 0, 0);
            assert_eq!(seen_at(&mut clock, 1_000_000, step), steady, "step {step}");
        }
    }

    #[test]
    fn a_step_hidden_in_a_slow_reply_does_not_advance_trusted_time() {
        let mut clock = ServerClock::default();
        seen_at(&mut clock, 0, 0);
        let stepped = EPOCH + 3_000_000 + 900_000;
        assert!(clock.observe(Moment(3_000_000), Moment(4_000_000), stepped, LEASE));
        assert!(clock.trusted(Moment(6_000_000), LEASE) <= Some(EPOCH + 6_000_000));
    }
}
