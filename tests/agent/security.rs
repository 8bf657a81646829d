//! TLS, logins, rotation and restricted users.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use crate::commands::{all_explain, check};
use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::{Port, until};

/// Writes NAME-ca.pem, and NAME.pem and NAME.key for localhost.
pub fn issue(folder: &Path, name: &str) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, format!("{name} CA"));
    let (ca, key) =
        (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let leaf = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &ca).unwrap();
    for (suffix, pem) in [("-ca.pem", ca.pem()), (".pem", leaf.pem()), (".key", key.serialize_pem())] {
        std::fs::write(folder.join(format!("{name}{suffix}")), pem).unwrap();
    }
}

#[test]
fn tls_with_client_certificates_survives_their_rotation() {
    let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
    let path = |name: &str| folder.path().join(name).display().to_string();
    ["server", "client", "next"].iter().for_each(|name| issue(folder.path(), name));
    let files = format!(
        "tls-cert-file {}\ntls-key-file {}\ntls-ca-cert-file {}",
        path("server.pem"),
        path("server.key"),
        path("client-ca.pem")
    );
    let redis = Redis::with(&format!("tls-port {}\n{files}", port.number));
    let (url, ca, certificate, key) =
        (format!("rediss://localhost:{}", port.number), path("server-ca.pem"), path("client.pem"), path("client.key"));
    let flags = ["--redis", &url, "--redis-ca-file", &ca, "--redis-cert-file", &certificate, "--redis-key-file", &key];

    all_explain(&["--redis", &url, "--redis-ca-file", &path("next-ca.pem")], "TLS failed: invalid peer certificate");
    let (code, text) = check(&flags[..4]);
    assert!(code == 1 && text.contains("client certificate"), "{text}");
    let by_address = url.replace("localhost", "127.0.0.1");
    assert_eq!(check(&[&["--redis", &by_address], &flags[2..]].concat()).0, 1);
    assert_eq!(check(&[&["--redis", &by_address, "--redis-server-name", "localhost"], &flags[2..]].concat()).0, 0);

    let group = Group::with(2, &flags);
    std::fs::copy(path("next.pem"), &certificate).unwrap();
    group.is_undisturbed();
    std::fs::copy(path("next.key"), &key).unwrap();
    redis.run(&format!("CONFIG SET tls-ca-cert-file {}", path("next-ca.pem")));
    redis.run("CLIENT KILL TYPE pubsub");
    group.is_undisturbed();
}

#[test]
fn a_password_file_may_hold_anything_and_be_rotated() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let (file, old, new) = (folder.path().join("password"), " p@ss:/w#rd%41 密码", "n3w\"\\");
    let set_user =
        |rule: String| redis.try_run::<()>(&["ACL", "SETUSER", "app", "on", "~*", "&*", "+@all", &rule]).unwrap();
    set_user(format!(">{old}"));
    std::fs::write(&file, format!("{old}\r\n")).unwrap();
    let group = Group::with(
        2,
        &[
            "--redis",
            &format!("{}/3", redis.url()),
            "--redis-username",
            "app",
            "--redis-password-file",
            file.to_str().unwrap(),
        ],
    );
    assert!(redis.info("db3").starts_with("keys=1") && redis.info("db0").is_empty());
    // The file changes before the server does.
    std::fs::write(&file, new).unwrap();
    group.is_undisturbed();
    set_user(format!(">{new}"));
    set_user(format!("<{old}"));
    redis.run("CLIENT KILL USER app");
    group.is_undisturbed();
}

#[test]
fn ipv6_works_for_redis_and_for_the_api() {
    let redis = Redis::with("bind 127.0.0.1 ::1");
    let agent = Agent::start("a", &format!("redis://[::1]:{}", redis.port.number));
    agent.await_term();
    assert!(std::net::TcpStream::connect((std::net::Ipv6Addr::LOCALHOST, agent.port.number)).is_ok());
}

