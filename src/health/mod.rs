//! Whether this pod may work.

mod fitness;
mod probe;

pub use fitness::{Containers, Fitness};
pub use probe::Probe;
