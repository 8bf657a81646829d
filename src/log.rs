//! The agent's log. A thread of its own writes it, so a stderr that nobody reads blocks nothing else.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::{Level, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;

/// About two thousand lines. The memory is taken only while stderr is behind.
const MOST_WAITING_BYTES: usize = 256 * 1024;
/// How long an exit waits for stderr to take the last lines.
const LAST_LINES: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { writer: Writer::NotStarted, waiting: Vec::new(), dropped_lines: 0 });
static QUEUE_CHANGED: Condvar = Condvar::new();

struct Queue {
    writer: Writer,
    waiting: Vec<u8>,
    /// Lines that came after `waiting`, and found no room.
    dropped_lines: u64,
}

#[derive(PartialEq, Eq)]
enum Writer {
    NotStarted,
    Idle,
    Writing,
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start(format: LogFormat, level: Level) -> io::Result<()> {
    let mut queue = queue();
    std::thread::Builder::new().name("log".into()).spawn(write_to_stderr)?;
    queue.writer = Writer::Idle;
    drop(queue);

    // Libraries may log a request with its credentials.
    let only_ours = Targets::new().with_target("tenure", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Enqueue).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(only_ours).init();
    Ok(())
}

/// Takes one whole line at each `write`, which is how tracing hands them over.
struct Enqueue;

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = queue();
        if queue.waiting.len() < MOST_WAITING_BYTES {
            queue.waiting.extend_from_slice(line);
            QUEUE_CHANGED.notify_all();
        } else {
            queue.dropped_lines += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_to_stderr() {
    loop {
        let (lines, dropped) = next_lines();
        if dropped > 0 {
            warn!(dropped, reason = "stderr was not read fast enough", "log lines were dropped");
        }
        // One write for each, so that another process on the same pipe cannot split a line.
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            // There is nowhere to report that stderr has failed.
            let _ = io::stderr().write_all(line);
        }
        queue().writer = Writer::Idle;
        QUEUE_CHANGED.notify_all();
    }
}

/// Waits for lines, and takes them all, with the count of those that were dropped after them.
fn next_lines() -> (Vec<u8>, u64) {
    let filled = QUEUE_CHANGED.wait_while(queue(), |queue| queue.waiting.is_empty());
    let mut queue = filled.unwrap_or_else(PoisonError::into_inner);
    queue.writer = Writer::Writing;
    (std::mem::take(&mut queue.waiting), std::mem::take(&mut queue.dropped_lines))
}

/// Call before the process ends. Waits for the log to be written, but not for long.
pub fn flush() {
    let is_behind = |queue: &mut Queue| queue.writer == Writer::Writing || !queue.waiting.is_empty();
    drop(QUEUE_CHANGED.wait_timeout_while(queue(), LAST_LINES, is_behind));
}

/// Says why the process ends, as plain text after the rest of the log, if there is one. It is never dropped.
pub fn last_words(text: &str) {
    let mut queue = queue();
    if queue.writer == Writer::NotStarted {
        let _ = writeln!(io::stderr(), "{text}");
    } else {
        queue.waiting.extend_from_slice(format!("{text}\n").as_bytes());
        QUEUE_CHANGED.notify_all();
    }
}

/// A panic in any task or thread ends the process, so that Kubernetes restarts it.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        last_words(&format!("tenure: {panic}"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            last_words(&backtrace.to_string());
        }
        flush();
        std::process::abort();
    }));
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use rustix::process::Signal;

    use super::*;

    /// Set in a copy of the test program, to the number of lines that it logs before it panics.
    const LINES_BEFORE_PANIC: &str = "LINES_BEFORE_PANIC";

    #[test]
    fn a_panic_ends_the_process_after_the_last_lines_or_without_them() {
        if let Ok(lines) = std::env::var(LINES_BEFORE_PANIC) {
            abort_on_panic();
            start(LogFormat::Text, Level::INFO).unwrap();
            (0..lines.parse().unwrap()).for_each(|number: u32| tracing::info!(number, "a line"));
            panic!("on purpose");
        }
        // For any core dump.
        let folder = tempfile::tempdir().unwrap();
        let this_test = std::thread::current().name().unwrap().to_owned();
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.args(["--exact", &this_test]).current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::piped());

        let read = copy.env(LINES_BEFORE_PANIC, "2000").output().unwrap();
        let log = String::from_utf8(read.stderr).unwrap();
        let (before_panic, panic) = log.split_once("panicked at").unwrap();
        assert_eq!(before_panic.matches("a line").count(), 2000);
        assert!(panic.contains("on purpose"), "{panic}");
        assert_eq!(read.status.signal(), Some(Signal::ABORT.as_raw()));

        // Far more than a pipe holds.
        let mut unread = copy.env(LINES_BEFORE_PANIC, "50000").spawn().unwrap();
        assert_eq!(unread.wait().unwrap().signal(), Some(Signal::ABORT.as_raw()));
    }
}
