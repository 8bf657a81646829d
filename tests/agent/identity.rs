//! Failovers that a proxy hides, and servers that cannot be told apart.

use std::collections::BTreeMap;

use crate::commands::{all_explain, check};
use crate::security::restricted;
use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::proxy::Shown::{Constant, Missing, PerConnection, Placeholder, Real};
use crate::support::proxy::{Proxy, Service};
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::topology::Haproxy;
use crate::support::{Port, Signal, until};

const CLAIM: &str = "POST /once/job?key=k";
pub const UNIDENTIFIED: &str = "the server cannot be identified";
const SPREAD: &str = "spreads connections over separate servers";

const SERVERLESS: Service = Service::showing(Placeholder, Missing, Real);
const ANONYMOUS: Service = Service::showing(Placeholder, Missing, Placeholder);

/// A primary, and a replica that can be kept from hearing its last writes.
struct Pair {
    primary: Redis,
    replica: Redis,
    replication: Relay,
}

impl Pair {
    fn start() -> Self {
        let primary = Redis::start();
        let replication = Relay::to(&primary.port);
        let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", replication.port.number));
        until("the replica to sync", || replica.info("master_link_status") == "up");
        Self { primary, replica, replication }
    }

    /// The replica gets the group as it is now, with no hold-back, and nothing after that.
    fn begin_to_lag(&self) {
        self.primary.run("SET replicated 1");
        until("the replica to catch up", || self.replica.get("EXISTS replicated"));
        self.replication.cut();
    }
}

/// The leader takes a claim and a lock, which the failover loses. The other agent then asks for both,
/// before the leader can notice anything.
fn one_of_each_through_a_failover(pair: &Pair, front: &Port, switch: impl FnOnce()) {
    let relay = Relay::to(front);
    let urls = [relay.url(), format!("redis://127.0.0.1:{}", front.number)];
    let group = Group::of(2, |pod| Agent::with(&format!("pod-{pod}"), &["--redis", &urls[pod], "--lease", "4s"]));
    // An agent that holds something checks often, so its next request need not wait for a check.
    let _busy = group[1].hold("other");
    let epoch = pair.primary.group().epoch;
    pair.begin_to_lag();
    group[0].ask(CLAIM).token();
    let lock = group[0].ask("POST /locks/x?ttl=1h").token();

    relay.cut();
    pair.replica.run("REPLICAOF NO ONE");
    switch();
    let mut rivals = [CLAIM, "POST /locks/x?ttl=1h"].map(|line| group[1].begin(line));
    until("the second agent to be held back", || {
        let status = group[1].status();
        assert_eq!(status["locks"]["count"], 1, "both hold the lock");
        status["redis"]["hold_back"] == true
    });
    assert_ne!(pair.replica.group().epoch, epoch);
    relay.heal();

    for rival in &mut rivals {
        assert_ne!(rival.receive().unwrap().status, 200);
    }
    group.is_undisturbed();
    assert_eq!(group[1].ask(CLAIM).status, 409);
    assert_eq!(group[1].ask("GET /locks/x").json["token"], lock);
}

macro_rules! behind {
    ($($name:ident: $service:expr,)*) => {
        mod one_of_each_through_a_failover_behind {
            use super::*;
            $(
                #[test]
                fn $name() {
                    let pair = Pair::start();
                    let proxy = Proxy::before(&pair.primary.port, $service);
                    one_of_each_through_a_failover(&pair, &proxy.port, || proxy.switch_to(&pair.replica.port));
                }
            )*
        }
    };
}

behind! {
    elasticache_serverless: SERVERLESS,
    redis_cloud: Service::showing(Real, Missing, Real),
    upstash: Service { has_replication_section: false, ..Service::showing(Missing, Missing, Real) },
    dragonfly: Service::showing(Missing, Real, PerConnection),
    alibaba: Service { reads_scripts: true, ..Service::showing(Real, Real, Real) },
    constant_ids: Service::showing(Constant, Constant, Real),
    a_run_id_for_each_connection: Service::showing(PerConnection, Missing, Real),
    a_run_id_and_no_fingerprint: Service::showing(Real, Missing, Placeholder),
    a_run_id_and_a_constant_fingerprint: Service::showing(Real, Missing, Constant),
    a_replication_id_and_nothing_else_stable: Service::showing(PerConnection, Real, PerConnection),
}

fn through_haproxy(options: &str) {
    let pair = Pair::start();
    let haproxy = Haproxy::before(&[(&pair.primary, options), (&pair.replica, "backup")]);
    one_of_each_through_a_failover(&pair, &haproxy.port, || haproxy.mark_down(0));
}

