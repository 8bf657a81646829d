//! A command's output, on its way to the log.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tracing::info;

use crate::log;

/// As much as a run's record keeps.
const BYTES_KEPT: usize = 200;
/// A longer line is logged in pieces.
const LONGEST_LINE: u64 = 8 * 1024;
/// The log drops lines when it is far behind, so after this much it is given time to catch up.
const BURST: usize = 16 * 1024;
/// About what the log adds to a line.
const LINE_OVERHEAD: usize = 100;

/// Logs each line until the pipe closes, and keeps the first bytes in `start`.
pub async fn log_lines(job: &str, pipe: pipe::Receiver, start: &mut Vec<u8>) {
    let (mut pipe, mut line, mut logged) = (BufReader::new(pipe), Vec::new(), 0);
    while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        start.extend(line.iter().take(BYTES_KEPT - start.len()));
        info!(job, text = String::from_utf8_lossy(line.trim_ascii_end()).as_ref(), "output");
        logged += line.len() + LINE_OVERHEAD;
        line.clear();
        if logged >= BURST {
            logged = 0;
            let _ = tokio::task::spawn_blocking(log::flush).await;
        }
    }
}
