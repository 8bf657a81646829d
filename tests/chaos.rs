//! `make chaos`: seeded random faults against real servers and agents, for a bounded time.
//!
//! `CHAOS_SECONDS` is the time for each topology, and `SEED` fixes the order of the faults. `TOPOLOGIES` picks
//! some, with commas between. If the promise is broken, the faults and the agents' logs are kept in one file.

mod support;

use std::ops::Range;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use support::agent::{Agent, Version};
use support::callers::{Claims, SharedLock};
use support::http::Client;
use support::judge::Judge;
use support::redis::Redis;
use support::relay::Relay;
use support::runs::{Runs, Tally};
use support::shards::{Ledger, Worker};
use support::topology::{Cluster, Sentinels};
use support::{PATIENCE, Signal, together, until};

const AGENTS: usize = 3;
const LEASE: Duration = Duration::from_secs(2);
const TOPOLOGIES: &str = "single,quorum,sentinel,cluster";
/// Agents that grant nothing break no promise. A usual minute has 500 locks and 150 claims or more.
/// These floors leave room for an unlucky run of faults on a slow machine.
const FEWEST_LOCKS_A_MINUTE: usize = 100;
const FEWEST_CLAIMS_A_MINUTE: usize = 30;
const FEWEST_SHARDS_A_MINUTE: usize = 30;
const FEWEST_LAST_PERMITS_A_MINUTE: usize = 10;
/// Two callers on each agent compete for these.
const PERMITS: usize = 2;