/// Makes the user from the manual, less `denied`, and returns its URL.
pub fn restricted(redis: &Redis, denied: &str) -> String {
    let manual = include_str!("../../docs/redis.md");
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER tenure ")).unwrap();
    redis.run(format!("{rule} {denied}").trim());
    redis.url().replace("//", "//tenure:PASSWORD@")
}

fn works_fully(redis: &Redis, url: &str) {
    let group = Group::with(2, &["--redis", url]);
    crate::locks::excludes(&group);
    crate::once::one_wins(&group, "POST /once/job?key=k");
    redis.run("FLUSHALL");
    redis.run("SCRIPT FLUSH");
    group.is_undisturbed();
    assert_eq!(group[1].ask("POST /once/job?key=k").status, 409);
    group[0].ask("POST /leader/resign");
    group.replaces_its_leader();
}

#[test]
fn the_smallest_acl_is_enough() {
    let redis = Redis::start();
    let url = restricted(&redis, "");
    assert!(check(&["--redis", &url]).1.contains("all that the agent uses"));
    works_fully(&redis, &url);
    assert_eq!(redis.get::<Vec<redis::Value>>("ACL LOG"), [], "nothing else was even tried");
}

#[test]
fn a_key_prefix_keeps_every_key_and_channel_within_an_acl() {
    let redis = Redis::start();
    let url = restricted(&redis, "resetkeys resetchannels ~shop:* &shop:*").replace("redis://", "valkey://");
    let flags = ["--redis", &url, "--key-prefix", "shop:"];
    assert!(check(&flags).1.contains("all that the agent uses"));
    let group = Group::with(2, &flags);
    group[0].ask("POST /leader/resign");
    group.replaces_its_leader();
    assert_eq!(redis.get::<Vec<String>>("KEYS *"), ["shop:tenure:{test}"]);
    assert_eq!(redis.get::<Vec<redis::Value>>("ACL LOG"), []);
    let (code, text) = check(&["--redis", &url, "--key-prefix", "{}"]);
    assert!(code == 2 && text.contains("must not hold braces"), "{text}");
}

#[test]
fn without_info_or_pub_sub_everything_still_works() {
    let redis = Redis::start();
    let url = restricted(&redis, "-info -subscribe -publish");
    let (code, text) = check(&["--redis", &url]);
    assert!(code == 0 && text.contains("no INFO and no pub/sub"), "{text}");
    works_fully(&redis, &url);
}

/// A primary, and a copy that has all that the follower ever saw. The follower is cut off.
fn copy_without_info() -> (Redis, Redis, [Relay; 2], Group) {
    let redis = Redis::start();
    let replica = redis.replica();
    [&redis, &replica].iter().for_each(|server| drop(restricted(server, "-info")));
    let relays = [Relay::to(&redis.port), Relay::to(&redis.port)];
    let group = Group::of(2, |index| {
        Agent::start(&format!("pod-{index}"), &relays[index].url().replace("//", "//tenure:PASSWORD@"))
    });
    group.is_undisturbed();
    relays[1].cut();
    group[1].await_reason("redis_unreachable");
    replica.run("REPLICAOF NO ONE");
    (redis, replica, relays, group)
}

#[test]
fn without_info_a_holder_writes_back_to_a_copy_of_the_server() {
    let (_redis, replica, relays, group) = copy_without_info();
    let token = group[0].ask("POST /locks/x?ttl=1h").token();
    relays.iter().for_each(|relay| relay.point_at(&replica.port));
    relays[1].heal();
    until("the lock to be written back", || replica.get::<bool>("HEXISTS tenure:{test} l:x"));
    assert_eq!(group[1].ask("GET /locks/x").json["token"], token);
    group.is_undisturbed();
}

#[test]
fn without_info_a_copy_of_the_server_is_a_new_history() {
    let (mut redis, replica, relays, group) = copy_without_info();
    let (_held, token) = group[0].hold("x");
    redis.process.kill();
    relays[1].point_at(&replica.port);
    relays[1].heal();
    assert!(group[1].hold("x").1 > token);
    assert_eq!(group[0].metric("tenure_locks_held"), 0.0, "both hold the lock");
}
