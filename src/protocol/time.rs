//! Moments on the agent's clock, and every interval that follows from the lease's length.

use std::ops::Add;
use std::time::Duration;

/// A length of time, or a reading of Redis's clock, in microseconds.
pub type Micros = u64;

/// A reading of the agent's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Micros);

impl Moment {
    pub const NEVER: Self = Self(Micros::MAX);

    /// The time from `earlier` to this moment, or zero.
    pub fn since(self, earlier: Self) -> Micros {
        self.0.saturating_sub(earlier.0)
    }

    /// The time from this moment to `later`, or zero.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_micros(later.since(self))
    }
}

impl Add<Micros> for Moment {
    type Output = Self;

    fn add(self, span: Micros) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        self + span.as_micros() as Micros
    }
}

/// How far two clocks may part over `span`: twice the 1% that the promise assumes.
pub(super) fn drift(span: Micros) -> Micros {
    span / 50
}

/// The intervals of one agent.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Micros,
}

impl Timing {
    pub fn new(lease: Duration) -> Self {
        Self { lease: lease.as_micros() as Micros }
    }

    /// The part of a lease that its holder may use. The rest absorbs clock drift.
    pub fn usable(self) -> Micros {
        self.lease - self.lease / 20
    }

    /// How often an agent that holds or awaits anything checks the primary and renews.
    pub fn beat(self) -> Micros {
        self.lease / 5
    }

    /// A follower's beat. It comes just before the earliest expiry of a healthy leader, so one
    /// wake-up serves both.
    pub(super) fn idle_beat(self, rng: &mut fastrand::Rng) -> Micros {
        self.lease / 100 * 78 - rng.u64(..=self.lease / 25)
    }

    /// How long one exchange with Redis may take. Three fit in what is left after a beat.
    pub fn timeout(self) -> Micros {
        (self.lease / 4).min(5_000_000)
    }

    /// A renewed lease with less than this left is confirmed before anyone is told of it, so that it
    /// can outlast a lost reply.
    pub(super) fn worth_granting(self) -> Micros {
        self.lease / 3
    }

    /// A fixed lease needs a primary check this recent, which leaves its agent half a hold-back
    /// to write it back.
    pub(super) fn fresh_check(self) -> Micros {
        self.lease / 2
    }

    /// A dead copier's place is free within a lease, and another agent calls within a second one.
    pub(super) fn time_to_copy(self) -> Micros {
        2 * self.lease
    }

    /// A tombstone that is written back outlasts the hold-back, and the copiers' scan after it.
    pub(super) fn shortest_tombstone(self) -> Micros {
        2 * self.time_to_copy()
    }

    /// A random pause that doubles with `tries`, from `first` up to `most`.
    pub(super) fn backoff(first: Micros, most: Micros, tries: u32, rng: &mut fastrand::Rng) -> Micros {
        let ceiling = (first << tries.min(24)).min(most);
        rng.u64(ceiling / 4..=ceiling)
    }
}
