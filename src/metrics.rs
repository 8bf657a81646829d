//! Prometheus metrics. All but the renewal timings are computed at each scrape.

use std::rc::Rc;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, HistogramOpts, IntCounter, TextEncoder};
use tokio::time::timeout;

use crate::clock;
use crate::jobs::rules::{JobStatus, Outcome};
use crate::schedule::between;
use crate::services::Services;
use crate::shards::rules::SetStatus;
use crate::side_thread::SideThread;

const RENEWAL_BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];
/// After this, a scrape goes without the `process_` metrics. Prometheus itself waits 10 s by default.
const SLOWEST_PROC_READ: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Metrics {
    renewals: Histogram,
    renewal_failures: IntCounter,
    /// Services of /proc can hang, as where LXCFS serves them.
    proc_reader: Rc<SideThread>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let renewals =
            HistogramOpts::new("tenure_renewal_duration_seconds", "Time that Redis took to answer a renewal.");
        Ok(Self {
            renewals: Histogram::with_opts(renewals.buckets(RENEWAL_BUCKETS.into()))?,
            renewal_failures: IntCounter::new(
                "tenure_renewal_failures_total",
                "Renewals and checks before them that failed.",
            )?,
            proc_reader: Rc::new(SideThread::start("proc")?),
        })
    }

    pub fn renewed(&self, took: Option<Duration>) {
        match took {
            Some(took) => self.renewals.observe(took.as_secs_f64()),
            None => self.renewal_failures.inc(),
        }
    }

    pub async fn render(&self, services: &Services) -> prometheus::Result<String> {
        // First, so that what is said of the lease is as fresh as it can be.
        let process = timeout(SLOWEST_PROC_READ, self.proc_reader.run(async { process_metrics() })).await;
        let mut families = computed(services);
        families.extend(self.renewals.collect());
        families.extend(self.renewal_failures.collect());
        for metric in families.iter_mut().flat_map(|family| family.mut_metric()) {
            let mut labels = metric.take_label();
            labels.insert(0, label("election", &services.group));
            metric.set_label(labels);
        }
        families.extend(process.unwrap_or_default());
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families)
    }
}

fn process_metrics() -> Vec<MetricFamily> {
    #[cfg(target_os = "linux")]
    return prometheus::process_collector::ProcessCollector::for_self().collect();
    #[cfg(not(target_os = "linux"))]
    Vec::new()
}

type Sample = (Vec<LabelPair>, f64);

fn flag_value(set: bool) -> f64 {
    f64::from(u8::from(set))
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1e3
}

fn computed(services: &Services) -> Vec<MetricFamily> {
    let status = services.status();
    let one = |value: f64| vec![(Vec::new(), value)];
    let flag = |set: bool| one(flag_value(set));
    let servers = status.redis.servers.iter().map(|server| (vec![label("server", &server.url)], flag_value(server.up)));
    let changes = [("planned", status.changes.planned), ("unplanned", status.changes.unplanned)];
    let changes = changes.map(|(kind, count)| (vec![label("kind", kind)], count as f64));
    let has_leader = status.leadership.is_leader || services.leases.view().leader.is_some();
    let families: [(&str, &str, Vec<Sample>); _] = [
        ("leader", "1 if this agent leads now, else 0.", flag(status.leadership.is_leader)),
        ("has_leader", "1 if this agent leads, or knows of a leader in its group.", flag(has_leader)),
        ("leader_changes_total", "Changes of leader in the whole group.", changes.into()),
        (
            "lease_remaining_seconds",
            "Time left on this agent's lease; 0 on a follower.",
            one(seconds(status.leadership.expires_in_ms.unwrap_or(0))),
        ),
        (
            "late_renewals_total",
            "Renewals that came with less than half of the lease left.",
            one(services.election.late_renewals.get() as f64),
        ),
        ("redis_up", "1 if Redis, or a majority of a quorum, is usable.", flag(status.redis.reachable)),
        ("redis_server_up", "1 if this Redis URL is usable.", servers.collect()),
        ("hold_back", "1 while nothing new is granted because Redis may have lost data.", flag(status.redis.hold_back)),
        ("app_alive", "0 if the app is seen to be down, else 1.", flag(status.app.alive)),
        ("ready", "1 if the app is up, and its pod is neither unready nor shutting down.", flag(status.app.ready)),
        ("standby", "1 while this pod is on standby.", flag(status.standby)),
        ("blind", "1 if the pod watch fails, and no probe watches the app instead.", flag(status.app.blind.is_some())),
        ("locks_held", "Locks that this agent holds.", one(status.locks.count as f64)),
        (
            "lock_oldest_age_seconds",
            "How long this agent has held its oldest lock.",
            one(seconds(status.locks.oldest.first().map_or(0, |lock| lock.held_ms))),
        ),
        (
            "jobs_refused",
            "This pod's jobs that the group has no room for.",
            one(status.jobs.iter().filter(|job| job.refused).count() as f64),
        ),
        (
            "clock_out_of_step",
            "1 while this pod takes no runs because its clock is far from the group's.",
            flag(status.clock_error_seconds.is_some()),
        ),
        (
            "config_valid",
            "0 if the config file cannot be read, or its last edit was refused.",
            flag(status.config_error.is_none()),
        ),
        ("build_info", "Always 1.", vec![(vec![label("version", env!("CARGO_PKG_VERSION"))], 1.0)]),
    ];
    let all = families.into_iter().chain(of_shards(&status.shards)).chain(of_jobs(&status.jobs));
    all.map(|(name, help, samples)| family(name, help, samples)).collect()
}

