//! Tries everything that an agent needs of Redis, on a scratch key in the group's slot.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::connection::{Info, parse};
use super::server::Server;
use super::session::Session;
use super::{Address, Error, Evidence, Options, Topology};
use crate::protocol::Quorum;

/// The fastest counts, as any one can be held up.
const ROUND_TRIPS_TIMED: usize = 3;
/// Describing a server takes about ten exchanges, none of them with much to do.
const TIMEOUTS_ALLOWED: u32 = 10;

pub struct Inspection {
    /// For each URL, in order: what it led to, or why it is unusable.
    pub servers: Vec<Result<Report, String>>,
    pub verdict: Verdict,
}

pub enum Verdict {
    /// A trial election with this lease was won, and the lease renewed.
    Elected(Duration),
    NotElected(Duration),
    /// Too few servers are usable, or they are not independent.
    NotTried,
}

/// What one URL led to.
pub struct Report {
    pub topology: &'static str,
    pub primary: Address,
    /// The sentinels or Cluster nodes that did not answer.
    pub silent_nodes: Vec<Address>,
    /// What identifies the server. Empty only where that risk was accepted.
    pub evidence: Vec<Evidence>,
    pub has_info: bool,
    /// It is a Cluster, and denies a command that the agent needs once a node fails or the slot moves.
    pub lacks_cluster_commands: bool,
    /// These four are unknown unless `INFO` shows them.
    pub version: Option<String>,
    pub eviction_policy: Option<String>,
    pub has_memory_limit: bool,
    pub has_append_only_file: Option<bool>,
    pub round_trip: Duration,
    pub hears_hints: bool,
}

/// How a real election on a scratch key went.
pub struct Trial {
    pub lease: Duration,
    pub elected: bool,
    /// For each URL, why it was unusable at the end.
    pub problems: Vec<Option<String>>,
}

/// `hold_trial` gets the scratch key's options, and the slowest round trip.
pub async fn inspect(options: &Options, hold_trial: impl AsyncFnOnce(&Options, Duration) -> Trial) -> Inspection {
    let scratch = Options { key: format!("{}:check:{}", options.key, fastrand::u64(..)), ..options.clone() };
    let servers = Server::all(&scratch, || tokio::sync::mpsc::unbounded_channel().0);
    let reports = join_all(servers.iter().map(|server| report(options, server))).await;

    let has_twins = reports.iter().any(|report| matches!(report, Err(Error::NotIndependent(..))));
    let has_majority = Quorum { servers: reports.len() }.is_majority(reports.iter().flatten().count());
    let mut reports: Vec<_> = reports.into_iter().map(|report| report.map_err(|error| error.to_string())).collect();
    if has_twins || !has_majority {
        return Inspection { servers: reports, verdict: Verdict::NotTried };
    }

    let slowest = reports.iter().flatten().map(|report| report.round_trip).max().unwrap_or_default();
    let trial = hold_trial(&scratch, slowest).await;
    let cleanups = join_all(servers.iter().map(clean_up)).await;
    for ((report, problem), cleanup) in reports.iter_mut().zip(trial.problems).zip(cleanups) {
        let left_behind = cleanup.err().map(|error| format!("{error}; delete the scratch key {}", scratch.key));
        if let Some(problem) = problem.or(left_behind).filter(|_| report.is_ok()) {
            *report = Err(problem);
        }
    }
    let verdict = if trial.elected { Verdict::Elected(trial.lease) } else { Verdict::NotElected(trial.lease) };
    Inspection { servers: reports, verdict }
}

async fn report(options: &Options, server: &Server) -> Result<Report, Error> {
    let session = server.checked_session().await?;
    let silent_nodes = server.silent_nodes().await;
    timeout(TIMEOUTS_ALLOWED * options.timing.timeout(), async {
        refuse_another_format(&options.key, &session).await?;
        let may_publish = rehearse(&session).await?;
        let round_trip = round_trip(&session).await?;
        let connection = &session.connection;
        let (about, memory, persistence) =
            tokio::try_join!(connection.info("server"), connection.info("memory"), connection.info("persistence"))?;
        let field = |section: &Option<Info>, name| section.as_ref().and_then(|info| info.get(name)).map(String::from);
        let is_cluster = server.is_cluster() && about.as_ref().and_then(Info::mode) != Some("standalone");
        let lacks_cluster_commands = is_cluster && denies_cluster_commands(&session).await?;
        Ok(Report {
            topology: match server.target.topology {
                Topology::Sentinel { .. } => "Sentinel",
                _ if is_cluster => "Cluster",
                _ => "single server",
            },
            primary: session.route.address.clone(),
            silent_nodes,
            evidence: session.identity().evidence(),
            has_info: about.is_some(),
            lacks_cluster_commands,
            version: about.as_ref().and_then(version),
            eviction_policy: field(&memory, "maxmemory_policy"),
            has_memory_limit: field(&memory, "maxmemory").is_some_and(|limit| limit != "0"),
            has_append_only_file: field(&persistence, "aof_enabled").map(|enabled| enabled == "1"),
            round_trip,
            hears_hints: may_publish && session.hears_hints,
        })
    })
    .await?
}

/// Other servers also give the version of Redis that they imitate, so that comes last.
fn version(about: &Info) -> Option<String> {
    ["Valkey", "Dragonfly", "Kvrocks", "Redis"].into_iter().find_map(|product| {
        let version = about.get(&format!("{}_version", product.to_lowercase()))?;
        Some(format!("{product} {version}"))
    })
}

/// This is the only use of the real group's hash.
async fn refuse_another_format(key: &str, session: &Session) -> Result<(), Error> {
    let mut read = redis::cmd("HGET");
    read.arg(key).arg("format");
    match session.route.run::<Option<String>>(&session.connection, read).await? {
        Some(format) if format != "1" => Err(Error::Format(format)),
        _ => Ok(()),
    }
}

async fn denies_cluster_commands(session: &Session) -> Result<bool, Error> {
    let replies = session.connection.pipeline(redis::pipe().cmd("ASKING").cmd("CLUSTER").arg("SLOTS")).await?;
    Ok(replies.into_iter().any(|reply| matches!(parse::<redis::Value>(reply), Err(Error::Denied(_)))))
}

async fn round_trip(session: &Session) -> Result<Duration, Error> {
    let mut fastest = Duration::MAX;
    for _ in 0..ROUND_TRIPS_TIMED {
        let mut count = redis::cmd("HLEN");
        count.arg(&session.route.key);
        let started = Instant::now();
        session.route.run::<u64>(&session.connection, count).await?;
        fastest = fastest.min(started.elapsed());
    }
    Ok(fastest)
}

/// Empties the scratch hash. Returns whether publishing is allowed.
async fn rehearse(session: &Session) -> Result<bool, Error> {
    session.route.run(&session.connection, session.route.eval(include_str!("rehearsal.lua"))).await
}

async fn clean_up(server: &Server) -> Result<(), Error> {
    let session = server.checked_session().await?;
    timeout(server.dialer.timeout, rehearse(&session)).await?.map(drop)
}
