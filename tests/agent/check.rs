//! `tenure check` passes only where an agent would elect, and names what is weaker.

use crate::commands::{all_explain, check};
use crate::security::restricted;
use crate::support::app::App;
use crate::support::proxy::Shown::{Missing, PerConnection, Placeholder, Real};
use crate::support::proxy::{Proxy, Service};
use crate::support::redis::Redis;
use crate::support::topology::{ClusterWithSilentNode, Sentinels};
use crate::tls::Certificates;

#[track_caller]
fn passes_saying(flags: &[&str], words: &str) -> String {
    let (code, text) = check(flags);
    assert!(code == 0 && text.contains(words), "{words}: {text}");
    text
}

#[test]
fn it_wins_a_trial_election_and_leaves_nothing_behind_under_the_smallest_acl() {
    let redis = Redis::start();
    passes_saying(&["--redis", &restricted(&redis, ""), "--lease", "1h"], "was won and renewed");
    assert_eq!(redis.get::<u64>("DBSIZE"), 0);
    assert_eq!(redis.get::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn it_fails_where_every_command_works_but_nobody_is_elected() {
    let redis = Redis::start();
    let proxy = Proxy::before(&redis.port, Service { forgets: true, ..Service::showing(Real, Real, Real) });
    let (code, text) = check(&["--redis", &proxy.url(), "--lease", "1s"]);
    assert!(code == 1 && text.contains("kept no leader"), "{text}");
    assert_eq!(redis.get::<u64>("DBSIZE"), 0);
}

#[test]
fn it_gives_the_cause_that_only_the_trial_meets() {
    let redis = Redis::start();
    all_explain(&["--redis", &restricted(&redis, "-hmget"), "--lease", "1s"], "permission denied");
}

#[test]
fn it_says_what_identifies_the_server() {
    let redis = Redis::start();
    for (service, identity) in [
        (Service::showing(Real, Real, Real), "run_id, master_replid, fingerprint"),
        (Service::showing(PerConnection, Real, Real), "master_replid, fingerprint"),
        (Service::showing(Placeholder, Missing, Real), "only the fingerprint, which assumes"),
        (Service::showing(Missing, Missing, Missing), "none; --redis-allow-unidentified accepts"),
    ] {
        let proxy = Proxy::before(&redis.port, service);
        let flags = ["--redis", &proxy.url(), "--redis-allow-unidentified", "true"];
        assert!(passes_saying(&flags, &format!("Identity     {identity}")).contains("no pub/sub"));
    }
}

#[test]
fn it_says_whether_there_is_an_append_only_file() {
    let (without, with) = (Redis::start(), Redis::with("appendonly yes"));
    passes_saying(&["--redis", &without.url()], "Persistence  no append-only file");
    passes_saying(&["--redis", &with.url()], "Persistence  an append-only file");
}

#[test]
fn it_names_a_cluster_node_or_a_sentinel_that_does_not_answer() {
    let cluster = ClusterWithSilentNode::start();
    let silent = format!("Unreachable  127.0.0.1:{}", cluster.announced.port.number);
    assert_eq!(passes_saying(&["--redis", &cluster.primary.url()], &silent).matches("Unreachable").count(), 1);

    let mut set = Sentinels::start("");
    set.sentinels[2].process.kill();
    let dead = format!("Unreachable  127.0.0.1:{}", set.sentinels[2].port.number);
    assert_eq!(passes_saying(&["--redis", &set.url()], &dead).matches("Unreachable").count(), 1);
}

#[test]
fn it_names_an_app_probe_that_fails() {
    let (redis, app) = (Redis::start(), App::start());
    let flags = ["--redis", &redis.url(), "--app-probe", &app.url()];
    passes_saying(&flags, "probe answers");
    app.crash();
    passes_saying(&flags, "will not lead or run jobs until it answers");
}

#[test]
fn it_names_skipped_verification() {
    let files = Certificates::new();
    files.self_sign("own");
    let server = files.serve("own", "");
    passes_saying(&["--redis", &server.url, "--redis-skip-verify", "true"], "TLS          not verified");
}
