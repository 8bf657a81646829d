//! `tenure check` passes only where an agent would elect, and names what is weaker.

use std::process::Command;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::commands::{all_explain, check};
use crate::security::restricted;
use crate::support::agent::outcome;
use crate::support::app::App;
use crate::support::proxy::Shown::{Missing, PerConnection, Placeholder, Real};
use crate::support::proxy::{Proxy, Service};
use crate::support::redis::Redis;
use crate::support::topology::{ClusterWithSilentNode, Sentinels};
use crate::support::until;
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
fn it_names_a_cluster_only_where_there_is_one_and_tries_its_commands() {
    let as_cluster = |url: String| url.replace("redis:", "redis+cluster:");
    let single = Redis::start();
    passes_saying(&["--redis", &as_cluster(single.url())], "single server");

    let node = Redis::with("cluster-enabled yes");
    node.take_all_slots();
    until("the Cluster", || node.get::<String>("CLUSTER INFO").contains("state:ok"));
    passes_saying(&["--redis", &as_cluster(restricted(&node, "+asking +cluster|slots"))], "all that the agent uses");
    for changes in ["-asking", "+asking -cluster"] {
        passes_saying(&["--redis", &as_cluster(restricted(&node, changes))], "allow ASKING and CLUSTER SLOTS");
    }
}

#[test]
fn it_says_what_to_do_about_a_denied_database_or_a_full_server() {
    let redis = Redis::start();
    all_explain(&["--redis", &(restricted(&redis, "-select") + "/2")], "give the user the ACL");

    let full = Redis::with("maxclients 1");
    let mut only_client = None;
    until("the one connection", || {
        only_client = full.connect().ok();
        only_client.as_mut().is_some_and(|client| redis::cmd("PING").exec(client).is_ok())
    });
    all_explain(&["--redis", &full.url()], "raise its maxclients");
}

#[test]
fn it_blames_an_old_client_certificate_and_not_its_key() {
    let files = Certificates::new();
    files.self_sign("own");
    files.self_sign("other");
    let server = files.serve("own", "");
    // With its version field cut out, a certificate is of version 1.
    let der = CertificateDer::from_pem_file(files.path("own.pem")).unwrap();
    let mut old = [&der[..8], &der[13..]].concat();
    for at in [2, 6] {
        let length = u16::from_be_bytes([old[at], old[at + 1]]) - 5;
        old[at..at + 2].copy_from_slice(&length.to_be_bytes());
    }
    std::fs::write(files.path("old.der"), old).unwrap();
    let to_pem = ["x509", "-inform", "der", "-in", &files.path("old.der"), "-out", &files.path("old.pem")];
    assert_eq!(outcome(Command::new("openssl").args(to_pem)).0, 0);

    for (certificate, cause) in [("old.pem", "X.509 version 3"), ("other.pem", "does not fit")] {
        let (certificate, key) = (files.path(certificate), files.path("own.key"));
        let (code, text) =
            check(&["--redis", &server.url, "--redis-cert-file", &certificate, "--redis-key-file", &key]);
        assert!(code != 0 && text.contains(cause), "{text}");
    }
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
