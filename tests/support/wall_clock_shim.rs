//! Preloaded into an agent, adds the milliseconds in `WALL_CLOCK_AHEAD_MS` to its time of day.
#![expect(unsafe_code, reason = "replaces a C function")]

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;

const CLOCK_REALTIME: i32 = 0;
const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

type ClockGettime = extern "C" fn(i32, &mut [i64; 2]) -> i32;

unsafe extern "C" {
    safe fn dlsym(handle: *mut c_void, name: *const c_char) -> ClockGettime;
}

static REAL: LazyLock<ClockGettime> = LazyLock::new(|| dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()));
static AHEAD_MS: LazyLock<i64> = LazyLock::new(|| std::env::var("WALL_CLOCK_AHEAD_MS").unwrap().parse().unwrap());

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32 {
    let result = REAL(clock, time);
    if clock == CLOCK_REALTIME {
        let nanos = time[0] * NANOS_PER_SECOND + time[1] + *AHEAD_MS * 1_000_000;
        *time = [nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND];
    }
    result
}
