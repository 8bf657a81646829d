//! The rules of a named lease. Nothing here does I/O or reads a clock: time is an argument.
//!
//! Leadership, a lock and a claim are all one primitive. Half of the rules run in Redis, as the
//! [`script`]. The other half is the [`LeaseClient`], which decides what to ask each server and what
//! the answers mean. `docs/safety.md` numbers the rules, and comments here cite them as "Rule 3".
//!
//! | To check | Read |
//! | --- | --- |
//! | How long a yes is good for | `margins`, `ack` |
//! | When a server's word counts | `epoch`, `clock`, `checks` |
//! | How votes become a grant | `acquisition`, `quorum`, `permits`, `client/acquisitions` |
//! | How a grant survives a loss | `fixed`, `copies`, `client/own`, `client/copying` |
//! | What must always hold | `client/invariants` |

mod ack;
mod acquisition;
mod checks;
mod client;
mod clock;
pub mod codec;
mod command;
mod copies;
mod epoch;
mod fixed;
mod ids;
mod link;
mod margins;
mod outbox;
mod permits;
mod quorum;
mod registers;
pub mod script;
mod time;
mod timers;
mod turns;
pub mod wire;

pub use acquisition::{Acquire, Grant, Loss};
pub use checks::Checked;
pub use client::{Event, GroupView, LeaseClient};
pub use command::{Answer, Command};
pub use ids::{AcquisitionId, AgentId, CommandId, Epoch, ExtensionId, Owner, Page, Ticket, Token};
pub use link::ObservedLeader;
pub use margins::DRIFT;
pub use quorum::Quorum;
pub use registers::Register;
pub use time::{Moment, ServerTime, Timing};
pub use timers::Timers;
