//! Redis: finding the primary, running the script on it, and driving the lease rules.

mod address;
mod cluster;
mod connection;
mod dialer;
mod driver;
mod error;
mod identity;
mod inspect;
mod keyring;
mod leases;
mod peers;
mod quorum;
mod resolver;
mod route;
pub mod script;
mod secrets;
mod sentinel;
mod server;
mod session;
mod survey;
mod tls;
mod transport;
mod trial;

pub use address::{Address, Target, Topology};
pub use error::Error;
pub use identity::Evidence;
pub use inspect::{Inspection, Report, Verdict, inspect};
pub use leases::{Lease, Leases, ServerState, Standing};
pub use secrets::{Login, Password, TlsFiles};
pub use tls::crypto;

use crate::lease::Timing;

/// Where a group lives, and who this agent is to it.
#[derive(Clone)]
pub struct Options {
    pub group: String,
    /// The group's hash, and its channel.
    pub key: String,
    pub holder: String,
    pub timing: Timing,
    pub targets: Vec<Target>,
    /// Used where a URL has no user or password of its own.
    pub login: Login,
    pub sentinel_login: Login,
    pub tls: TlsFiles,
    /// Work with a server whose failover could go unseen.
    pub allow_unidentified: bool,
}

impl Options {
    fn timeout(&self) -> std::time::Duration {
        std::time::Duration::from_micros(self.timing.timeout())
    }
}
