//! `tenure check`.

use std::time::Duration;

use super::print;
use crate::config::{JobSources, Settings};
use crate::health::Probe;
use crate::jobs::{Definition, Job};
use crate::kubernetes::OwnPod;
use crate::protocol::Quorum;
use crate::redis::{self, Evidence, Report, Verdict};
use crate::{clock, leases, text};

pub async fn run(options: &redis::Options, settings: &Settings, jobs: &JobSources) -> Result<(), String> {
    let lease = options.timing.lease;
    print(&format!("Election {}, lease {}", options.group, text::show(lease)))?;
    let (inspection, app, pod) = tokio::join!(
        redis::inspect(options, leases::hold_trial),
        describe_app(settings.app_probe.as_ref()),
        describe_pod_watch(settings, &options.group)
    );
    for (target, report) in options.targets.iter().zip(&inspection.servers) {
        print(&format!("\n{target}"))?;
        let mut lines = match report {
            Ok(report) => describe(report, lease),
            Err(problem) => vec![("Problem", problem.clone())],
        };
        if target.tls && options.tls.skip_verify {
            lines.push(("TLS", "not verified, so whoever intercepts the connection can pose as the server".into()));
        }
        for (label, line) in lines {
            print(&format!("  {label:13}{line}"))?;
        }
    }
    for finding in [app, pod].into_iter().flatten() {
        print(&format!("\n{finding}"))?;
    }
    for job in jobs.iter() {
        print(&format!("\n{}", next_runs(job)))?;
    }
    let (usable, all) = (inspection.servers.iter().flatten().count(), inspection.servers.len());
    let quorum = Quorum { servers: all };
    if all > 1 {
        print(&format!("\n{usable} of {all} servers are usable, and the quorum needs {}.", quorum.majority()))?;
    }
    let failure = "the agent could not work with these settings";
    match inspection.verdict {
        Verdict::Elected(lease) if quorum.is_majority(usable) => print(&format!(
            "\nA trial election with a lease of {} was won and renewed.\nThe agent can work with these settings.",
            text::show(lease)
        )),
        Verdict::NotElected(lease) => {
            Err(format!("a trial election with a lease of {} kept no leader, so {failure}", text::show(lease)))
        }
        _ => Err(failure.into()),
    }
}

/// Secrets are listed rather than read, as the machine that checks a change rarely has them.
pub fn offline(jobs: &JobSources) -> Result<(), String> {
    for job in jobs.iter() {
        let needs: String = job.request.secrets().map(|secret| format!("It needs {secret}.\n")).collect();
        print(&format!("{}\n{needs}", next_runs(job)))?;
    }
    let count = match jobs.iter().count() {
        0 => "no jobs".into(),
        1 => "1 job".into(),
        count => format!("{count} jobs"),
    };
    print(&format!("The settings are well formed, with {count}. Redis, secrets and the app were not tried."))
}

/// Fails if a job lacks a variable or a file.
pub async fn secrets(jobs: &JobSources) -> Result<(), String> {
    let missing = jobs.missing_secrets().await;
    if missing.is_empty() { Ok(()) } else { Err(missing.join("\n")) }
}

fn next_runs(job: &Job) -> String {
    let Definition { schedule, suspend, jitter, .. } = &job.definition;
    let times = schedule.show_next_runs(clock::wall());
    let runs = if *suspend { "is suspended, or it would run" } else { "runs" };
    let delay =
        if jitter.is_zero() { String::new() } else { format!(", with a jitter of up to {},", text::show(*jitter)) };
    format!("Job {}{delay} {runs} next at\n  {}", job.name, times.join("\n  "))
}

/// A failure is only named, as a check may well run before the app does.
async fn describe_app(probe: Option<&Probe>) -> Option<String> {
    Some(match probe?.ask_in_time().await {
        Ok(()) => "The app's probe answers.".into(),
        Err(cause) => format!("The app's probe fails: {cause}. This pod will not lead or run jobs until it answers."),
    })
}

async fn describe_pod_watch(settings: &Settings, election: &str) -> Option<String> {
    let pod = settings.own_pod(election).and_then(OwnPod::connect)?;
    Some(match async { pod?.try_watch().await }.await {
        Ok(()) => "The agent can watch its pod.".into(),
        Err(why) if settings.app_probe.is_some() => format!("The agent relies on the app's probe alone, as {why}."),
        Err(why) => format!("WARNING: the agent is blind, and would lead on with a crashed app, as {why}."),
    })
}

fn describe(report: &Report, lease: Duration) -> Vec<(&'static str, String)> {
    let slow = if report.round_trip > lease / 20 { "; that is slow for this lease, so raise --lease" } else { "" };
    let mut lines = vec![
        ("Topology", format!("{}, primary at {}", report.topology, report.primary)),
        ("Version", report.version.clone().unwrap_or("unknown".into())),
        ("Identity", identity(&report.evidence)),
        ("Round trip", format!("{:.2} ms{slow}", report.round_trip.as_secs_f64() * 1e3)),
        ("Permissions", permissions(report).into()),
        ("Persistence", persistence(report).into()),
        ("Eviction", eviction(report)),
    ];
    for node in &report.silent_nodes {
        lines.push(("Unreachable", format!("{node}, so it cannot tell the agent of a failover")));
    }
    lines
}

fn identity(evidence: &[Evidence]) -> String {
    match evidence {
        [] => "none; --redis-allow-unidentified accepts that a failover may make two leaders".into(),
        [Evidence::Fingerprint] => {
            "only the fingerprint, which assumes that the server runs with address randomisation".into()
        }
        kinds => kinds.iter().map(Evidence::to_string).collect::<Vec<_>>().join(", "),
    }
}

fn permissions(report: &Report) -> &'static str {
    match (report.has_info, report.hears_hints) {
        _ if report.lacks_cluster_commands => {
            "not enough to follow a failover or a moving slot; allow ASKING and CLUSTER SLOTS"
        }
        (true, true) => "all that the agent uses",
        (true, false) => {
            "no pub/sub, so handovers take up to a fifth of a lease; it needs RESP3, and PUBLISH and SUBSCRIBE on the \
             group's channels"
        }
        (false, true) => "no INFO, so each new connection starts a hold-back; allow INFO",
        (false, false) => {
            "no INFO and no pub/sub, which is safe but slower; allow INFO, and PUBLISH and SUBSCRIBE on the group's \
             channels"
        }
    }
}

fn persistence(report: &Report) -> &'static str {
    match report.has_append_only_file {
        Some(true) => "an append-only file",
        Some(false) => {
            "no append-only file, and INFO does not show whether snapshots are scheduled; after a restart, a long \
             lock or claim may depend on an agent writing it back"
        }
        None => "unknown",
    }
}

fn eviction(report: &Report) -> String {
    match report.eviction_policy.as_deref() {
        Some(policy) if policy.starts_with("allkeys") && report.has_memory_limit => {
            format!(
                "{policy}; an eviction is safe but delays grants by a lease, so prefer noeviction or a volatile policy"
            )
        }
        Some(policy) => format!("{policy}; the group will not be evicted"),
        None => "unknown".into(),
    }
}
