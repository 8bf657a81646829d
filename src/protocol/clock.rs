//! One Redis server's clock, watched against the agent's own. Rule 5.

use std::collections::VecDeque;
use std::time::Duration;

use super::margins::{CLOCK_TOLERANCE, DRIFT, SAMPLE_LIFE};
use super::time::{Moment, ServerTime, micros};

/// Closer samples would prove little more.
const SAMPLES_PER_SPAN: u32 = 8;

/// At the moment `at`, the server's clock less the agent's lay between `low` and `high` microseconds.
#[derive(Clone, Copy)]
struct Sample {
    at: Moment,
    low: i64,
    high: i64,
}

impl Sample {
    /// The least that the server's clock reads at `moment`, were it to keep exact step.
    fn carried_to(self, moment: Moment) -> ServerTime {
        ServerTime(moment.0.saturating_add_signed(self.low))
    }

    fn reaches(self, reading: ServerTime) -> Moment {
        Moment(reading.0.saturating_add_signed(-self.low))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Steady,
    Stepped,
}

#[derive(Default)]
pub struct ServerClock {
    latest: Option<Sample>,
    /// For leases no longer than the agent's own. A pod with a longer one cannot delay their expiry.
    pub for_lease: Watch,
    /// For all others.
    pub for_longest: Watch,
}

impl ServerClock {
    /// Takes a reading that was made between `sent` and `received`. A step voids all earlier ones.
    pub fn observe(
        &mut self,
        sent: Moment,
        received: Moment,
        reading: ServerTime,
        lease: Duration,
        longest: Duration,
    ) -> Pace {
        let offset_from = |moment: Moment| reading.0 as i64 - moment.0 as i64;
        let mut sample = Sample { at: received, low: offset_from(received), high: offset_from(sent) };
        if let Some(before) = self.latest {
            // What both samples allow, if the clocks have only drifted in between.
            let drift = micros(DRIFT.of(received.since(before.at))) as i64;
            let (low, high) = (sample.low.max(before.low - drift), sample.high.min(before.high + drift));
            if low > high + micros(CLOCK_TOLERANCE) as i64 {
                *self = Self::default();
                return Pace::Stepped;
            }
            if low <= high {
                (sample.low, sample.high) = (low, high);
            }
        }
        self.latest = Some(sample);
        self.for_lease.add(sample, lease);
        self.for_longest.add(sample, longest);
        Pace::Steady
    }

    /// The watch that can prove the expiry of a lease of this `length`.
    pub fn watch_for(&self, length: Duration) -> &Watch {
        if length <= self.for_lease.span { &self.for_lease } else { &self.for_longest }
    }

    /// About what the server's clock reads at `moment`.
    pub fn estimate(&self, moment: Moment) -> Option<ServerTime> {
        self.latest.map(|sample| ServerTime(moment.0.saturating_add_signed(sample.low.midpoint(sample.high))))
    }

    /// The most that the server's clock can read at `moment`, unless it is stepped.
    pub fn latest_reading(&self, moment: Moment) -> Option<ServerTime> {
        let sample = self.latest?;
        Some(ServerTime(moment.0.saturating_add_signed(sample.high)) + DRIFT.of(moment.since(sample.at)))
    }
}

/// Proves expiries, once the server's clock has kept step with the agent's for a whole `span`.
#[derive(Default)]
pub struct Watch {
    pub span: Duration,
    /// Oldest first.
    samples: VecDeque<Sample>,
}

impl Watch {
    fn add(&mut self, sample: Sample, span: Duration) {
        self.span = span;
        if self.samples.back().is_none_or(|last| sample.at.since(last.at) >= span / SAMPLES_PER_SPAN) {
            self.samples.push_back(sample);
        }
        while self.samples.front().is_some_and(|first| sample.at > self.stale_after(first)) {
            self.samples.pop_front();
        }
    }

    /// *Trusted time*: the server's, carried forward on the agent's clock from a sample at least a span old.
    ///
    /// A lease written after that sample cannot look expired by this time because of a later step.
    /// One written before it has had its whole length since.
    pub fn trusted(&self, now: Moment) -> Option<ServerTime> {
        let is_usable = |sample: &&Sample| sample.at + self.span <= now && now <= self.stale_after(sample);
        self.samples.iter().rev().find(is_usable).map(|sample| sample.carried_to(now))
    }

    /// The first moment from `now` at which [`Self::trusted`] reaches `reading`. This only says when to ask.
    pub fn trusts_at(&self, now: Moment, reading: ServerTime) -> Moment {
        for (place, sample) in self.samples.iter().enumerate() {
            let moment = sample.reaches(reading).max(sample.at + self.span).max(now);
            let superseded = self.samples.get(place + 1).map_or(Moment::NEVER, |next| next.at + self.span);
            if moment < superseded && moment <= self.stale_after(sample) {
                return moment;
            }
        }
        now + self.span
    }

    /// Past this, drift could hide a larger step than `HIDDEN_STEP` allows for.
    fn stale_after(&self, sample: &Sample) -> Moment {
        sample.at + SAMPLE_LIFE * self.span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(5);
    const START: ServerTime = ServerTime(1_800_000_000_000_000);

    fn seen_at(clock: &mut ServerClock, at: u64, step: i64) -> Pace {
        let reading = ServerTime((START.0 + at).saturating_add_signed(step));
        clock.observe(Moment(at), Moment(at + 200), reading, LEASE, 6 * LEASE)
    }

    #[test]
    fn nothing_is_trusted_until_a_whole_lease_was_watched() {
        let mut clock = ServerClock::default();
        seen_at(&mut clock, 0, 0);
        assert_eq!(clock.for_lease.trusted(Moment(0) + LEASE), None);
        let ready = clock.watch_for(LEASE).trusts_at(Moment(200), START);
        assert_eq!(ready, Moment(200) + LEASE);
        assert_eq!(clock.for_lease.trusted(ready), Some(START + LEASE));
        assert_eq!(clock.watch_for(2 * LEASE).trusted(ready), None);
    }

    #[test]
    fn a_step_either_way_is_noticed_and_drift_is_not() {
        for (step, pace) in
            [(500_000, Pace::Stepped), (-500_000, Pace::Stepped), (10_000, Pace::Steady), (-10_000, Pace::Steady)]
        {
            let mut clock = ServerClock::default();
            seen_at(&mut clock, 0, 0);
            assert_eq!(seen_at(&mut clock, 1_000_000, step), pace, "step {step}");
        }
    }

    #[test]
    fn a_step_hidden_in_a_slow_reply_does_not_advance_trusted_time() {
        let mut clock = ServerClock::default();
        seen_at(&mut clock, 0, 0);
        let stepped = ServerTime(START.0 + 3_000_000 + 900_000);
        assert_eq!(clock.observe(Moment(3_000_000), Moment(4_000_000), stepped, LEASE, LEASE), Pace::Steady);
        assert!(clock.for_lease.trusted(Moment(6_000_000)) <= Some(START + Duration::from_secs(6)));
    }
}
