//! The rules of a job's runs, as a state machine on top of the lease client. Nothing here does I/O or reads a clock.
//!
//! All that the group knows of a job is one [`record`], which a pod changes only in a transaction. A run starts
//! once a change that opens it is stored. `docs/safety.md` says why that is enough.
//!
//! | To check | Read |
//! | --- | --- |
//! | That a time starts once | `crate::transaction`, `cursor`, `draft` |
//! | That runs do not overlap | `own_run`, `sighting` |
//! | What a pod does, and when | `job`, `changes`, `turn` |
//! | Rollouts and wrong clocks | `defining`, `clocks`, `progress` |

mod changes;
mod clocks;
mod context;
mod cursor;
mod defining;
mod draft;
mod job;
mod listing;
mod orders;
mod own_run;
mod peers;
mod progress;
mod record;
mod scheduler;
mod sighting;
mod status;
mod timetable;
mod turn;

pub use clocks::Now;
pub use context::{Effect, Pod, Start};
pub use orders::{Order, OrderId, Refusal, Reply};
pub use own_run::Stop;
pub use peers::Advert;
pub use record::{Ending, LONGEST_DETAIL, Outcome, Run, Source};
pub use scheduler::Scheduler;
pub use status::JobStatus;