fn of_shards(sets: &[SetStatus]) -> [(&'static str, &'static str, Vec<Sample>); 5] {
    let each =
        |value: fn(&SetStatus) -> f64| sets.iter().map(|set| (vec![label("set", &set.name)], value(set))).collect();
    [
        ("shard_count", "How many shards the set has.", each(|set| set.count.0.into())),
        ("shards_owned", "The set's shards that this pod owns.", each(|set| set.owned as f64)),
        ("shards_unowned", "The set's shards that no pod of the group owns.", each(|set| set.unowned as f64)),
        ("shards_taken_total", "Shards that this pod has been given.", each(|set| set.taken as f64)),
        (
            "shard_count_refused",
            "1 while this pod asks for a count that is not in force.",
            each(|set| flag_value(set.refused)),
        ),
    ]
}

/// Every agent reports the whole group's.
fn of_jobs(jobs: &[JobStatus]) -> Vec<(&'static str, &'static str, Vec<Sample>)> {
    let each = |value: &dyn Fn(&JobStatus) -> f64| {
        jobs.iter().map(|job| (vec![label("job_name", &job.name)], value(job))).collect()
    };
    let by_outcome = |outcomes: &[Outcome], value: &dyn Fn(&JobStatus, Outcome) -> f64| {
        let pairs = jobs.iter().flat_map(|job| outcomes.iter().map(move |outcome| (job, *outcome)));
        let labels =
            |job: &JobStatus, outcome: Outcome| vec![label("job_name", &job.name), label("outcome", outcome.as_str())];
        pairs.map(|(job, outcome)| (labels(job, outcome), value(job, outcome))).collect()
    };
    let timestamp = |time: Option<jiff::Timestamp>| time.map_or(0.0, |time| time.as_millisecond() as f64 / 1e3);
    let is_last =
        |job: &JobStatus, outcome| flag_value(job.last_run.as_ref().is_some_and(|run| run.outcome == outcome));
    let count = |job: &JobStatus, outcome| job.outcomes.get(&outcome).map_or(0.0, |count| *count as f64);
    let paused_for =
        |job: &JobStatus| job.paused_since.map_or(0.0, |since| between(since, clock::wall()).as_secs_f64());
    let last_outcomes = [&[Outcome::Running, Outcome::Unknown, Outcome::Undelivered], &Outcome::ENDS[..]].concat();
    vec![
        (
            "job_last_success_timestamp_seconds",
            "When the job last succeeded on any pod; 0 if never.",
            each(&|job| timestamp(job.last_success)),
        ),
        ("job_next_run_timestamp_seconds", "The job's next scheduled time.", each(&|job| timestamp(job.next_run))),
        (
            "job_overdue_seconds",
            "How long a scheduled time has waited for its run.",
            each(&|job| seconds(job.overdue_ms)),
        ),
        (
            "job_failing",
            "1 if the last run did not succeed, or the open one has timed out or fallen silent.",
            each(&|job| flag_value(job.failing)),
        ),
        (
            "job_last_outcome",
            "1 for the outcome of the job's last run on any pod.",
            by_outcome(&last_outcomes, &is_last),
        ),
        ("job_running", "1 while a run is open, on any pod.", each(&|job| flag_value(job.running))),
        ("job_runs_total", "Attempts that have ended, on any pod.", by_outcome(&Outcome::ENDS, &count)),
        ("job_skipped_total", "Scheduled times that did not run.", each(&|job| job.skipped as f64)),
        (
            "job_last_duration_seconds",
            "How long the last run took.",
            each(&|job| seconds(job.last_duration_ms.unwrap_or(0))),
        ),
        (
            "job_last_lateness_seconds",
            "How long after it was due the last scheduled run started.",
            each(&|job| seconds(job.last_lateness_ms.unwrap_or(0))),
        ),
        ("job_paused", "1 if the job is paused or suspended.", each(&|job| flag_value(job.paused))),
        ("job_paused_seconds", "How long an operator's pause has lasted, or 0.", each(&paused_for)),
    ]
}

fn family(name: &str, help: &str, samples: Vec<Sample>) -> MetricFamily {
    let counts = name.ends_with("_total");
    let metrics = samples.into_iter().map(|(labels, value)| {
        let mut metric = Metric::from_label(labels);
        if counts {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        metric
    });
    let mut family = MetricFamily::default();
    family.set_name(format!("tenure_{name}"));
    family.set_help(help.into());
    family.set_field_type(if counts { MetricType::COUNTER } else { MetricType::GAUGE });
    family.set_metric(metrics.collect());
    family
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
