//! Groups in which agents of the last release work beside this build's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::agent::{Agent, Version};
use crate::support::app::App;
use crate::support::callers::{Claims, SharedLock};
use crate::support::group::Group;
use crate::support::http::Client;
use crate::support::redis::Redis;
use crate::support::{eventually, until};

const PODS: usize = 3;

/// What the callers were granted.
#[derive(Default)]
struct Granted {
    keys: Claims,
    slots: Claims,
    held_lock: SharedLock,
    ttl_lock: SharedLock,
}

impl Granted {
    /// Competes once for each thing. Gives up when the agent is away.
    fn compete(&self, port: u16, start: Instant) -> Option<()> {
        let mut client = Client::connect(port).ok()?;
        let key = start.elapsed().as_millis() / 200;
        if client.ask(&format!("POST /once/keyed?key={key}&keep=1h")).ok()?.status == 200 {
            self.keys.record(key.to_string());
        }
        let slot = client.ask("POST /once/scheduled?cron=*+*+*+*+*+*").ok()?;
        if slot.status == 200 {
            self.slots.record(slot.json["slot"].as_str().unwrap().into());
        }
        self.held_lock.hold_briefly("held", port);
        self.ttl_lock.take_briefly("fixed", port)
    }

    fn counts(&self) -> [usize; 4] {
        [self.keys.granted(), self.slots.granted(), self.held_lock.grants(), self.ttl_lock.grants()]
    }
}

/// A caller on each pod, until this is dropped.
struct Callers {
    granted: Arc<Granted>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Callers {
    fn start(agents: &[Agent]) -> Self {
        let mut callers = Self { granted: Arc::default(), stop: Arc::default(), threads: Vec::new() };
        let start = Instant::now();
        for agent in agents {
            let (granted, stop, port) = (callers.granted.clone(), callers.stop.clone(), agent.port.number);
            callers.threads.push(std::thread::spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    granted.compete(port, start);
                    sleep(Duration::from_millis(20));
                }
            }));
        }
        callers
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            assert!(thread.join().is_ok() || std::thread::panicking(), "a caller failed");
        }
    }
}

/// Three pods under the judge, with callers at work, and the job `tick` running every second.
struct Deployment {
    callers: Callers,
    group: Group,
    apps: [App; PODS],
    configs: [NamedTempFile; PODS],
    redis: Redis,
}

/// Beside `tick` there is the job `rare`, with this schedule.
fn write_jobs(config: &NamedTempFile, app: &App, rare: &str) {
    let url = app.url();
    let jobs = format!("- {{name: rare, {rare}, url: '{url}'}}\n- {{name: tick, cron: '* * * * * *', url: '{url}'}}");
    std::fs::write(config, format!("jobs:\n{jobs}\n")).unwrap();
}

fn rare_job(agent: &Agent) -> Value {
    agent.status()["jobs"][0].take()
}

fn time(value: &Value) -> Option<Timestamp> {
    Some(value.as_str()?.parse().unwrap())
}

impl Deployment {
    fn start(versions: [Version; PODS]) -> Self {
        let redis = Redis::start();
        let apps = versions.map(|_| App::start());
        let configs = versions.map(|_| NamedTempFile::new().unwrap());
        let group = Group::of(PODS, |pod| {
            write_jobs(&configs[pod], &apps[pod], "every: 1s");
            let flags = ["--redis", &redis.url(), "--config", configs[pod].path().to_str().unwrap()];
            Agent::launch(&format!("pod-{pod}"), versions[pod].agent(&flags))
        });
        Self { callers: Callers::start(&group), group, apps, configs, redis }
    }

    /// Lets `rare` succeed and then moves it far off, so that only its stored progress can tell of that success.
    fn last_run_of_rare_job(&self) -> Timestamp {
        let success = eventually("the rare job to run", || time(&rare_job(&self.group[0])["last_success"]));
        for (config, app) in self.configs.iter().zip(&self.apps) {
            write_jobs(config, app, "every: 3650d");
        }
        for agent in self.group.iter() {
            until("the reload", || agent.log().contains("reloaded the config file"));
        }
        success
    }

    /// The `Idempotency-Key` of each run, on any pod.
    fn runs(&self) -> Vec<String> {
        self.apps.iter().flat_map(App::calls).map(|call| call.headers["idempotency-key"].clone()).collect()
    }

    fn epoch(&self) -> String {
        let group: String = self.redis.get("HGET tenure:{test} group");
        group.split(' ').next().unwrap().into()
    }

    /// Waits for the group to settle. It must then keep its leader and epoch, and get all kinds of work done.
    fn works_steadily(&self) {
        for agent in self.group.iter() {
            // A grant shows that this agent has reached the present Redis, and is past any hold-back.
            agent.ask(&format!("POST /once/settled?key={}", fastrand::u64(..))).token();
        }
        let (leader, token) = self.group.next_term(0, &[]);
        let (epoch, runs, counts) = (self.epoch(), self.runs().len(), self.callers.granted.counts());
        self.group[leader].keeps(token);
        until("more runs", || self.runs().len() >= runs + 2);
        until("more claims and locks of each kind", || {
            self.callers.granted.counts().into_iter().zip(counts).all(|(now, before)| now >= before + 2)
        });
        assert_eq!(self.epoch(), epoch, "the agents fight over the epoch");
        self.granted_nothing_twice();
    }

    fn granted_nothing_twice(&self) {
        let (granted, runs) = (&self.callers.granted, Claims::default());
        self.runs().into_iter().for_each(|run| runs.record(run));
        for claims in [&runs, &granted.keys, &granted.slots] {
            assert!(claims.repeated().is_empty(), "granted twice: {:?}", claims.repeated());
        }
        assert_eq!(
            (granted.held_lock.overlapping(), granted.ttl_lock.overlapping()),
            (vec![], vec![]),
            "a lock had two holders"
        );
    }

