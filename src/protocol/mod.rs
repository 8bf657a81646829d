//! The rules of a named lease. Nothing here does I/O or reads a clock: time is an argument.
//!
//! Leadership, a lock and a claim are all one primitive. A [`LeaseClient`] decides what to ask each
//! Redis server and what the answers mean. The store carries the messages, and so does the
//! simulation.

mod acquisition;
mod client;
mod clock;
pub mod codec;
mod command;
mod copies;
mod crowd;
mod epoch;
mod fixed;
mod link;
mod registers;
mod time;
pub mod wire;

pub use acquisition::{Acquire, Grant, Loss};
pub use client::{Event, GroupView, LeaseClient};
pub use command::{Answer, Command};
pub use link::{Checked, ObservedLeader};
pub use registers::Register;
pub use time::{Micros, Moment, Timing};

/// Names an ask or a question for as long as its client knows it.
pub type Id = u64;

/// The value that at least `count` of `values` reach.
fn reached_by<T: Ord + Copy>(count: usize, values: impl Iterator<Item = T> + Clone) -> Option<T> {
    let reached = |floor: &T| values.clone().filter(|value| value >= floor).count() >= count;
    values.clone().filter(reached).max()
}

/// The record, if any, whose owner `majority` of `records` name.
fn agreed<'a>(majority: usize, records: impl Iterator<Item = &'a wire::Record> + Clone) -> Option<&'a wire::Record> {
    let named = |owner| records.clone().filter(|other| other.owner == owner).count();
    let agreeing = records.clone().filter(|record| named(record.owner) >= majority);
    agreeing.max_by_key(|record| record.token)
}
