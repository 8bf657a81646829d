//! `tenure run`: a command that runs only while this pod has the right to.

mod command;
mod leading;
mod once;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use super::local::LocalAgent;
use crate::claims::LONGEST_TIMEOUT;
use crate::process::{Children, Failure, Signals};
use crate::protocol::wire::Limit;
use crate::text;

/// Allows for the agent being frozen, on top of the time that it was told to wait.
const AGENT_SLACK: Duration = Duration::from_secs(5);

const HELP: &str = "\
Examples:
  Run while this pod leads, and again when it next does:
    tenure run -- ./consumer
  Wait for a lock, keep it through a Redis outage, and start only after a success:
    tenure run --lock migrate --wait 5m --lease 1m -- ./migrate && ./server
  Run at most three at a time, across all pods:
    tenure run --lock export --limit 3 --wait 1h -- ./export
  From the crontab of every pod, run on one of them:
    0 3 * * * tenure run --once report --cron '0 3 * * *' -- ./report
  Keep a pipe or redirection inside the command, or the pods that skip will run it too:
    tenure run --once backup --every 24h -- sh -c 'pg_dump shop | gzip > backup.gz'

--once --cron does not wait for the time. It claims the latest scheduled time and runs at once,
so something else must call it on schedule. `tenure cron` does the scheduling too.

Exit codes:
  The command's  It ran
  0              Skipped: another pod has the claim, or this one is on standby
  75             The lock is busy or was lost, or the agent cannot tell
  2              Wrong arguments, or the lock is in use with another --limit
  126, 127       The command cannot be run, or was not found
  128 + N        Signal N came before the command started";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("occasion").requires("once"), after_help = HELP)]
#[command(group = clap::ArgGroup::new("exclusion").args(["lock", "once"]).multiple(true))]
pub struct Options {
    /// Hold this lock around the command, in place of leading
    #[arg(long, value_name = "NAME", value_parser = text::name)]
    lock: Option<String>,
    /// Let up to this many hold the lock at once [default: one, and a semaphore counts as its holder]
    #[arg(long, value_name = "N", requires = "lock")]
    limit: Option<Limit>,
    /// How long to wait for the lock [default: not at all]
    #[arg(long, value_name = "DURATION", requires = "lock", value_parser = text::duration)]
    wait: Option<Duration>,
    /// How long the lock lasts while Redis is away [default: the agent's lease]
    #[arg(long, value_name = "DURATION", requires = "lock", value_parser = text::duration)]
    lease: Option<Duration>,
    /// Claim this job first, in place of leading
    #[arg(long, value_name = "JOB", requires = "occasion", value_parser = text::name)]
    once: Option<String>,
    /// Once for each time in this schedule. It does not wait for that time
    #[arg(long, value_name = "EXPRESSION", group = "occasion")]
    cron: Option<String>,
    /// The schedule's time zone [default: the local one, as in cron]
    #[arg(long, aliases = ["time-zone", "timezone"], value_name = "ZONE", requires = "cron", conflicts_with_all = ["every", "key"], allow_hyphen_values = true)]
    tz: Option<String>,
    /// How early a call still means the coming time
    #[arg(long, value_name = "DURATION", requires = "cron", conflicts_with_all = ["every", "key"])]
    skew: Option<String>,
    /// Once in each such period
    #[arg(long, value_name = "DURATION", group = "occasion")]
    every: Option<String>,
    /// Once for this key
    #[arg(long, group = "occasion")]
    key: Option<String>,
    /// How long the key is remembered [default: 24h]
    #[arg(long, value_name = "DURATION", requires = "key", conflicts_with_all = ["cron", "every"])]
    keep: Option<String>,
    /// Give the claim back if the command fails, so that a later call runs it again
    #[arg(long, requires = "once")]
    give_back_on_failure: bool,
    /// Exit with this if another has the lock or the claim [default: 75 for a lock, 0 for a claim]
    #[arg(long, short = 'E', value_name = "CODE", requires = "exclusion")]
    conflict_exit_code: Option<u8>,
    /// Print only errors, and nothing about skipping or waiting
    #[arg(long, short)]
    quiet: bool,
    /// How long to wait while Redis cannot tell
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = timeout)]
    timeout: Duration,
    #[command(flatten)]
    agent: LocalAgent,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Options {
    fn note(&self, text: &str) {
        if !self.quiet {
            // A closed log must not change the exit code.
            let _ = writeln!(std::io::stderr(), "tenure: {text}");
        }
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    text::duration_within(text, Duration::ZERO, LONGEST_TIMEOUT)
}

pub async fn run(options: Options) -> Result<ExitCode, Failure> {
    let mut signals = Signals::listen().map_err(|cause| format!("cannot handle signals: {cause}"))?;
    let children = Children::adopt().map_err(|cause| format!("cannot supervise a command: {cause}"))?;
    let code = if options.lock.is_some() || options.once.is_some() {
        once::run(&options, &children, &mut signals).await?
    } else {
        leading::run(&options, &children, &mut signals).await?
    };
    Ok(code.into())
}
