//! Tries everything that an agent needs of Redis, without touching the group's hash.

use std::time::{Duration, Instant};

use super::server::Server;
use super::session::Session;
use super::{Address, Error, Options, Topology};
use crate::lease::wire::{CAPACITY, Memory, Op, Request};

/// What one URL led to.
pub struct Report {
    pub topology: &'static str,
    pub primary: Address,
    /// These three are unknown without `INFO`.
    pub version: Option<String>,
    pub eviction_policy: Option<String>,
    pub has_memory_limit: bool,
    pub round_trip: Duration,
    pub notices: bool,
}

/// One result for each URL, in order.
pub async fn inspect(options: &Options) -> Vec<Result<Report, Error>> {
    let scratch = Options { key: format!("{}:check:{}", options.key, fastrand::u64(..)), ..options.clone() };
    let servers = Server::all(&scratch, || tokio::sync::mpsc::unbounded_channel().0);
    let mut reports = Vec::new();
    for server in &servers {
        reports.push(inspect_one(options, server).await);
    }
    reports
}

async fn inspect_one(options: &Options, server: &Server) -> Result<Report, Error> {
    let session = server.check().await?;
    tokio::time::timeout(4 * options.timeout(), async {
        let notices = rehearse(options, &session).await? && session.notices;
        let started = Instant::now();
        session.connection.query::<u64>(redis::cmd("HLEN").arg(&options.key)).await?;
        let round_trip = started.elapsed();
        let format: Option<String> =
            session.connection.query(redis::cmd("HGET").arg(&options.key).arg("format")).await?;
        if let Some(format) = format.filter(|format| format != "1") {
            return Err(Error::Format(format));
        }
        let (about, memory) = (session.connection.info("server").await?, session.connection.info("memory").await?);
        let version = about.and_then(|info| match info.get("valkey_version") {
            Some(version) => Some(format!("Valkey {version}")),
            None => info.get("redis_version").map(|version| format!("Redis {version}")),
        });
        Ok(Report {
            topology: match server.target.topology {
                Topology::Sentinel { .. } => "Sentinel",
                _ if server.is_cluster() => "Cluster",
                _ => "single server",
            },
            primary: session.route.address.clone(),
            version,
            eviction_policy: memory.as_ref().and_then(|info| info.get("maxmemory_policy")).map(String::from),
            has_memory_limit: memory.as_ref().and_then(|info| info.get("maxmemory")).is_some_and(|limit| limit != "0"),
            round_trip,
            notices,
        })
    })
    .await?
}

/// Runs the real script, and every command that it can reach, on a scratch key in the group's slot.
/// Returns whether publishing is allowed.
async fn rehearse(options: &Options, session: &Session) -> Result<bool, Error> {
    let key = &session.route.key;
    let request = Request {
        memory: Memory::default(),
        nonce: 1,
        lease: options.timing.lease,
        highest_token: 0,
        restoring: false,
        agent: 1,
        has_fixed: false,
        leaving: false,
        sweep: 0,
        capacity: CAPACITY,
        ops: vec![Op::Peek { name: "check".into() }],
    };
    let called = session.call(&options.holder, &request).await;
    let mut rest = redis::cmd("EVAL");
    rest.arg(include_str!("rehearsal.lua")).arg(1).arg(key);
    let publishes = session.connection.query(&rest).await;
    called?;
    publishes
}