#[test]
fn one_of_each_behind_haproxy_that_leaves_connections_on_the_old_primary() {
    through_haproxy("");
}

#[test]
fn one_of_each_behind_haproxy_that_closes_them() {
    through_haproxy("on-marked-down shutdown-sessions");
}

/// The replica knows an earlier term, which has run out. Only a hold-back keeps a second leader away.
#[test]
fn one_leader_though_the_new_primary_never_heard_of_the_term() {
    let pair = Pair::start();
    let proxy = Proxy::before(&pair.primary.port, SERVERLESS);
    let mut earlier = Agent::start("earlier", &proxy.url());
    earlier.await_term();
    earlier.process.signal(Signal::TERM);
    earlier.process.exit();
    pair.begin_to_lag();
    let relay = Relay::to(&proxy.port);
    let mut group = Group::with(1, &["--redis", &relay.url(), "--lease", "4s"]);
    group[0].keeps(group.token);
    relay.cut();
    pair.replica.run("REPLICAOF NO ONE");
    proxy.switch_to(&pair.replica.port);
    group.add(Agent::with("new", &["--redis", &proxy.url(), "--lease", "4s"]));
    let epoch = pair.primary.group().epoch;
    group.replaces_its_leader();
    assert_ne!(pair.replica.group().epoch, epoch);
}

/// Connections stay on the old server, so only a new one can show the change.
#[test]
fn a_check_notices_another_server_by_whatever_evidence_there_is() {
    let by_fingerprint = Service::showing(Constant, Constant, Real);
    let by_the_hash = Service::showing(Placeholder, Missing, Constant);
    for service in [by_fingerprint, by_the_hash] {
        let servers = [Redis::start(), Redis::start()];
        let proxies = servers.each_ref().map(|server| Proxy::before(&server.port, service));
        let balancer = Relay::to(&proxies[0].port);
        let _group = Group::with(1, &["--redis", &balancer.url()]);
        balancer.point_at(&proxies[1].port);
        until("the leader to move", || servers[1].get("HEXISTS tenure:{test} leader"));
    }
}

#[test]
fn a_check_takes_one_connection_and_two_commands_where_info_takes_two_sections() {
    let redis = Redis::start();
    let info_commands = if redis.try_run::<String>(&["INFO", "server", "replication"]).is_ok() { 1 } else { 2 };
    let group = Group::with(1, &["--redis", &redis.url()]);
    group.is_undisturbed();
    let mut commands = redis.monitor();
    let mut next_command = || {
        let line = commands.next().unwrap();
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        (words[2].clone(), words[3].clone())
    };
    let mut by_client = BTreeMap::<String, Vec<String>>::new();
    let mut checks = Vec::new();
    while checks.len() < 4 {
        let (client, command) = next_command();
        if command == "\"EVAL\"" {
            checks.push(client.clone());
        }
        by_client.entry(client).or_default().push(command);
    }
    // The first and the last may have been seen only in part.
    for check in &checks[1..3] {
        assert_eq!(by_client[check].len(), info_commands + 1, "{:?}", by_client[check]);
    }
}

#[test]
fn the_stored_history_is_the_one_that_the_first_release_computes() {
    let redis = Redis::start();
    let (run_id, replication_id) = (redis.info("run_id"), redis.info("master_replid"));
    for (service, history) in [
        (Service::showing(Real, Real, Real), format!("{run_id}:{replication_id}")),
        (SERVERLESS, "0:".into()),
        (Service::showing(Missing, Real, Real), String::new()),
    ] {
        redis.run("FLUSHALL");
        let proxy = Proxy::before(&redis.port, service);
        Agent::start("a", &proxy.url()).await_term();
        assert_eq!(redis.group().history, history);
    }
}

#[test]
fn a_new_agent_starts_a_hold_back_only_where_the_script_cannot_know_the_server() {
    for (service, holds_back) in [
        (SERVERLESS, false),
        (Service::showing(Missing, Missing, Real), false),
        (Service::showing(Missing, Real, PerConnection), true),
        (ANONYMOUS, true),
    ] {
        let redis = Redis::start();
        let proxy = Proxy::before(&redis.port, service);
        let flags = ["--redis", &proxy.url(), "--redis-allow-unidentified", "true"];
        let group = Group::with(1, &flags);
        let epoch = redis.group().epoch;
        let new = Agent::with("new", &flags);
        until("its first call", || new.status()["redis"]["reachable"] == true);
        assert_eq!(redis.group().epoch != epoch, holds_back);
        group.is_undisturbed();
    }
}

#[test]
fn without_info_a_new_agent_starts_a_hold_back_whatever_the_fingerprint_says() {
    let redis = Redis::start();
    let url = restricted(&redis, "-info");
    let mut group = Group::with(1, &["--redis", &url]);
    let epoch = redis.group().epoch;
    group.add(Agent::start("new", &url));
    until("a new epoch", || redis.group().epoch != epoch);
}

