//! Sentinel, Cluster and a quorum.

use crate::commands::{all_explain, check};
use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::topology::{Cluster, ClusterWithSilentNode, Sentinels};
use crate::support::{Port, Signal, together, until};
use crate::{locks, once};

fn serves_locks_and_claims(agents: &[Agent]) {
    locks::excludes(agents);
    for round in 0..10 {
        let token = once::one_wins(agents, &format!("POST /once/job?key={round}-{}", fastrand::u64(..)));
        assert_eq!(agents[round % agents.len()].ask(&format!("DELETE /once/job?token={token}")).status, 204);
    }
}

fn has_leader(redis: &Redis) -> bool {
    redis.try_run(&["HEXISTS", "tenure:{test}", "leader"]).unwrap_or(false)
}

/// How many connections a settled group opens to `primary` over several renewals.
fn connections_at_rest(group: &Group, primary: &Redis) -> u64 {
    // Of its own, as every other way of asking opens a connection.
    let mut asker = primary.connect().unwrap();
    let mut count = || {
        let stats: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut asker).unwrap();
        stats.get::<u64>("total_connections_received").unwrap()
    };
    group.is_undisturbed();
    let before = count();
    group.is_undisturbed();
    count() - before
}

#[test]
fn sentinel_needs_no_new_connection_at_rest_unless_the_acl_hides_the_servers_address() {
    let set = Sentinels::start("");
    let login = |rule| crate::security::restricted(&set.servers[0], rule);
    let url = set.url().replace("//", "//tenure:PASSWORD@");
    login("+client|info");
    assert_eq!(connections_at_rest(&Group::with(2, &["--redis", &url]), &set.servers[0]), 0);
    login("-client");
    assert!(connections_at_rest(&Group::with(2, &["--redis", &url]), &set.servers[0]) > 0);
}

#[test]
fn cluster_needs_no_new_connection_at_rest() {
    let cluster = Cluster::start();
    assert_eq!(connections_at_rest(&Group::with(2, &["--redis", &cluster.url()]), &cluster.nodes[0]), 0);
}

/// As when each Redis pod is announced by a Service, and one is replaced while it still runs.
#[test]
fn sentinel_a_leader_follows_an_announced_address_that_comes_to_lead_elsewhere() {
    let servers = [Redis::start(), Redis::start()];
    let service = Relay::to(&servers[0].port);
    let config = format!("sentinel monitor main 127.0.0.1 {} 1", service.port.number);
    let sentinel = Redis::launch(Port::reserve(), &config, &["--sentinel"], false);
    let group = Group::with(1, &["--redis", &format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port.number)]);
    group.is_undisturbed();
    service.point_at(&servers[1].port);
    until("the leader to move", || has_leader(&servers[1]));
}

#[test]
fn sentinel_a_manual_failover_keeps_the_leader() {
    let set = Sentinels::start("sentinel resolve-hostnames yes\nsentinel announce-hostnames yes");
    let group = Group::with(3, &["--redis", &set.url(), "--lease", "4s"]);
    let token = group[1].ask("POST /locks/x?ttl=1h").token();
    set.fail_over();
    group[0].keeps(group.token);
    serves_locks_and_claims(&group);
    assert!(set.servers[1].get::<String>("HGET tenure:{test} l:x").contains(&token.to_string()));
    assert!(check(&["--redis", &set.url()]).1.contains("Sentinel, primary at"));
    all_explain(&["--redis", &set.url().replace("main", "other")], "know no primary named");
    all_explain(&["--redis", &set.sentinels[0].url()], "this is a sentinel");
}

#[test]
fn sentinel_a_primary_that_is_promoted_again_with_its_old_data_holds_back_even_for_a_new_agent() {
    let set = Sentinels::start("");
    // Sentinel takes several seconds to demote a replaced primary. Here it never can.
    set.servers[0].run("ACL SETUSER default -slaveof -replicaof");
    let start = || Agent::with("pod", &["--redis", &set.url()]);
    let mut first = start();
    first.await_term();
    first.stop();
    let (ids, epoch) = (set.servers[0].info("master_replid"), set.servers[0].group().epoch);
    set.fail_over();
    let mut meanwhile = start();
    let token = meanwhile.await_term();
    meanwhile.process.kill();
    set.fail_over();
    assert_eq!((set.servers[0].info("master_replid"), &set.servers[0].group().epoch), (ids, &epoch));

    let mut last = start();
    assert!(last.await_term() > token && last.log().contains("hold-back began"));
    let epoch = set.servers[0].group().epoch;
    last.stop();
    start().await_term();
    assert_eq!(set.servers[0].group().epoch, epoch, "one failover costs one hold-back");
}

