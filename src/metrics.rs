//! Prometheus metrics. All but the renewal timings are computed at each scrape.

use std::rc::Rc;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, HistogramOpts, IntCounter, TextEncoder};
use tokio::time::timeout;

use crate::jobs::{JobStatus, Outcome};
use crate::side_thread::SideThread;
use crate::status::Services;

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

fn computed(services: &Services) -> Vec<MetricFamily> {
    let status = services.status();
    let one = |value: f64| vec![(Vec::new(), value)];
    let flag = |set: bool| one(f64::from(u8::from(set)));
    let seconds = |millis: u64| millis as f64 / 1e3;
    let per_job = |value: &dyn Fn(&JobStatus) -> f64| {
        status.jobs.iter().map(|job| (vec![label("job_name", &job.name)], value(job))).collect()
    };
    let timestamp = |time: Option<jiff::Timestamp>| time.map_or(0.0, |time| time.as_millisecond() as f64 / 1e3);
    let outcomes = status.jobs.iter().flat_map(|job| {
        Outcome::ALL.map(|outcome| {
            let current = job.last_run.as_ref().is_some_and(|run| run.outcome == outcome);
            (vec![label("job_name", &job.name), label("outcome", outcome.as_str())], f64::from(u8::from(current)))
        })
    });
    let servers =
        status.redis.servers.iter().map(|server| (vec![label("server", &server.url)], f64::from(u8::from(server.up))));
    let changes = [("planned", status.changes.planned), ("unplanned", status.changes.unplanned)];
    let changes = changes.map(|(kind, count)| (vec![label("kind", kind)], count as f64));
    let families: [(&str, &str, Vec<Sample>); 17] = [
        ("leader", "1 if this agent leads now, else 0.", flag(status.leadership.is_leader)),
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
        ("locks_held", "Locks that this agent holds.", one(status.locks.count as f64)),
        (
            "lock_oldest_age_seconds",
            "How long this agent has held its oldest lock.",
            one(seconds(status.locks.oldest.first().map_or(0, |lock| lock.held_ms))),
        ),
        (
            "job_last_success_timestamp_seconds",
            "When the job last succeeded on any pod; 0 if never.",
            per_job(&|job| timestamp(job.last_success)),
        ),
        ("job_next_run_timestamp_seconds", "The job's next scheduled time.", per_job(&|job| timestamp(job.next_run))),
        (
            "job_overdue_seconds",
            "How long a scheduled time has waited for its run.",
            per_job(&|job| seconds(job.overdue_ms)),
        ),
        (
            "job_failing",
            "1 if the job's last finished run did not succeed.",
            per_job(&|job| f64::from(u8::from(job.failing))),
        ),
        ("job_last_outcome", "1 for the outcome of the job's last run on any pod.", outcomes.collect()),
        (
            "config_valid",
            "0 if the config file cannot be read, or its last edit was refused.",
            flag(status.config_error.is_none()),
        ),
        ("build_info", "Always 1.", vec![(vec![label("version", env!("CARGO_PKG_VERSION"))], 1.0)]),
    ];
    families.into_iter().map(|(name, help, samples)| family(name, help, samples)).collect()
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
