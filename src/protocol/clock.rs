//! One Redis server's clock, watched against the agent's own.

use std::collections::VecDeque;

use super::time::{Micros, Moment, drift};

/// A smaller step is not worth a hold-back: [`Watch::trusted`] ignores it anyway.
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
    /// For leases no longer than the agent's own. A pod with a longer one cannot delay their expiry.
    pub for_lease: Watch,
    /// For all others.
    pub for_longest: Watch,
}

impl ServerClock {
    /// Takes a reading made between `sent` and `received`. Returns false if the clock was stepped.
    pub fn observe(&mut self, sent: Moment, received: Moment, reading: Micros, lease: Micros, longest: Micros) -> bool {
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
        self.for_lease.add(offset, lease);
        self.for_longest.add(offset, longest);
        true
    }

    /// The watch that can prove the expiry of a lease of this `length`.
    pub fn watch_for(&self, length: Micros) -> &Watch {
        if length <= self.for_lease.span { &self.for_lease } else { &self.for_longest }
    }

    /// The most that the server's clock can read at `moment`, unless it is stepped.
    pub fn latest_reading(&self, moment: Moment) -> Option<Micros> {
        let offset = self.latest?;
        Some(moment.0.saturating_add_signed(offset.high) + drift(moment.since(offset.at)))
    }
}

/// Proves expiries, once the server's clock has kept step with the agent's for a whole `span`.
#[derive(Default)]
pub struct Watch {
    pub span: Micros,
    /// Spaced samples from the last few spans, oldest first.
    anchors: VecDeque<Offset>,
}

impl Watch {
    fn add(&mut self, offset: Offset, span: Micros) {
        self.span = span;
        if self.anchors.back().is_none_or(|last| offset.at.since(last.at) >= span / 8) {
            self.anchors.push_back(offset);
        }
        while self.anchors.front().is_some_and(|first| offset.at > self.stale_after(first)) {
            self.anchors.pop_front();
        }
    }

    /// The server's time, carried forward on the agent's clock from a sample at least a span old.
    ///
    /// A lease written after that sample cannot look expired by this time because of a later step.
    /// One written before it has had its whole length since.
    pub fn trusted(&self, now: Moment) -> Option<Micros> {
        let usable = |anchor: &&Offset| anchor.at + self.span <= now && now <= self.stale_after(anchor);
        let anchor = self.anchors.iter().rev().find(usable)?;
        Some(now.0.saturating_add_signed(anchor.low))
    }

    /// The first moment from `now` at which [`Self::trusted`] reaches `reading`.
    pub fn trusts_at(&self, now: Moment, reading: Micros) -> Moment {
        let superseded = self.anchors.iter().skip(1).map(|next| next.at + self.span);
        let spans = self.anchors.iter().zip(superseded.chain([Moment::NEVER]));
        let mut moments = spans.filter_map(|(anchor, superseded)| {
            let reached = Moment(reading.saturating_add_signed(-anchor.low));
            let moment = reached.max(anchor.at + self.span).max(now);
            (moment < superseded && moment <= self.stale_after(anchor)).then_some(moment)
        });
        moments.next().unwrap_or(now + self.span)
    }

    /// Past this, drift could hide a step that the holder's margin does not cover.
    fn stale_after(&self, anchor: &Offset) -> Moment {
        anchor.at + 3 * self.span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Micros = 5_000_000;
    const EPOCH: Micros = 1_800_000_000_000_000;

    fn seen_at(clock: &mut ServerClock, at: Micros, step: i64) -> bool {
        let reading = (EPOCH + at).saturating_add_signed(step);
        clock.observe(Moment(at), Moment(at + 200), reading, LEASE, 6 * LEASE)
    }

    #[test]
    fn nothing_is_trusted_until_a_whole_lease_was_watched() {
        let mut clock = ServerClock::default();
        seen_at(&mut clock, 0, 0);
        assert_eq!(clock.for_lease.trusted(Moment(LEASE)), None);
        let ready = clock.watch_for(LEASE).trusts_at(Moment(200), EPOCH);
        assert_eq!(ready, Moment(LEASE + 200));
        assert_eq!(clock.for_lease.trusted(ready), Some(EPOCH + LEASE));
        assert_eq!(clock.watch_for(LEASE + 1).trusted(ready), None);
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
        assert!(clock.observe(Moment(3_000_000), Moment(4_000_000), stepped, LEASE, LEASE));
        assert!(clock.for_lease.trusted(Moment(6_000_000)) <= Some(EPOCH + 6_000_000));
    }
}
