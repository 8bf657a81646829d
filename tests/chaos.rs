//! `make chaos`: seeded random faults against real servers and agents, for a bounded time.
//!
//! `CHAOS_SECONDS` is the time for each topology, and `SEED` fixes the order of the faults.

mod support;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use support::agent::Agent;
use support::http::Client;
use support::judge::{Grants, Judge};
use support::redis::Redis;
use support::relay::Relay;
use support::topology::{Cluster, Sentinels};
use support::{Signal, together, until};

const AGENTS: usize = 3;
const LEASE: Duration = Duration::from_secs(2);
const TOPOLOGIES: [&str; 4] = ["single", "quorum", "sentinel", "cluster"];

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
            _ => Self::Cluster(Cluster::start()),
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

    /// A fault of any server, or one that only this topology has.
    fn fault(&mut self, rng: &mut Rng, span: Duration) {
        match (rng.u8(..7), &mut *self) {
            (0, _) => _ = self.one(rng).try_run::<()>(&["FLUSHALL"]),
            (1, _) => freeze(&self.one(rng).process, span),
            (2, _) => self.one(rng).restart(),
            (3, _) => _ = self.one(rng).try_run::<()>(&["SAVE"]).and(self.one(rng).try_run::<()>(&["SCRIPT", "FLUSH"])),
            (4, Self::Plain(..)) => self.one(rng).set_clock(rng.i64(-100_000..100_000)),
            (_, Self::Plain(_, relays)) => {
                let cut: Vec<_> = relays[rng.usize(..AGENTS)].iter().filter(|_| rng.u8(..4) > 0).collect();
                cut.iter().for_each(|relay| relay.stall(rng.bool(), true));
                let wipe = rng.bool();
                if let Self::Plain(servers, relays) = self {
                    servers.iter().filter(|_| wipe).for_each(|server| server.run("FLUSHALL"));
                    sleep(span);
                    relays.iter().flatten().for_each(Relay::heal);
                }
            }
            (4, Self::Sentinel(set)) => freeze(&set.sentinels[rng.usize(..3)].process, span),
            (_, Self::Sentinel(set)) => {
                _ = set.sentinels[rng.usize(..3)].try_run::<()>(&["SENTINEL", "FAILOVER", "main"])
            }
            (_, Self::Cluster(_)) => _ = self.one(rng).try_run::<()>(&["CLUSTER", "FAILOVER"]),
        }
    }
}

fn freeze(process: &support::Process, span: Duration) {
    process.signal(Signal::STOP);
    sleep(span);
    process.signal(Signal::CONT);
}

/// What callers were granted. Their leases are no longer than the agents', so no fault excuses an overlap.
#[derive(Default)]
struct Work {
    locks: Mutex<Grants>,
    claims: Mutex<(BTreeSet<u64>, usize)>,
}

impl Work {
    fn run(&self, port: u16, start: Instant) -> Option<()> {
        let (mut client, asked) = (Client::connect(port).ok()?, Instant::now());
        let key = start.elapsed().as_millis() as u64 / 200;
        let claim = client.ask(&format!("POST /once/chaos?key={key}&keep=1800ms&timeout=500ms")).ok()?;
        if claim.status == 200 && asked.elapsed() < LEASE / 2 {
            let mut claims = self.claims.lock().unwrap();
            claims.1 += usize::from(!claims.0.insert(key));
        }
        let asked = Instant::now();
        let token = client
            .ask("POST /locks/chaos?hold=true&wait=500ms&timeout=500ms")
            .ok()
            .filter(|lock| lock.status == 200)?
            .token();
        // It is in use for as long as the first line allows, up to a moment. A killed agent frees nothing.
        let good_until = asked + Duration::from_millis(client.next()?["until_ms"].as_u64()?);
        for _ in 0..5 {
            let mut locks = self.locks.lock().unwrap();
            let now = Instant::now();
            (now < good_until).then(|| locks.yes(token, port, now))?;
            drop(locks);
            sleep(Duration::from_millis(10));
        }
        Some(())
    }
}

fn storm(topology: &str, seed: u64, length: Duration) -> (String, usize) {
    let (mut rng, mut servers) = (Rng::with_seed(seed), Servers::start(topology));
    let mut agents: Vec<_> =
        (0..AGENTS).map(|agent| Agent::with(&format!("pod-{agent}"), &servers.flags(agent))).collect();
    let (judge, work) = (Judge::default(), Work::default());
    agents.iter().for_each(|agent| judge.watch(agent));
    until("a leader", || agents.iter().any(|agent| agent.term().is_some()));
    let (start, mut faults) = (Instant::now(), 0);
    std::thread::scope(|scope| {
        for port in agents.iter().map(|agent| agent.port.number) {
            let work = &work;
            scope.spawn(move || {
                while start.elapsed() < length {
                    work.run(port, start);
                    sleep(Duration::from_millis(20));
                }
            });
        }
        while start.elapsed() < length {
            let (span, leader) =
                (LEASE.mul_f64(1.5 * rng.f64()), agents.iter().position(|agent| agent.term().is_some()));
            let victim = &mut agents[leader.filter(|_| rng.bool()).unwrap_or(rng.usize(..AGENTS))];
            match rng.u8(..8) {
                0 => victim.restart(),
                1 => freeze(&victim.process, span),
                2 => _ = victim.ask("POST /leader/resign"),
                _ => servers.fault(&mut rng, span),
            }
            faults += 1;
            // Half of the faults land on a group that is still recovering from the last.
            if rng.bool() {
                until("a way back", || {
                    agents.iter().any(|agent| agent.term().is_some() && agent.status()["redis"]["hold_back"] == false)
                });
            }
            sleep(LEASE.mul_f64(rng.f64()));
        }
    });
    let (terms, locks, claims) =
        (std::mem::take(&mut *judge.terms.lock().unwrap()), work.locks.lock().unwrap(), work.claims.lock().unwrap());
    let gaps = terms
        .spans
        .values()
        .zip(terms.spans.values().skip(1))
        .map(|(one, next)| next.first_heard.saturating_duration_since(one.last_asked));
    let (gap, overlaps) =
        (gaps.max().unwrap_or_default().as_secs_f64(), terms.overlaps() + locks.overlaps() + claims.1);
    let (terms, locks, claims) = (terms.spans.len(), locks.spans.len(), claims.0.len());
    (format!("| {topology} | {faults} | {terms} | {locks} | {claims} | {overlaps} | {gap:.1} s |"), overlaps)
}

fn main() {
    let number = |variable| std::env::var(variable).ok().and_then(|text| text.parse().ok());
    let (seconds, seed) =
        (number("CHAOS_SECONDS").unwrap_or(120), number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)));
    println!("SEED={seed}, {seconds} s on each topology, lease {LEASE:?}");
    let results = together(TOPOLOGIES, |topology| storm(topology, seed, Duration::from_secs(seconds)));
    println!(
        "| Topology | Faults | Terms | Locks | Claims | Overlaps | Longest without a leader |\n|{}",
        " --- |".repeat(7)
    );
    results.iter().for_each(|(row, _)| println!("{row}"));
    assert!(results.iter().all(|(_, overlaps)| *overlaps == 0), "the promise was broken");
}
