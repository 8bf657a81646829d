//! `tenure job`.

use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::local::{LocalAgent, complaint, named_path};
use super::print;
use crate::jobs::rules::{JobStatus, Outcome, Run};
use crate::text;

/// The agent waits two leases for Redis, and then says why it cannot tell.
const PATIENCE: Duration = Duration::from_secs(600);
/// A shorter wait for a run is usual, as in a hold-back or between retries.
const WORTH_SHOWING: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// Print what the agent answers
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    agent: LocalAgent,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every job of the group
    List,
    /// Show a job's last 20 runs
    History { name: String },
    /// Have some pod run it now
    Run {
        name: String,
        /// Run this past scheduled time, such as 2027-01-04T03:00:00Z
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        /// End an open run first, though its pod may still be at work
        #[arg(long)]
        force: bool,
    },
    /// Skip its times until it is resumed
    Pause { name: String },
    /// End a pause
    Resume { name: String },
    /// Stop its open run, and any retries
    Cancel {
        name: String,
        /// Do not wait for word from the run's pod, though it may still be at work
        #[arg(long)]
        force: bool,
    },
    /// Make this pod forget a worker's job
    Remove { name: String },
}

pub async fn run(Options { action, json, agent }: Options) -> Result<(), String> {
    let path = |name: &str, verb: &str| named_path("/jobs", name) + verb;
    let forced = |force: &bool| vec![("force", force.to_string())];
    let (method, path, params) = match &action {
        Action::List => (Method::GET, "/jobs".into(), Vec::new()),
        Action::History { name } => (Method::GET, path(name, ""), Vec::new()),
        Action::Run { name, at, force } => {
            (Method::POST, path(name, "/run"), at.iter().map(|at| ("at", at.clone())).chain(forced(force)).collect())
        }
        Action::Pause { name } => (Method::POST, path(name, "/pause"), Vec::new()),
        Action::Resume { name } => (Method::POST, path(name, "/resume"), Vec::new()),
        Action::Cancel { name, force } => (Method::POST, path(name, "/cancel"), forced(force)),
        Action::Remove { name } => (Method::DELETE, path(name, ""), Vec::new()),
    };
    match agent.ask(method, &path, &params, PATIENCE).await? {
        (status, body) if !status.is_success() => Err(complaint(status, &body)),
        (_, body) if json => print(&body.to_string()),
        (_, body) => print(&describe(&action, body)?),
    }
}

fn describe(action: &Action, mut body: Value) -> Result<String, String> {
    let scheduled = body["scheduled"].as_str().unwrap_or_default();
    Ok(match action {
        Action::List => list(&read::<Vec<_>>(body["jobs"].take())?),
        Action::History { .. } => history(&read::<Vec<_>>(body["runs"].take())?),
        Action::Run { name, .. } => {
            format!("Some pod will run {name} for {scheduled}. `tenure job history` shows how it ends.")
        }
        Action::Pause { name } => format!("{name} is paused. A run that is open goes on."),
        Action::Resume { name } => match read::<JobStatus>(body)? {
            job if job.paused => format!("{name} is still paused, as its definition has suspend: true."),
            job => format!("{name} runs next at {}.", time(job.next_run)),
        },
        Action::Cancel { name, .. } => {
            format!("The run of {name} for {scheduled} is told to stop, and will not be retried.")
        }
        Action::Remove { name } => format!("This pod does not define {name} now. It is removed once no pod does."),
    })
}

fn read<T: DeserializeOwned>(body: Value) -> Result<T, String> {
    serde_json::from_value(body).map_err(|cause| format!("that is not an agent's answer: {cause}"))
}

fn time(time: Option<Timestamp>) -> String {
    time.map_or("never".into(), |time| format!("{time:.0}"))
}

fn list(jobs: &[JobStatus]) -> String {
    let rows = jobs.iter().map(|job| {
        let schedule = job.schedule.as_ref().map(ToString::to_string).unwrap_or_default();
        [job.name.clone(), schedule, last_run(job), time(job.last_success), job.skipped.to_string(), next_run(job)]
    });
    table(["NAME", "SCHEDULE", "LAST RUN", "LAST SUCCESS", "SKIPPED", "NEXT"], rows)
}

/// One line, for `tenure status`.
pub fn summary(job: &JobStatus) -> String {
    let details = job.last_run.as_ref().map(|run| {
        let status = run.status.map(|status| format!("status {status}"));
        let details: Vec<_> = [duration(run), status, detail(run)].into_iter().flatten().collect();
        if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) }
    });
    let skipped = if job.skipped > 0 { format!("; {} skipped", job.skipped) } else { String::new() };
    let (name, last, details) = (&job.name, last_run(job), details.unwrap_or_default());
    format!("{name}: {last}{details}; last success {}{skipped}; next {}", time(job.last_success), next_run(job))
}

fn last_run(job: &JobStatus) -> String {
    let on_pod = |run: &Run| format!("{} on {}", outcome(run), run.pod.as_deref().unwrap_or_default());
    job.last_run.as_ref().map_or("not run yet".into(), on_pod)
}

fn next_run(job: &JobStatus) -> String {
    let overdue = Duration::from_secs(job.overdue_ms / 1000);
    match job.paused_since {
        _ if job.refused => "never: the group has too many jobs".into(),
        Some(since) => format!("none: paused since {since:.0}"),
        None if job.paused => "none: suspended".into(),
        None if overdue >= WORTH_SHOWING => {
            let cause = if job.worker { "; is a worker with its newest definition running?" } else { "" };
            format!("overdue by {}{cause}", text::show(overdue))
        }
        None => time(job.next_run),
    }
}

fn history(runs: &[Run]) -> String {
    let cell = |value: Option<String>| value.unwrap_or("-".into());
    let rows = runs.iter().map(|run| {
        [
            run.scheduled.to_string(),
            cell(run.attempt.map(|attempt| attempt.to_string())),
            cell(run.pod.as_deref().map(String::from)),
            cell(run.started.map(|started| format!("{started:.0}"))),
            cell(duration(run)),
            outcome(run),
            cell(run.status.map(|status| status.to_string())),
            detail(run).unwrap_or_default(),
        ]
    });
    table(["SCHEDULED", "ATTEMPT", "POD", "STARTED", "DURATION", "OUTCOME", "STATUS", "DETAIL"], rows)
}

fn outcome(run: &Run) -> String {
    run.outcome.as_str().replace('_', " ")
}

fn duration(run: &Run) -> Option<String> {
    run.duration_ms.map(|millis| text::show(Duration::from_millis(millis)))
}

/// An app's output must not move the terminal's cursor.
fn detail(run: &Run) -> Option<String> {
    let detail = run.detail.as_deref()?.replace(char::is_control, " ");
    Some(match run.skipped.filter(|skipped| run.outcome == Outcome::Skipped && skipped.count > 1) {
        Some(skipped) => format!("{} times from {}: {detail}", skipped.count, skipped.first),
        None => detail,
    })
}

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(head.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
