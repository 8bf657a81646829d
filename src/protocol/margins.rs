//! Every margin that safety rests on. `docs/safety.md` has the arithmetic, and the script gets them from here.

use std::time::Duration;

/// A share of a span of time.
#[derive(Clone, Copy)]
pub struct Percent(pub u32);

impl Percent {
    pub fn of(self, span: Duration) -> Duration {
        Duration::from_micros(span.as_micros() as u64 * u64::from(self.0) / 100)
    }

    /// What is left of `span` without this share.
    pub fn taken_from(self, span: Duration) -> Duration {
        span - self.of(span)
    }
}

/// The assumption: the rates of any two clocks differ by no more than this.
pub const RATE_ERROR: Percent = Percent(1);

/// What is allowed for that difference wherever one clock stands in for another: twice as much.
/// It is also the part of a fixed lease, or of a run's, that its holder gives up.
pub const DRIFT: Percent = Percent(2 * RATE_ERROR.0);

/// A sample of a server's clock is carried forward for at most this many of the spans that it proves.
pub const SAMPLE_LIFE: u32 = 3;

/// How far trusted time can run ahead over a sample's life, as a share of the span watched. It would
/// hide a step of the server's clock that size, so a lease counts as over only that long after its
/// holder's deadline.
pub const HIDDEN_STEP: Percent = Percent(SAMPLE_LIFE * RATE_ERROR.0);

/// The part of a renewed lease that its holder gives up. It covers a hidden step, so that a dead
/// leader is replaced at its expiry with no further wait, and leaves the drift's worth to spare.
pub const RENEWED_MARGIN: Percent = Percent(HIDDEN_STEP.0 + DRIFT.0);

/// A smaller step of a server's clock starts no hold-back. Trusted time does not depend on seeing it.
pub const CLOCK_TOLERANCE: Duration = Duration::from_millis(10);

/// No group is granted leases more often than this, for a whole lease. It bounds the tokens that a
/// lost epoch can have issued unseen.
pub const FASTEST_GRANT: Duration = Duration::from_micros(16);
