//! Whether this pod may work.

mod fitness;
mod probe;

pub use fitness::{Condition, Containers, Fitness};
pub use probe::Probe;
