//! An app that judges the runs of its jobs, whichever pod they come from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;

use super::app::{App, Call};

const RETRIES: u32 = 10;
/// Longer than any run plus any freeze, as a handler goes on after its agent has died.
const RUN_LEASE: &str = "6s";
/// Each job's name, period and longest run, in milliseconds.
const JOBS: [(&str, i64, u64); 2] = [("brief", 1_000, 100), ("long", 5_000, 2_500)];

#[derive(Default)]
struct Seen {
    /// The attempts at each scheduled time.
    attempts: BTreeMap<Timestamp, Vec<u32>>,
    succeeded: BTreeSet<Timestamp>,
    open: usize,
    overlaps: usize,
}

#[derive(Debug, Default)]
pub struct Tally {
    /// The idempotency keys of the times that have not succeeded.
    pub missing: Vec<String>,
    pub succeeded: usize,
    pub starts: usize,
    /// Starts of an attempt that had started before, or that the retries do not allow.
    pub excess: usize,
    pub overlaps: usize,
}

pub struct Runs {
    app: App,
    seen: Arc<[Mutex<Seen>; 2]>,
}

impl Runs {
    pub fn start() -> Self {
        let seen = Arc::<[Mutex<Seen>; 2]>::default();
        let judged = seen.clone();
        Self { app: App::answering(move |call| run(&judged, call)), seen }
    }

    /// For `TENURE_JOBS`.
    pub fn jobs(&self) -> String {
        let keys = format!("url: '{}', retries: {RETRIES}, catchUp: all, lease: {RUN_LEASE}", self.app.url());
        JOBS.map(|(name, period, _)| format!("- {{name: {name}, every: {period}ms, {keys}}}\n")).concat()
    }

    pub fn have_begun(&self) -> bool {
        self.seen.iter().all(|seen| !seen.lock().unwrap().attempts.is_empty())
    }

    /// Of the times from each job's first up to `end`.
    pub fn tally(&self, end: Timestamp) -> Tally {
        let mut tally = Tally::default();
        for ((name, period, _), seen) in JOBS.iter().zip(self.seen.iter()) {
            let seen = seen.lock().unwrap();
            let first = seen.attempts.keys().next().expect("the jobs have begun");
            let times = (first.as_millisecond()..=end.as_millisecond()).step_by(*period as usize);
            let times = times.map(|time| Timestamp::from_millisecond(time).unwrap());
            tally
                .missing
                .extend(times.filter(|time| !seen.succeeded.contains(time)).map(|time| format!("{name}@{time}")));
            tally.succeeded += seen.succeeded.range(..=end).count();
            tally.overlaps += seen.overlaps;
            for (_, attempts) in seen.attempts.range(..=end) {
                let allowed: BTreeSet<_> = attempts.iter().filter(|attempt| **attempt <= 1 + RETRIES).collect();
                tally.starts += attempts.len();
                tally.excess += attempts.len() - allowed.len();
            }
        }
        tally
    }
}

/// One first attempt in ten fails.
fn run(seen: &[Mutex<Seen>; 2], call: &Call) -> u16 {
    let job = JOBS.iter().position(|(name, ..)| call.headers["idempotency-key"].starts_with(name)).unwrap();
    let attempt: u32 = call.headers["tenure-attempt"].parse().unwrap();
    {
        let mut seen = seen[job].lock().unwrap();
        seen.attempts.entry(call.scheduled()).or_default().push(attempt);
        seen.overlaps += seen.open;
        seen.open += 1;
    }
    std::thread::sleep(Duration::from_millis(fastrand::u64(..JOBS[job].2) * fastrand::u64(..=4) / 4));
    let mut seen = seen[job].lock().unwrap();
    seen.open -= 1;
    if attempt == 1 && fastrand::u8(..10) == 0 {
        return 500;
    }
    seen.succeeded.insert(call.scheduled());
    200
}
