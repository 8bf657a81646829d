//! The script's arguments and answers, as Redis carries them. Zero and empty text stand for "none" only here.

mod decode;
mod encode;

pub use decode::{Garbled, hint, reply};
pub use encode::{Context, command};

/// A record's writer, where that is `Writer::Several`.
const SEVERAL_WRITERS: u64 = 0;
