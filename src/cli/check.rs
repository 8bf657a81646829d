//! `tenure check`.

use std::time::Duration;

use super::print;
use crate::jobs::Job;
use crate::store::{self, Error, Report};
use crate::{clock, text};

const RUNS_SHOWN: usize = 3;

pub async fn run(options: &store::Options, jobs: &[Job]) -> Result<(), String> {
    let reports = store::inspect(options).await;
    let lease = Duration::from_micros(options.timing.lease);
    print(&format!("Election {}, lease {}", options.group, text::show(lease)))?;
    for (target, report) in options.targets.iter().zip(&reports) {
        print(&format!("\n{target}"))?;
        let lines = report
            .as_ref()
            .map_or_else(|error| vec![format!("Problem      {error}")], |report| describe(report, lease));
        lines.iter().try_for_each(|line| print(&format!("  {line}")))?;
    }
    for job in jobs {
        let times = std::iter::successors(job.schedule.next(clock::wall()), |time| job.schedule.next(*time));
        let times: Vec<_> = times.take(RUNS_SHOWN).map(|time| job.schedule.show(time)).collect();
        print(&format!("\nJob {} runs next at\n  {}", job.name, times.join("\n  ")))?;
    }
    let (usable, all) = (reports.iter().flatten().count(), reports.len());
    if reports.iter().any(|report| matches!(report, Err(Error::NotIndependent(..)))) || usable <= all / 2 {
        return Err("the agent could not work with these settings".into());
    }
    if all > 1 {
        print(&format!("\n{usable} of {all} servers are usable, and the quorum needs {}.", all / 2 + 1))?;
    }
    print("\nThe agent can work with these settings.")
}

fn describe(report: &Report, lease: Duration) -> Vec<String> {
    let slow = if report.round_trip > lease / 20 { "; that is slow for this lease, so raise --lease" } else { "" };
    let permissions = match (&report.version, report.notices) {
        (Some(_), true) => "all that the agent uses",
        (Some(_), false) => {
            "no pub/sub, so handovers take up to a fifth of a lease; allow PUBLISH and SUBSCRIBE on tenure:*"
        }
        (None, true) => "no INFO, so each new connection starts a hold-back; allow INFO",
        (None, false) => {
            "no INFO and no pub/sub, which is safe but slower; allow INFO, and PUBLISH and SUBSCRIBE on tenure:*"
        }
    };
    let eviction = match report.eviction_policy.as_deref() {
        Some(policy) if policy.starts_with("allkeys") && report.has_memory_limit => {
            format!(
                "{policy}; an eviction is safe but delays grants by a lease, so prefer noeviction or a volatile policy"
            )
        }
        Some(policy) => format!("{policy}; the group will not be evicted"),
        None => "unknown".into(),
    };
    vec![
        format!("Topology     {}, primary at {}", report.topology, report.primary),
        format!("Version      {}", report.version.as_deref().unwrap_or("unknown")),
        format!("Round trip   {:.2} ms{slow}", report.round_trip.as_secs_f64() * 1e3),
        format!("Permissions  {permissions}"),
        format!("Eviction     {eviction}"),
    ]
}
