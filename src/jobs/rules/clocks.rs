//! Whether this pod's time of day can be believed. Each member says how far its clock is from Redis's.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::Moment;

/// Clocks within this of each other agree.
pub const TOLERANCE: Duration = Duration::from_secs(5);
/// More than the half second of rounding, so that an offset on the edge is not announced again and again.
const WORTH_ANNOUNCING_MS: u64 = 750;

/// This pod's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// It times all that guards a run.
    pub moment: Moment,
    /// It says only what is due.
    pub wall: Timestamp,
}

impl Now {
    /// When the time of day will be `time`, unless it is stepped.
    pub fn moment_of(self, time: Timestamp) -> Moment {
        self.moment + crate::schedule::between(self.wall, time)
    }
}

/// The time of day.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// This pod's, or the group's if it is out of step. That is worked out from Redis's, so it is no second opinion.
    pub wall: Timestamp,
    /// This pod's, whatever the others say.
    pub own: Timestamp,
    pub redis: Timestamp,
}

impl Clocks {
    pub fn in_step(wall: Timestamp, redis: Timestamp) -> Self {
        Self { wall, own: wall, redis }
    }

    /// For what `startingDeadline` counts from. Either may be the wrong one, and too early a time would lose a run.
    pub fn latest(self) -> Timestamp {
        self.wall.max(self.own)
    }
}

/// How many seconds a pod's clock is ahead of Redis's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    /// This, unless `clocks` show that it has changed.
    pub fn updated(self, clocks: Clocks) -> Self {
        let millis = clocks.own.as_millisecond() - clocks.redis.as_millisecond();
        let has_changed = millis.abs_diff(self.0 * 1000) > WORTH_ANNOUNCING_MS;
        if has_changed { Self((millis + 500).div_euclid(1000)) } else { self }
    }

    pub fn agrees_with(self, other: Self) -> bool {
        self.0.abs_diff(other.0) <= TOLERANCE.as_secs()
    }

    /// The member's offset that most clocks agree with, Redis's among them. In a tie, the nearest to Redis's.
    /// It is always some member's, so that a wrong Redis cannot stop every pod.
    pub fn of_group(members: impl Iterator<Item = Self>) -> Self {
        let mut offsets: Vec<_> = members.collect();
        offsets.sort_unstable();
        let support = |offset: Self| {
            let below = offsets.partition_point(|other| *other < offset && !other.agrees_with(offset));
            let up_to = offsets.partition_point(|other| *other < offset || other.agrees_with(offset));
            up_to - below + usize::from(offset.agrees_with(Self(0)))
        };
        offsets.iter().copied().max_by_key(|offset| (support(*offset), Reverse(offset.0.abs()))).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_clock_is_outvoted_whoever_has_it() {
        let group = |offsets: &[i64]| Offset::of_group(offsets.iter().copied().map(Offset)).0;
        assert_eq!(group(&[0, 300]), 0);
        assert_eq!(group(&[-300, 1, 0]), 0);
        assert_eq!(group(&[86_400, 86_401]), 86_400, "Redis's is the wrong one");
        assert_eq!(group(&[300]), 300, "a lone pod goes by its own");
        assert_eq!(group(&[300, -60]), -60);
    }
}
