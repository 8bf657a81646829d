//! `tenure status`.

use std::time::Duration;

use hyper::{Method, StatusCode};
use jiff::Timestamp;

use super::local::{LocalAgent, complaint};
use super::{job, print};
use crate::election::Reason;
use crate::members::Member;
use crate::schedule::between;
use crate::shards::rules::SetStatus;
use crate::status::Status;
use crate::{clock, text};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    /// Print what /status answers
    #[arg(long)]
    json: bool,
    /// Print again at each change
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    agent: LocalAgent,
}

pub async fn run(options: Options) -> Result<(), String> {
    let mut shown = None;
    loop {
        let body = match options.agent.ask(Method::GET, "/status", &[], PATIENCE).await? {
            (StatusCode::OK, body) => body,
            (status, body) => return Err(complaint(status, &body)),
        };
        let status: Status =
            serde_json::from_value(body.clone()).map_err(|cause| format!("that is not an agent's status: {cause}"))?;
        let members = if status.redis.reachable && !options.json { members(&options.agent).await } else { None };
        let describe = |now| describe(&status, members.as_deref(), now);
        // Without ages, the text changes only when something has happened.
        let state = Some(describe(None));
        if state != shown {
            let gap = if shown.is_some() { "\n" } else { "" };
            print(&if options.json { body.to_string() } else { format!("{gap}{}", describe(Some(clock::wall()))) })?;
        }
        if !options.watch {
            return Ok(());
        }
        shown = state;
        tokio::time::sleep(WATCH_PERIOD).await;
    }
}

/// None if Redis cannot tell, or the agent is too old to.
async fn members(agent: &LocalAgent) -> Option<Vec<Member>> {
    let (_, mut body) = agent.ask(Method::GET, "/members", &[], PATIENCE).await.ok()?;
    serde_json::from_value(body["members"].take()).ok()
}

fn describe(status: &Status, members: Option<&[Member]>, now: Option<Timestamp>) -> String {
    let age = |millis: u64| {
        now.map_or(String::new(), |_| format!(" for {}", text::show(Duration::from_secs(millis / 1_000))))
    };
    let since =
        status.leader_since.zip(now).map_or(String::new(), |(since, now)| age(between(since, now).as_millis() as u64));
    let leader = status.leadership.name.as_ref().map_or("none known".into(), |name| format!("{name}{since}"));
    let role = match status.leadership.reason {
        None => "leads",
        Some(Reason::Follower | Reason::NotReady) => "follows",
        Some(Reason::Standby) => "is on standby",
        Some(Reason::ShuttingDown) => "is shutting down",
        Some(Reason::AppDown) if status.app.alive => "waits for its app to prove stable",
        Some(Reason::AppDown) => "does not stand: its app is down",
        Some(Reason::Resigned) => "has resigned",
        Some(Reason::RedisUnreachable) => "cannot reach Redis",
        Some(Reason::HoldBack) => "waits out a hold-back",
        Some(Reason::Electing) => "stands for election",
    };
    let mut lines = vec![
        format!("Election  {}", status.election),
        format!("Leader    {leader}"),
        format!("This pod  {} {role}", status.id),
    ];
    lines.extend(
        status.app.blind.iter().map(|why| format!("Blind     the agent would miss a crash of the app, as {why}")),
    );
    for server in &status.redis.servers {
        let state = match &server.error {
            Some(error) => error,
            None if !server.up => "connecting",
            None if status.redis.hold_back => "up, holding back",
            None => "up",
        };
        lines.push(format!("Redis     {}: {state}", server.url));
    }
    lines.extend(status.redis.hold_back_cause.iter().map(|cause| format!("Hold-back {cause}")));
    lines.push(format!("Members   {}", members.map_or("unknown".into(), |members| members.len().to_string())));
    lines.extend(members.into_iter().flatten().map(describe_member));
    lines.push(format!("Changes   {} planned, {} unplanned", status.changes.planned, status.changes.unplanned));
    lines.extend(status.changes.terms.iter().map(|term| {
        let end = term.ended.map_or(String::new(), |ending| {
            format!(", until {} ({})", ending.describe(), if ending.is_planned() { "planned" } else { "unplanned" })
        });
        format!("  {:.0}  {}{end}", term.began, term.leader)
    }));
    lines.push(format!("Locks     {} held here", status.locks.count));
    lines.extend(status.locks.oldest.iter().map(|lock| {
        let share = lock.limit.map_or(String::new(), |limit| format!(" (one of {limit} permits)"));
        format!("  {}{share}{}, token {}", lock.name, age(lock.held_ms), lock.token)
    }));
    lines.push(format!("Shards    {} owned here", status.shards.iter().map(|set| set.owned).sum::<usize>()));
    lines.extend(status.shards.iter().map(describe_set));
    lines.push(format!("Jobs      {}", status.jobs.len()));
    lines.extend(status.jobs.iter().map(|job| format!("  {}", job::summary(job))));
    lines.extend(
        status
            .clock_error_seconds
            .map(|error| format!("Clock     {error:+} s from the group's, so this pod takes no runs")),
    );
    lines.extend(status.config_error.iter().map(|error| format!("Config    the old jobs stay: {error}")));
    lines.join("\n")
}

fn describe_set(set: &SetStatus) -> String {
    let remark = match set.callers {
        0 => ", as nothing here asks",
        _ if set.refused => ", and this pod asks for another count",
        _ => "",
    };
    format!("  {}: {} of {}{remark}", set.name, set.owned, set.count.0)
}

fn describe_member(member: &Member) -> String {
    let Member { name, version, .. } = member;
    let ready = if member.ready { "ready" } else { "not ready" };
    let standby = if member.standby { ", on standby" } else { "" };
    let priority = if member.priority == 0 { String::new() } else { format!(", priority {}", member.priority) };
    format!("  {name}: {ready}{standby}{priority}, version {version}")
}
