//! Preloaded into a redis-server, adds the seconds in the file `CLOCK_OFFSET_FILE` to its time of day.
//! libfaketime would do, but hangs with Redis's allocator.
#![expect(unsafe_code, reason = "replaces a C function")]

use std::time::{SystemTime, UNIX_EPOCH};

#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: Option<&mut [i64; 2]>, zone: Option<&mut [i32; 2]>) -> i32 {
    let file = std::env::var_os("CLOCK_OFFSET_FILE").and_then(|path| std::fs::read_to_string(path).ok());
    let offset: i64 = file.and_then(|text| text.parse().ok()).unwrap_or(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if let Some(time) = time {
        *time = [now.as_secs() as i64 + offset, now.subsec_micros().into()];
    }
    if let Some(zone) = zone {
        *zone = [0, 0];
    }
    0
}