enum Servers {
    /// With each agent's relay to each server.
    Plain(Vec<Redis>, Vec<Vec<Relay>>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Servers {
    fn start(topology: &str) -> Self {
        let plain = |count| {
            let servers: Vec<_> = (0..count).map(|_| Redis::with_movable_clock()).collect();
            let relays = (0..AGENTS).map(|_| servers.iter().map(|server| Relay::to(&server.port)).collect()).collect();
            Self::Plain(servers, relays)
        };
        match topology {
            "single" => plain(1),
            "quorum" => plain(3),
            "sentinel" => Self::Sentinel(Sentinels::start("")),
            "cluster" => Self::Cluster(Cluster::start()),
            other => panic!("{other} is not one of {TOPOLOGIES}"),
        }
    }

    fn flags(&self, agent: usize) -> Vec<String> {
        let urls = match self {
            Self::Plain(_, relays) => relays[agent].iter().map(Relay::url).collect(),
            Self::Sentinel(set) => vec![set.url()],
            Self::Cluster(cluster) => vec![cluster.url()],
        };
        urls.into_iter().flat_map(|url| ["--redis".into(), url]).collect()
    }

    /// One that holds the group, or a copy of it.
    fn one(&mut self, rng: &mut Rng) -> &mut Redis {
        match self {
            Self::Plain(servers, _) | Self::Sentinel(Sentinels { servers, .. }) => {
                rng.choice(servers.iter_mut()).unwrap()
            }
            Self::Cluster(cluster) => &mut cluster.nodes[3 * rng.usize(..2)],
        }
    }

    /// A fault of any server, or one that only this topology has. Returns what it was.
    fn fault(&mut self, rng: &mut Rng, span: Duration) -> String {
        let command = |server: &Redis, words: &[&str]| {
            format!("{words:?} to {}: {:?}", server.url(), server.try_run::<()>(words))
        };
        match (rng.u8(..7), &mut *self) {
            (0, _) => command(self.one(rng), &["FLUSHALL"]),
            (1, _) => freeze_server(self.one(rng), span),
            (2, _) => {
                let server = self.one(rng);
                server.restart();
                format!("restart {}", server.url())
            }
            (3, _) => command(self.one(rng), &["SAVE"]) + &command(self.one(rng), &["SCRIPT", "FLUSH"]),
            (4, Self::Plain(..)) => {
                let (server, offset) = (self.one(rng), rng.i64(-100_000..100_000));
                server.set_clock(offset);
                format!("put the clock of {} {offset} s ahead", server.url())
            }
            (_, Self::Plain(servers, relays)) => {
                let agent = rng.usize(..AGENTS);
                let cut: Vec<_> = relays[agent].iter().filter(|_| rng.u8(..4) > 0).collect();
                cut.iter().for_each(|relay| relay.stall(rng.bool(), true));
                let wipe = rng.bool();
                servers.iter().filter(|_| wipe).for_each(|server| server.run("FLUSHALL"));
                sleep(span);
                cut.iter().for_each(|relay| relay.heal());
                format!("cut {} links of pod-{agent}, flush all: {wipe}", cut.len())
            }
            (4, Self::Sentinel(set)) => freeze_server(&set.sentinels[rng.usize(..3)], span),
            (_, Self::Sentinel(set)) => command(&set.sentinels[rng.usize(..3)], &["SENTINEL", "FAILOVER", "main"]),
            (_, Self::Cluster(_)) => command(self.one(rng), &["CLUSTER", "FAILOVER"]),
        }
    }
}

fn freeze_server(server: &Redis, span: Duration) -> String {
    freeze(&server.process, span);
    format!("freeze {}", server.url())
}

fn disturb(agent: &mut Agent, kind: u8, span: Duration) -> String {
    match kind {
        0 => agent.restart(),
        1 => freeze(&agent.process, span),
        _ => drop(agent.ask("POST /leader/resign")),
    }
    format!("{} {}", ["kill", "freeze", "resign"][usize::from(kind)], agent.id)
}

/// Merges the faults and the logs in order of time.
fn keep_story(topology: &str, seed: u64, mut lines: Vec<String>, agents: &[Agent]) {
    for agent in agents {
        let log = agent.log();
        let entries = log.lines().filter_map(|line| line.strip_prefix(r#"{"timestamp":""#)?.split_once("\","));
        lines.extend(entries.map(|(time, rest)| format!("{time} {} {rest}", agent.id)));
    }
    lines.sort();
    let path = format!("{}/chaos-{topology}-{seed}.log", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, lines.join("\n")).unwrap();
    println!("The story is in {path}");
}

fn freeze(process: &support::Process, span: Duration) {
    process.signal(Signal::STOP);
    sleep(span);
    process.signal(Signal::CONT);
}

/// When each permit of one semaphore was certainly held.
#[derive(Default)]
struct Semaphore(Mutex<Vec<Range<Instant>>>);

impl Semaphore {
    /// Takes a permit with `hold` or `ttl`, and uses it for a moment or for as long as its first answer allows.
    fn use_briefly(&self, port: u16, holds: bool) -> Option<()> {
        let (mut client, asked) = (Client::connect(port).ok()?, Instant::now());
        let kind = if holds { "hold=true" } else { "ttl=1800ms" };
        let answer =
            client.ask(&format!("POST /locks/permits?limit={PERMITS}&{kind}&wait=500ms&timeout=500ms")).ok()?;
        let token = (answer.status == 200).then(|| answer.token())?;
        let safe_for =
            if holds { client.next()?["until_ms"].as_u64()? } else { answer.json["expires_in_ms"].as_u64()? };
        let heard = Instant::now();
        sleep(Duration::from_millis(100));
        self.0.lock().unwrap().push(heard..Instant::now().min(asked + Duration::from_millis(safe_for)));
        if !holds {
            client.ask(&format!("DELETE /locks/permits?token={token}")).ok()?;
        }
        Some(())
    }

    /// How many were held as each was granted, itself included.
    fn holders(&self) -> Vec<usize> {
        let spans = self.0.lock().unwrap();
        spans.iter().map(|span| spans.iter().filter(|other| other.contains(&span.start)).count()).collect()
    }
}

/// What callers were granted. Their leases are no longer than the agents', so no fault excuses an overlap.
#[derive(Default)]
struct Work {
    lock: SharedLock,
    semaphore: Semaphore,
    claims: Claims,
    shards: Ledger,
}

impl Work {
    /// Asks for shards for a few leases. The count changes now and then, as in a rollout.
    fn share(&self, port: u16, start: Instant) {
        let count = [12, 7][(start.elapsed().as_secs() / 15 % 2) as usize];
        if let Ok(worker) = Worker::start(&self.shards, port, count, fastrand::u8(..4) > 0) {
            let leaves = Instant::now() + LEASE.mul_f64(4.0 * fastrand::f64());
            until("its time to be up", || !worker.is_open() || Instant::now() > leaves);
        }
    }

    fn run(&self, port: u16, start: Instant) -> Option<()> {
        let (mut client, asked) = (Client::connect(port).ok()?, Instant::now());
        let key = start.elapsed().as_millis() as u64 / 200;
        let claim = client.ask(&format!("POST /once/chaos?key={key}&keep=1800ms&timeout=500ms")).ok()?;
        if claim.status == 200 && asked.elapsed() < LEASE / 2 {
            self.claims.record(key.to_string());
        }
        self.lock.hold_briefly("chaos", port)
    }
}

/// How one topology fared.
struct Report<'a> {
    topology: &'a str,
    faults: usize,
    terms: usize,
    locks: usize,
    /// Those that filled the semaphore.
    permits: usize,
    claims: usize,
    shards: usize,
    overlaps: usize,
    longest_gap: Duration,
    runs: Tally,
}

impl Report<'_> {
    fn kept_the_promise(&self) -> bool {
        (self.overlaps, self.runs.excess, self.runs.overlaps) == (0, 0, 0) && self.runs.missing.is_empty()
    }
}

/// Lets the jobs catch up with `end`, for as long as they make progress.
fn catch_up(runs: &Runs, end: Timestamp) -> Tally {
    let (mut tally, mut progressed) = (runs.tally(end), Instant::now());
    while !tally.missing.is_empty() && progressed.elapsed() < PATIENCE {
        sleep(Duration::from_millis(100));
        if std::mem::replace(&mut tally, runs.tally(end)).succeeded < tally.succeeded {
            progressed = Instant::now();
        }
    }
    tally
}

fn storm(topology: &str, seed: u64, length: Duration) -> Report<'_> {
    let (mut rng, mut servers) = (Rng::with_seed(seed), Servers::start(topology));
    let runs = Runs::start();
    let launch = |agent| {
        let mut command = Version::Current.agent(&servers.flags(agent));
        command.env("TENURE_JOBS", runs.jobs());
        Agent::launch(&format!("pod-{agent}"), command)
    };
    let mut agents: Vec<_> = (0..AGENTS).map(launch).collect();
    let (judge, work) = (Judge::default(), Work::default());
    agents.iter().for_each(|agent| judge.watch(agent));
    until("a leader and runs", || agents.iter().any(|agent| agent.term().is_some()) && runs.have_begun());
    let (start, mut faults) = (Instant::now(), Vec::new());
    std::thread::scope(|scope| {
        for port in agents.iter().map(|agent| agent.port.number) {
            let work = &work;
            scope.spawn(move || {
                while start.elapsed() < length {
                    work.run(port, start);
                    sleep(Duration::from_millis(20));
                }
            });
            scope.spawn(move || {
                while start.elapsed() < length {
                    work.share(port, start);
                    sleep(Duration::from_millis(20));
                }
            });
            for holds in [true, false] {
                scope.spawn(move || {
                    while start.elapsed() < length {
                        work.semaphore.use_briefly(port, holds);
                        sleep(Duration::from_millis(20));
                    }
                });
            }
        }
        while start.elapsed() < length {
            let (span, leader) =
                (LEASE.mul_f64(1.5 * rng.f64()), agents.iter().position(|agent| agent.term().is_some()));
            let victim = &mut agents[leader.filter(|_| rng.bool()).unwrap_or(rng.usize(..AGENTS))];
            let began = Timestamp::now();
            let fault = match rng.u8(..8) {
                kind @ 0..3 => disturb(victim, kind, span),
                _ => servers.fault(&mut rng, span),
            };
            faults.push(format!("{began:.6} FAULT until {:.6}: {fault}", Timestamp::now()));
            // Half of the faults land on a group that is still recovering from the last.
            if rng.bool() {
                until("a way back", || {
                    agents.iter().any(|agent| agent.term().is_some() && agent.status()["redis"]["hold_back"] == false)
                });
            }
            sleep(LEASE.mul_f64(rng.f64()));
        }
    });
    let terms = std::mem::take(&mut *judge.terms.lock().unwrap());
    let gaps = terms
        .spans
        .values()
        .zip(terms.spans.values().skip(1))
        .map(|(one, next)| next.first_heard.saturating_duration_since(one.last_asked));
    let holders = work.semaphore.holders();
    let excess = holders.iter().filter(|count| **count > PERMITS).count();
    let overlaps =
        (terms.overlapping(), work.lock.overlapping(), work.claims.repeated(), excess, work.shards.overlaps());
    let report = Report {
        topology,
        faults: faults.len(),
        terms: terms.spans.len(),
        locks: work.lock.grants(),
        permits: holders.iter().filter(|count| **count == PERMITS).count(),
        claims: work.claims.granted(),
        shards: work.shards.grants(),
        overlaps: overlaps.0.len() + overlaps.1.len() + overlaps.2.len() + excess + overlaps.4.len(),
        longest_gap: gaps.max().unwrap_or_default(),
        runs: catch_up(&runs, Timestamp::now()),
    };
    if !report.kept_the_promise() {
        println!("{topology}: overlapping terms, locks, claims, permits and shards {overlaps:?}, {:?}", report.runs);
        keep_story(topology, seed, faults, &agents);
    }
    report
}

fn main() {
    let number = |variable| std::env::var(variable).ok().and_then(|text| text.parse().ok());
    let (seconds, seed) =
        (number("CHAOS_SECONDS").unwrap_or(120), number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)));
    println!("SEED={seed}, {seconds} s on each topology, lease {LEASE:?}");
    let topologies = std::env::var("TOPOLOGIES").unwrap_or(TOPOLOGIES.into());
    let length = Duration::from_secs(seconds);
    let reports = together(topologies.split(',').zip(seed..), |(topology, seed)| storm(topology, seed, length));
    println!(
        "| Topology | Faults | Terms | Locks | Last permits | Claims | Shards | Overlaps | Longest without a leader |\n|{}",
        " --- |".repeat(9)
    );
    for Report { topology, faults, terms, locks, permits, claims, shards, overlaps, longest_gap, .. } in &reports {
        let gap = longest_gap.as_secs_f64();
        println!(
            "| {topology} | {faults} | {terms} | {locks} | {permits} | {claims} | {shards} | {overlaps} | {gap:.1} s |"
        );
    }
    println!(
        "\n| Topology | Scheduled times | Succeeded | Starts | Excess starts | Overlaps |\n|{}",
        " --- |".repeat(6)
    );
    for Report { topology, runs: Tally { missing, succeeded, starts, excess, overlaps }, .. } in &reports {
        let times = succeeded + missing.len();
        println!("| {topology} | {times} | {succeeded} | {starts} | {excess} | {overlaps} |");
    }
    assert!(reports.iter().all(Report::kept_the_promise), "the promise was broken");
    let fewest_locks = seconds as usize * FEWEST_LOCKS_A_MINUTE / 60;
    let fewest_claims = seconds as usize * FEWEST_CLAIMS_A_MINUTE / 60;
    for Report { topology, locks, permits, claims, shards, .. } in reports {
        assert!(shards >= seconds as usize * FEWEST_SHARDS_A_MINUTE / 60, "{topology} granted only {shards} shards");
        assert!(
            permits >= seconds as usize * FEWEST_LAST_PERMITS_A_MINUTE / 60,
            "{topology} filled its semaphore only {permits} times"
        );
        assert!(locks >= fewest_locks, "{topology} granted {locks} locks; it takes {fewest_locks} to show anything");
        assert!(
            claims >= fewest_claims,
            "{topology} granted {claims} claims; it takes {fewest_claims} to show anything"
        );
    }
}
