//! Tenure holds a Redis lease for its pod and tells the app, over local HTTP, whether to do the work.
//!
//! The library exists for the `tenure` binary and its tests. It is not a stable interface.
//! Each module depends only on those in later groups.

pub mod cli;

mod agent;
mod config;
mod dev;
mod log;

mod http;
mod metrics;
mod services;
mod status;

mod crontab;
mod kubernetes;
mod process;

pub mod claims;
mod election;
mod health;
pub mod jobs;
mod locks;
pub mod members;
pub mod schedule;
pub mod shards;

mod leases;
pub mod transaction;

pub mod memory;
mod redis;

mod client;
mod clock;
mod heap;
pub mod protocol;
mod side_thread;
mod small_file;
mod text;
pub mod tls;
mod wait;
mod wait_group;
