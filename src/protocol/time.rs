//! Readings of the two clocks, and every interval that follows from the lease's length.

use std::ops::Add;
use std::time::Duration;

use super::margins::{RATE_ERROR, RENEWED_MARGIN};

pub fn micros(span: Duration) -> u64 {
    span.as_micros() as u64
}

macro_rules! readings {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u64);

        impl $name {
            /// The time from `earlier` to this, or zero.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_micros(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add(micros(span)))
            }
        }
    )*};
}

readings! {
    /// A reading of the agent's monotonic clock, in microseconds. The default is long past.
    Moment,
    /// A reading of one Redis server's clock, in microseconds since 1970. It can be stepped.
    ServerTime,
}

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from this moment to `later`, or zero.
    pub fn until(self, later: Self) -> Duration {
        later.since(self)
    }
}

/// The intervals of one agent.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
}

impl Timing {
    pub fn new(lease: Duration) -> Self {
        Self { lease }
    }

    /// The part of a renewed lease that its holder may use. Rule 1.
    pub(super) fn usable(self) -> Duration {
        RENEWED_MARGIN.taken_from(self.lease)
    }

    /// The least that a hold-back lasts on this agent's clock, as another agent times it. Rule 3.
    pub(super) fn shortest_hold_back(self) -> Duration {
        RATE_ERROR.taken_from(self.lease)
    }

    /// How often an agent that holds or awaits anything checks the primary and renews.
    pub fn renewal_interval(self) -> Duration {
        self.lease / 5
    }

    /// A stream gets a line at least this often, so that no client's read timeout ends it while Redis is away.
    pub fn longest_silence(self) -> Duration {
        2 * self.renewal_interval()
    }

    /// How often a follower checks. Its last check is then always fresh enough to be granted anything, with a
    /// few round trips to spare for the next.
    pub(super) fn follower_interval(self, rng: &mut fastrand::Rng) -> Duration {
        self.fresh_check() * 9 / 10 - up_to(self.lease / 50, rng)
    }

    /// The same for one of a crowd. It comes just before the earliest expiry of a healthy leader, so one
    /// wake-up serves both.
    pub(super) fn idle_interval(self, rng: &mut fastrand::Rng) -> Duration {
        self.lease * 78 / 100 - up_to(self.lease / 25, rng)
    }

    /// How long one exchange with Redis may take. Three fit in what is left after a renewal interval.
    pub fn timeout(self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(5))
    }

    /// A renewed lease with less than this left is confirmed before anyone is told of it, so that it
    /// can outlast a lost reply.
    pub(super) fn worth_granting(self) -> Duration {
        self.lease / 3
    }

    /// A fixed lease needs a primary check this recent, which leaves its agent half a hold-back
    /// to write it back. Rule 4.
    pub(super) fn fresh_check(self) -> Duration {
        self.lease / 2
    }

    /// A dead copier's place is free within a lease, and another agent calls within a second one. Rule 8.
    pub(super) fn time_to_copy(self) -> Duration {
        2 * self.lease
    }

    /// A tombstone that is written back outlasts the hold-back, and the copiers' scan after it.
    pub(super) fn shortest_tombstone(self) -> Duration {
        2 * self.time_to_copy()
    }
}

/// A random span no longer than `most`.
pub(super) fn up_to(most: Duration, rng: &mut fastrand::Rng) -> Duration {
    Duration::from_micros(rng.u64(..=micros(most)))
}

/// A random pause that doubles with `tries`, from `first` up to `most`.
pub(super) fn backoff(first: Duration, most: Duration, tries: u32, rng: &mut fastrand::Rng) -> Duration {
    let ceiling = (first * (1 << tries.min(24))).min(most);
    ceiling - up_to(ceiling * 3 / 4, rng)
}