    fn history(&self) -> History {
        History::seen_by(&self.group[self.group.next_term(0, &[]).0])
    }

    #[track_caller]
    fn remembers(&self, earlier: &History, rare_success: Timestamp) {
        for agent in self.group.iter() {
            until(&format!("{} to know the earlier terms", agent.id), || History::seen_by(agent).continues(earlier));
            until(&format!("{} to know the rare job's success", agent.id), || {
                time(&rare_job(agent)["last_success"]) >= Some(rare_success)
            });
        }
    }
}

/// The group's terms, as one agent knows them.
struct History {
    /// Newest first.
    tokens: Vec<u64>,
    changes: u64,
}

impl History {
    fn seen_by(agent: &Agent) -> Self {
        let changes = agent.status()["changes"].take();
        let terms = changes["terms"].as_array().unwrap();
        Self {
            tokens: terms.iter().map(|term| term["token"].as_u64().unwrap()).collect(),
            changes: changes["planned"].as_u64().unwrap() + changes["unplanned"].as_u64().unwrap(),
        }
    }

    fn continues(&self, earlier: &Self) -> bool {
        let terms_since = self.tokens.iter().position(|token| *token == earlier.tokens[0]);
        terms_since.is_some_and(|terms| self.changes == earlier.changes + terms as u64)
    }
}

/// A claim or a lock that lasts far longer than the test.
struct LongGrant {
    path: String,
    query: &'static str,
    token: u64,
}

impl LongGrant {
    /// One of each kind through each agent.
    fn take_all(agents: &[Agent], label: &str) -> Vec<Self> {
        let mut grants = Vec::new();
        for agent in agents {
            for (route, query) in [("once/key", "key=k"), ("once/period", "every=24h"), ("locks/long", "ttl=1h")] {
                let path = format!("/{route}-{label}-{}", agent.id);
                let token = agent.ask(&format!("POST {path}?{query}")).token();
                grants.push(Self { path, query, token });
            }
        }
        grants
    }

    /// Each agent refuses it to others, and extends it if it is a lock.
    fn stands(&self, agents: &[Agent]) {
        let Self { path, query, token } = self;
        for agent in agents {
            assert_eq!(agent.ask(&format!("POST {path}?{query}")).status, 409, "{path} through {}", agent.id);
            if path.starts_with("/locks/") {
                assert_eq!(agent.ask(&format!("PUT {path}?token={token}&ttl=2h")).token(), *token);
            }
        }
    }

    /// Once it is given back through one agent, the next can have it.
    fn give_back(self, agents: &[Agent], through: usize) {
        let Self { path, query, token } = self;
        let (giver, taker) = (&agents[through], &agents[(through + 1) % PODS]);
        assert_eq!(giver.ask(&format!("DELETE {path}?token={token}")).status, 204, "{path} through {}", giver.id);
        assert!(taker.ask(&format!("POST {path}?{query}")).token() > token);
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Replace(usize, Version),
    /// From a snapshot, which lacks the last few writes.
    RestartRedis,
}

#[test]
fn a_rollout_and_a_rollback_repeat_nothing_and_lose_nothing() {
    let mut deployment = Deployment::start([Version::Released; PODS]);
    let rare_success = deployment.last_run_of_rare_job();
    let mut kept = Vec::new();
    let steps = [
        Step::Replace(0, Version::Current),
        Step::RestartRedis,
        Step::Replace(1, Version::Current),
        Step::Replace(2, Version::Current),
        Step::Replace(0, Version::Released),
        Step::Replace(1, Version::Released),
        Step::Replace(2, Version::Released),
    ];
    for (number, step) in steps.into_iter().enumerate() {
        println!("{step:?}");
        let history = deployment.history();
        kept.extend(LongGrant::take_all(&deployment.group, &format!("kept-{number}")));
        let to_give_back: [_; PODS] =
            std::array::from_fn(|pod| LongGrant::take_all(&deployment.group, &format!("lent-{number}-{pod}")));
        match step {
            Step::Replace(pod, version) => deployment.group[pod].replace_with(version),
            Step::RestartRedis => {
                deployment.redis.run("SAVE");
                deployment.redis.restart();
            }
        }
        deployment.works_steadily();
        deployment.remembers(&history, rare_success);
        kept.iter().for_each(|grant| grant.stands(&deployment.group));
        for (pod, grants) in to_give_back.into_iter().enumerate() {
            grants.into_iter().for_each(|grant| grant.give_back(&deployment.group, pod));
        }
    }
    deployment.granted_nothing_twice();
}

#[test]
fn a_mixed_group_restores_a_redis_that_restarts_empty() {
    let mut deployment = Deployment::start([Version::Released, Version::Current, Version::Released]);
    let rare_success = deployment.last_run_of_rare_job();
    // Once under a leader of each version.
    for leader in ["pod-0", "pod-1"] {
        let (current, _) = deployment.group.next_term(0, &[]);
        if deployment.group[current].id != leader {
            assert_eq!(deployment.group[current].ask(&format!("POST /leader/transfer?to={leader}")).status, 200);
        }
        deployment.works_steadily();
        let (history, grants) = (deployment.history(), LongGrant::take_all(&deployment.group, leader));
        deployment.redis.restart();
        deployment.works_steadily();
        deployment.remembers(&history, rare_success);
        grants.iter().for_each(|grant| grant.stands(&deployment.group));
    }
    deployment.granted_nothing_twice();
}