#[test]
fn sentinel_a_crashed_primary_is_replaced() {
    let mut set = Sentinels::start("");
    let group = Group::with(2, &["--redis", &set.url()]);
    set.servers[0].process.kill();
    group.next_term(group.token, &[]);
}

#[test]
fn sentinel_a_leader_left_with_the_old_primary_and_one_sentinel_stops() {
    let set = Sentinels::start("");
    for sentinel in &set.sentinels {
        (0..2).for_each(|pod| sentinel.run(&format!("ACL SETUSER pod-{pod} on >secret +sentinel")));
    }
    let third = format!("redis+sentinel://127.0.0.1:{}/main", set.sentinels[2].port.number);
    let start = |pod: usize| {
        let (id, url) = (format!("pod-{pod}"), if pod == 0 { third.clone() } else { set.url() });
        Agent::with(&id, &["--redis", &url, "--sentinel-username", &id, "--sentinel-password", "secret"])
    };
    let group = Group::of(2, start);
    all_explain(
        &["--redis", &set.url(), "--sentinel-username", "pod-0", "--sentinel-password", "hunter2"],
        "sentinel refused the login",
    );
    // The third sentinel stays with the old primary, which goes on taking writes. The leader hears only those.
    set.servers.iter().for_each(|server| server.run("ACL SETUSER default -publish"));
    set.servers[0].run("ACL SETUSER default -replicaof -slaveof");
    set.sentinels[2].run("ACL SETUSER default -publish");
    set.sentinels[..2].iter().for_each(|sentinel| sentinel.run("ACL DELUSER pod-0"));
    until("the promotion", || {
        let _ = set.sentinels[0].try_run::<String>(&["SENTINEL", "FAILOVER", "main"]);
        set.servers[1].info("role") == "master"
    });
    group.replaces_its_leader();
    assert_eq!(set.servers[0].info("role"), "master");
}

#[test]
fn sentinel_pods_may_all_be_replaced_with_new_addresses() {
    let mut set = Sentinels::start("");
    let service = Relay::to(&set.sentinels[0].port);
    let group = Group::with(2, &["--redis", &format!("redis+sentinel://127.0.0.1:{}/main", service.port.number)]);
    for _ in 0..3 {
        set.sentinels.remove(0);
        service.point_at(&set.sentinels[0].port);
        set.add_sentinel(0);
        set.await_acquainted();
        group[0].keeps(group.token);
    }
    set.sentinels[1..].iter().for_each(|sentinel| sentinel.process.signal(Signal::STOP));
    until("a minority to be too few", || group[0].term().is_none());
}

#[test]
fn cluster_a_plain_url_follows_a_migration_and_a_failover() {
    let cluster = Cluster::start();
    let urls: Vec<_> =
        cluster.nodes.iter().map(|node| crate::security::restricted(node, "+asking +cluster|slots")).collect();
    let group = Group::with(3, &["--redis", &urls[1], "--lease", "4s"]);
    let token = group[1].ask("POST /locks/x?ttl=1h").token();
    assert!(check(&["--redis", &urls[1]]).1.contains("Cluster, primary at"));
    cluster.nodes[3].run("CLUSTER FAILOVER");
    until("the failover", || {
        cluster
            .nodes
            .iter()
            .all(|node| node.get::<String>("CLUSTER NODES").contains(&format!("slave {}", cluster.id(3))))
    });
    group.is_undisturbed();
    cluster.begin_migration(3, 2);
    group[0].keeps(group.token);
    serves_locks_and_claims(&group);
    cluster.end_migration(3, 2);
    group.is_undisturbed();
    assert!(has_leader(&cluster.nodes[2]));
    assert_eq!(group[2].ask("GET /locks/x").json["token"], token);
}

