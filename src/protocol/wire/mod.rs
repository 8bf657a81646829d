//! What an agent and the script in Redis say to each other.

mod call;
mod ops;
mod record;
mod semaphore;

use std::rc::Rc;

pub use call::*;
pub use ops::*;
pub use record::*;
pub use semaphore::*;

pub type Name = Rc<str>;

/// The most fields that a group's hash may hold before [`Priority::Bulk`] is refused. A claim takes two.
pub const CAPACITY: u64 = 400_000;
