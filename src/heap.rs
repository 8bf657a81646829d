//! Returns freed memory to the system. By itself, glibc returns only what is above the last block in use.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(10);

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no library wraps this call, which takes no pointer and is safe on any thread")]
unsafe extern "C" {
    safe fn malloc_trim(kept_bytes: usize) -> std::ffi::c_int;
}

/// Never ends.
pub async fn trim() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        #[cfg(target_env = "gnu")]
        malloc_trim(0);
    }
}