#[test]
fn cluster_a_frozen_primary_is_replaced() {
    let cluster = Cluster::start();
    let group = Group::with(2, &["--redis", &cluster.url()]);
    cluster.nodes[0].process.signal(Signal::STOP);
    let (leader, token) = group.next_term(group.token, &[]);
    cluster.nodes[0].process.signal(Signal::CONT);
    group[leader].keeps(token);
}

#[test]
fn cluster_a_node_that_never_answers_makes_no_renewal_late() {
    let cluster = ClusterWithSilentNode::start();
    let group = Group::with(1, &["--redis", &cluster.primary.url(), "--lease", "5s"]);
    group[0].keeps(group.token);
    assert_eq!(group[0].metric("tenure_late_renewals_total"), 0.0);
}

fn quorum(urls: impl Iterator<Item = String>) -> Vec<String> {
    urls.flat_map(|url| ["--redis".into(), url]).collect()
}

#[test]
fn quorum_keeps_its_leader_as_each_server_in_turn_is_silent_dead_and_empty() {
    let mut servers = [(); 3].map(|()| Redis::start());
    let group = Group::with(3, &quorum(servers.iter().map(Redis::url)));
    let token = group[1].ask("POST /locks/x?ttl=1h").token();
    for server in &mut servers {
        server.process.signal(Signal::STOP);
        serves_locks_and_claims(&group);
        server.process.kill();
        group[0].keeps(group.token);
        server.restart();
        until("the write-back", || has_leader(server) && !server.group().held_back);
    }
    assert_eq!(group[2].ask("GET /locks/x").json["token"], token);
    assert_eq!(group[2].changes(), (0.0, 0.0));
    servers[..2].iter().for_each(|server| server.process.signal(Signal::STOP));
    until("a minority to be too few", || group[0].term().is_none());
}

#[test]
fn quorum_a_server_that_restarts_empty_gives_no_second_majority() {
    let mut servers = [(); 3].map(|()| Redis::start());
    let relays = servers.each_ref().map(|server| Relay::to(&server.port));
    relays[2].cut();
    let flags = [quorum(relays.iter().map(Relay::url)), quorum(servers.iter().map(Redis::url))];
    let group = Group::of(2, |pod| Agent::with(&format!("pod-{pod}"), &flags[pod]));
    group.is_undisturbed();
    // The leader has the first two. The third is free, and the second forgets.
    relays[1].cut();
    servers[1].restart();
    group.replaces_its_leader();
}

#[test]
fn quorum_refuses_servers_that_are_not_independent() {
    let (one, other) = (Redis::start(), Redis::start());
    let (alias, replica) = (Relay::to(&one.port), one.replica());
    for twin in [alias.url(), replica.url()] {
        let flags = ["--redis", &one.url(), "--redis", &twin, "--redis", &other.url()];
        all_explain(&flags, &format!("{} and {twin} reach the same server", one.url()));
    }
}

#[test]
fn quorum_rivals_on_a_real_network_do_not_split_the_vote_again_and_again() {
    const ROUNDS: usize = 10;
    let servers = [(); 3].map(|()| Redis::start());
    // Each agent is nearest to another server, so a tie splits the vote three ways.
    let relays = [0, 1, 2].map(|_| servers.each_ref().map(|server| Relay::to(&server.port)));
    let group = Group::of(3, |pod| {
        (0..3).for_each(|server| relays[pod][server].add_latency([20, 35, 50][(server + 3 - pod) % 3]));
        let urls = relays[pod].each_ref().map(Relay::url);
        Agent::with(
            &format!("pod-{pod}"),
            &["--redis", &urls[0], "--redis", &urls[1], "--redis", &urls[2], "--lease=5s"],
        )
    });
    let announced = || {
        let statistics = servers.each_ref().map(|server| server.get::<String>("INFO commandstats"));
        let calls =
            |text: &String| text.split("cmdstat_publish:calls=").nth(1)?.split(',').next()?.parse::<usize>().ok();
        statistics.iter().filter_map(calls).sum::<usize>()
    };
    let before = announced();
    for round in 0..ROUNDS {
        together(group.iter(), |agent| drop(agent.hold(&format!("lock-{round}"))));
    }
    let releases = announced() - before;
    assert!(releases <= ROUNDS * 3 * 3 * 3, "{releases} releases were announced for {} grants", 3 * ROUNDS);
}
