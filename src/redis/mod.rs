//! Redis: finding the primary, telling it from other servers, and running the script on it.

mod address;
mod cluster;
mod connection;
mod dialer;
mod error;
mod identity;
mod inspect;
mod keyring;
mod peers;
mod quorum;
mod resolver;
mod route;
mod secrets;
mod sentinel;
mod server;
mod session;
mod survey;
mod tls;
mod transport;

pub use address::{Address, Target, Topology};
pub use error::Error;
pub use identity::Evidence;
pub use inspect::{Report, Trial, Verdict, inspect};
pub use secrets::{Login, Password, TlsFiles};
pub(crate) use server::Server;

use crate::protocol::Timing;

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
