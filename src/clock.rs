//! The agent's two clocks.

use rustix::time::{ClockId, clock_gettime};

use crate::protocol::Moment;

/// Unlike the clock behind `Instant`, this one goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const COUNTS_SUSPEND: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SUSPEND: ClockId = ClockId::Monotonic;

/// The time that every deadline is compared with.
pub fn now() -> Moment {
    let time = clock_gettime(COUNTS_SUSPEND);
    Moment(time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000)
}

/// As the API gives what is left of a lease.
pub fn millis_until(moment: Moment) -> u64 {
    now().until(moment).as_millis() as u64
}

pub async fn sleep_until(moment: Moment) {
    if moment == Moment::NEVER {
        return std::future::pending().await;
    }
    tokio::time::sleep(now().until(moment)).await;
}

/// The time of day, to the millisecond. It names and schedules things, and guards nothing.
pub fn wall() -> jiff::Timestamp {
    let now = jiff::Timestamp::now();
    jiff::Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
