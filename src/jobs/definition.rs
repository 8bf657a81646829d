//! When a job runs and under which rules, however it was defined: in a file, by a worker or in a crontab.

use std::time::Duration;

use crate::schedule::{Cron, Schedule};
use crate::text;

/// The most that a group can have.
pub const MOST_JOBS: usize = 1000;
const MOST_RETRIES: u32 = 100;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// A run must outlast a hold-back, however long the agents' lease makes that.
const LEAST_AGENT_LEASES_BY_DEFAULT: u32 = 4;
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_STARTING_DEADLINE: Duration = Duration::from_secs(3600);
const SHORTEST: Duration = Duration::from_millis(100);

/// Which of several missed times still run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    Latest,
    All,
}

/// What becomes of a run that outlasts its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTimeout {
    Wait,
    Abandon,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub schedule: Schedule,
    pub suspend: bool,
    pub catch_up: CatchUp,
    pub jitter: Duration,
    pub starting_deadline: Duration,
    /// See [`Self::run_lease`].
    pub lease: Option<Duration>,
    pub timeout: Duration,
    pub on_timeout: OnTimeout,
    pub retries: u32,
    pub leader_only: bool,
}

impl Definition {
    pub const KEYS: [&str; 12] = [
        "cron",
        "timeZone",
        "every",
        "suspend",
        "catchUp",
        "jitter",
        "startingDeadline",
        "lease",
        "timeout",
        "onTimeout",
        "retries",
        "leaderOnly",
    ];

    /// `value_of` gives what was written for each of [`Self::KEYS`].
    pub fn parse(value_of: impl FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let mut keys = Keys(value_of);
        let span = |text: &str| text::duration_from(text, SHORTEST);
        let lease = |text: &str| text::duration_within(text, SHORTEST_LEASE, LONGEST_LEASE);
        Ok(Self {
            schedule: keys.schedule()?,
            suspend: keys.read("suspend", text::switch)?.unwrap_or(false),
            catch_up: keys.read("catchUp", catch_up)?.unwrap_or(CatchUp::Latest),
            jitter: keys.read("jitter", text::duration)?.unwrap_or_default(),
            starting_deadline: keys.read("startingDeadline", span)?.unwrap_or(DEFAULT_STARTING_DEADLINE),
            lease: keys.read("lease", lease)?,
            timeout: keys.read("timeout", span)?.unwrap_or(DEFAULT_TIMEOUT),
            on_timeout: keys.read("onTimeout", on_timeout)?.unwrap_or(OnTimeout::Wait),
            retries: keys.read("retries", retries)?.unwrap_or(0),
            leader_only: keys.read("leaderOnly", text::switch)?.unwrap_or(false),
        })
    }

    /// How long a silent pod keeps a run.
    pub fn run_lease(&self, agent_lease: Duration) -> Duration {
        self.lease.unwrap_or(DEFAULT_LEASE.max(LEAST_AGENT_LEASES_BY_DEFAULT * agent_lease))
    }
}

struct Keys<F>(F);

impl<F: FnMut(&str) -> Option<String>> Keys<F> {
    fn read<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        self.0(key).map(|text| parse(&text).map_err(|why| format!("{key} {why}"))).transpose()
    }

    fn schedule(&mut self) -> Result<Schedule, String> {
        let (cron, zone) = (self.0("cron"), self.0("timeZone"));
        match (cron, self.read("every", |text| text::duration_from(text, SHORTEST))?) {
            (Some(cron), None) => Ok(Schedule::Cron(Box::new(Cron::parse(&cron, zone.as_deref())?))),
            (None, Some(_)) if zone.is_some() => Err("timeZone goes with cron, not with every".into()),
            (None, Some(period)) => Ok(Schedule::Every(period)),
            _ => Err("give either cron or every".into()),
        }
    }
}

fn catch_up(text: &str) -> Result<CatchUp, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "latest" => Ok(CatchUp::Latest),
        "all" => Ok(CatchUp::All),
        _ => Err("must be latest or all".into()),
    }
}

fn on_timeout(text: &str) -> Result<OnTimeout, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "wait" => Ok(OnTimeout::Wait),
        "abandon" => Ok(OnTimeout::Abandon),
        _ => Err("must be wait or abandon".into()),
    }
}

fn retries(text: &str) -> Result<u32, String> {
    match serde_saphyr::from_str(text) {
        Ok(count @ ..=MOST_RETRIES) => Ok(count),
        _ => Err(format!("must be a whole number from 0 to {MOST_RETRIES}")),
    }
}
