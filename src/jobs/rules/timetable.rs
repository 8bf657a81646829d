//! When each of a job's scheduled times may start.

use std::time::Duration;

use jiff::Timestamp;

use super::record::InForce;
use crate::protocol::wire::Name;
use crate::schedule::{Schedule, between};

/// Finer than any schedule.
const INSTANT: Duration = Duration::from_millis(1);
/// A cron's times are found one by one. Past this many, the rest are estimated, so that no count holds up a renewal.
const MOST_COUNTED: u64 = 1000;

/// Scheduled times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Times {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
}

impl Times {
    pub fn one(time: Timestamp) -> Self {
        Self { first: time, last: time, count: 1 }
    }
}

pub fn just_before(time: Timestamp) -> Timestamp {
    time.checked_sub(INSTANT).unwrap_or(time)
}

pub fn just_after(time: Timestamp) -> Timestamp {
    time.checked_add(INSTANT).unwrap_or(time)
}

#[derive(Clone, Debug)]
pub struct Timetable {
    pub schedule: Schedule,
    job: Name,
    jitter: Duration,
}

impl Timetable {
    pub fn new(job: &Name, schedule: Schedule, jitter: Duration) -> Self {
        Self { schedule, job: job.clone(), jitter }
    }

    pub fn stored(job: &Name, definition: &InForce) -> Option<Self> {
        Some(Self::new(job, definition.schedule.parse()?, Duration::from_millis(definition.jitter_ms)))
    }

    pub fn has(&self, time: Timestamp) -> bool {
        self.schedule.latest(time) == Some(time)
    }

    /// From a scheduled time to the next.
    pub fn gap_after(&self, time: Timestamp) -> Duration {
        self.schedule.next(time).map_or(Duration::MAX, |next| between(time, next))
    }

    /// `time` plus its jitter. That is the same on every pod, and ends before the next scheduled time.
    pub fn due(&self, time: Timestamp) -> Timestamp {
        if self.jitter.is_zero() {
            return time;
        }
        let digest = sha1_smol::Sha1::from(format!("{}\n{time}", self.job)).digest().bytes();
        let draw = digest.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
        let most = self.jitter.min(self.gap_after(time)).as_millis() as u64;
        time.checked_add(Duration::from_millis(draw % most.max(1))).unwrap_or(time)
    }

    /// The last scheduled time that is due by `now`.
    pub fn latest_due(&self, now: Timestamp) -> Option<Timestamp> {
        let latest = self.schedule.latest(now)?;
        if self.due(latest) <= now { Some(latest) } else { self.schedule.latest(just_before(latest)) }
    }

    /// The scheduled times after `after`, up to and including `through`.
    pub fn times(&self, after: Timestamp, through: Timestamp) -> Option<Times> {
        let first = self.schedule.next(after).filter(|first| *first <= through)?;
        let last = self.schedule.latest(through)?;
        let (counted, reached) = match self.schedule {
            Schedule::Every(period) => (1, first.checked_add(period).ok()?),
            Schedule::Cron(_) => {
                let later = std::iter::successors(self.schedule.next(first), |time| self.schedule.next(*time));
                (1..=MOST_COUNTED).zip(later.take_while(|time| *time <= last)).last().unwrap_or((0, first))
            }
        };
        let (all, sample) = (between(first, last).as_millis(), between(first, reached).as_millis());
        Some(Times { first, last, count: 1 + (u128::from(counted) * all / sample.max(1)) as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Cron;

    fn timetable(schedule: Schedule, jitter: u64) -> Timetable {
        Timetable { schedule, job: "job".into(), jitter: Duration::from_secs(jitter) }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    #[test]
    fn times_are_counted_alike_for_both_kinds_of_schedule() {
        let cron = Schedule::Cron(Box::new(Cron::parse("*/10 * * * * *", None).unwrap()));
        for schedule in [cron, Schedule::Every(Duration::from_secs(10))] {
            let timetable = timetable(schedule, 0);
            assert_eq!(timetable.times(at(0), at(9)), None);
            assert_eq!(timetable.times(at(0), at(10)), Some(Times::one(at(10))));
            assert_eq!(timetable.times(at(1), at(35)), Some(Times { first: at(10), last: at(30), count: 3 }));
            assert_eq!(timetable.times(at(0), at(86_400 * 365)).unwrap().count, 8_640 * 365);
        }
    }

    #[test]
    fn jitter_spreads_the_starts_and_keeps_their_order() {
        for (jitter, most) in [(4, 4), (3600, 10)] {
            let timetable = timetable(Schedule::Every(Duration::from_secs(10)), jitter);
            let mut delays = std::collections::BTreeSet::new();
            for time in (0..200).map(|tick| at(10 * tick)) {
                let due = timetable.due(time);
                delays.insert(between(time, due).as_secs());
                assert_eq!(timetable.latest_due(due), Some(time));
                assert!(timetable.latest_due(just_before(due)) < Some(time));
            }
            assert!(delays.into_iter().eq(0..most));
        }
    }
}