#[test]
fn a_server_with_no_stable_identity_is_refused() {
    let redis = Redis::start();
    for (service, reason) in [
        (ANONYMOUS, "its run_id is a placeholder, it shows no master_replid, it shows no fingerprint; "),
        (Service::showing(PerConnection, Missing, PerConnection), "its run_id differs between connections"),
    ] {
        let proxy = Proxy::before(&redis.port, service);
        all_explain(&["--redis", &proxy.url()], UNIDENTIFIED);
        all_explain(&["--redis", &proxy.url()], reason);
    }
}

#[test]
fn an_active_replica_is_refused_even_if_the_risk_is_accepted() {
    let redis = Redis::start();
    let proxy = Proxy::before(&redis.port, Service { role: "active-replica", ..Service::showing(Real, Real, Real) });
    all_explain(&["--redis", &proxy.url(), "--redis-allow-unidentified", "true"], "this is an active replica");
}

#[test]
fn an_address_that_spreads_connections_is_refused_even_if_the_risk_is_accepted() {
    let (one, other) = (Redis::start(), Redis::start());
    let haproxy = Haproxy::before(&[(&one, ""), (&other, "")]);
    let url = format!("redis://127.0.0.1:{}", haproxy.port.number);
    all_explain(&["--redis", &url, "--redis-allow-unidentified", "true"], SPREAD);
    for server in [one, other] {
        assert!(!server.get::<bool>("HEXISTS tenure:{test} group"));
    }
}

#[test]
fn a_leader_stops_once_its_address_spreads_connections_and_luck_does_not_bring_it_back() {
    let (one, other) = (Redis::start(), Redis::start());
    let proxy = Proxy::before(&one.port, Service::showing(Constant, Missing, Real));
    let group = Group::with(1, &["--redis", &proxy.url(), "--lease", "1s"]);
    proxy.spread_over(&[&one.port, &other.port]);
    until("the refusal", || group[0].log().contains(SPREAD));
    group[0].await_reason("redis_unreachable");

    // Most rounds of a survey now agree.
    let mut servers = [&one.port; 20];
    servers[0] = &other.port;
    proxy.spread_over(&servers);
    let enough = proxy.connections() + 200;
    until("many more rounds", || {
        assert_eq!(group[0].status()["redis"]["reachable"], false);
        proxy.connections() > enough
    });
    proxy.switch_to(&one.port);
    group.next_term(group.token, &[]);
}

/// As when a failover comes in the middle of it.
#[test]
fn one_spoilt_round_of_a_survey_refuses_nothing_and_switches_nothing_off() {
    let (one, other) = (Redis::start(), Redis::start());
    let proxy = Proxy::before(&one.port, Service::showing(Real, Real, Real));
    let mut servers = [&one.port; 1_000];
    // The session takes two connections, as its first asks for RESP3.
    servers[4] = &other.port;
    proxy.spread_over(&servers);
    let (code, text) = check(&["--redis", &proxy.url()]);
    assert!(code == 0 && text.contains("run_id, master_replid, fingerprint"), "{text}");
    assert!(other.info("total_commands_processed").parse::<u64>().unwrap() > 3, "no round was spoilt");
}

#[test]
fn a_reconnect_to_the_same_server_takes_no_survey() {
    let redis = Redis::start();
    let group = Group::with(1, &["--redis", &redis.url()]);
    redis.run("CONFIG SET slowlog-log-slower-than 0");
    redis.run("CONFIG SET slowlog-max-len 100000");
    redis.run("CLIENT KILL TYPE pubsub");
    group.is_undisturbed();
    let commands = format!("{:?}", redis.get::<redis::Value>("SLOWLOG GET 100000"));
    assert!(commands.contains("SUBSCRIBE") && !commands.contains("Leaves a field"));
}

#[test]
fn a_quorum_tells_servers_with_one_placeholder_apart_and_still_finds_twins() {
    let servers = [(); 3].map(|()| Redis::start());
    let [a, b, c, twin] = [0, 1, 2, 0].map(|server| Proxy::before(&servers[server].port, SERVERLESS));
    let independent = ["--redis", &a.url(), "--redis", &b.url(), "--redis", &c.url()];
    assert!(check(&independent).1.contains("3 of 3 servers are usable"));
    Agent::with("a", &independent).await_term();
    servers.iter().for_each(|server| server.run("FLUSHALL"));
    all_explain(&["--redis", &a.url(), "--redis", &twin.url(), "--redis", &c.url()], "reach the same server");
}
