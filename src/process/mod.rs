//! Supervising a command, so that it has stopped before its lease can pass on.

mod guard;
mod holding;
mod supervisor;

pub use guard::{Launch, guard};
pub use holding::Holding;
pub use supervisor::{End, Signals, supervise};

/// Why this program ends, and with which exit code.
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { code: 1, message }
    }
}
