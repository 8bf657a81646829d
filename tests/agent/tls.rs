//! Certificates as people make them and as providers hand them out.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tempfile::TempDir;

use crate::commands::{all_explain, check};
use crate::security::issue;
use crate::support::agent::{Agent, outcome};
use crate::support::redis::Redis;
use crate::support::{PATIENCE, Port, Signal, until};

const SKIP: [&str; 2] = ["--redis-skip-verify", "true"];

/// A folder of certificates and keys.
pub struct Certificates(pub TempDir);

/// A server with a second port, for TLS.
pub struct TlsRedis {
    pub redis: Redis,
    pub port: Port,
    pub url: String,
}

impl Certificates {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Writes NAME.pem and NAME.key: a CA's certificate, with no alternative name.
    pub fn self_sign(&self, name: &str) {
        let words = format!("req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -keyout {name}.key -out {name}.pem");
        let (code, text) = outcome(Command::new("openssl").args(words.split(' ')).current_dir(&self.0));
        assert_eq!(code, 0, "{text}");
    }

    pub fn serve(&self, name: &str, config: &str) -> TlsRedis {
        let (port, stem) = (Port::reserve(), self.path(name));
        let redis = Redis::with(&format!(
            "tls-port {}\ntls-cert-file {stem}.pem\ntls-key-file {stem}.key\ntls-ca-cert-file {stem}.pem\n\
             tls-auth-clients no\n{config}",
            port.number
        ));
        TlsRedis { url: format!("rediss://localhost:{}", port.number), redis, port }
    }
}

#[test]
fn a_certificate_that_is_itself_in_the_ca_file_is_trusted_and_no_lookalike_is() {
    let files = Certificates::new();
    files.self_sign("own");
    files.self_sign("lookalike");
    let server = files.serve("own", "");
    let url = server.url.replace("rediss", "valkeys");
    Agent::with("a", &["--redis", &url, "--redis-ca-file", &files.path("own.pem")]).await_term();
    all_explain(&["--redis", &url, "--redis-ca-file", &files.path("lookalike.pem")], "the certificate itself");
}

#[test]
fn an_expired_certificate_is_refused_even_from_the_ca_file() {
    let (files, key) = (Certificates::new(), KeyPair::generate().unwrap());
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    std::fs::write(files.path("old.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(files.path("old.key"), key.serialize_pem()).unwrap();
    let server = files.serve("old", "");
    all_explain(&["--redis", &server.url, "--redis-ca-file", &files.path("old.pem")], "renew it");
}

#[test]
fn one_setting_skips_verification() {
    let files = Certificates::new();
    files.self_sign("own");
    let server = files.serve("own", "");
    all_explain(&["--redis", &server.url], "--redis-skip-verify true");
    Agent::with("a", &["--redis", &server.url, SKIP[0], SKIP[1]]).await_term();
    let (code, text) = check(&["--redis", &server.url, "--redis-ca-file", &files.path("own.pem"), SKIP[0], SKIP[1]]);
    assert!(code == 2 && text.contains("keep one"), "{text}");
}

#[test]
fn a_wrong_name_is_explained() {
    let files = Certificates::new();
    issue(files.0.path(), "server");
    let server = files.serve("server", "");
    let by_address = server.url.replace("localhost", "127.0.0.1");
    all_explain(&["--redis", &by_address, "--redis-ca-file", &files.path("server-ca.pem")], "give --redis-server-name");
}

#[test]
fn a_cluster_may_announce_addresses_under_a_certificate_for_the_urls_host() {
    let files = Certificates::new();
    issue(files.0.path(), "server");
    let config = format!("cluster-enabled yes\ntls-cluster yes\ntls-ca-cert-file {}", files.path("server-ca.pem"));
    let [seed, owner] = [(); 2].map(|()| files.serve("server", &config));
    owner.redis.take_all_slots();
    seed.redis.run(&format!("CLUSTER MEET 127.0.0.1 {}", owner.port.number));
    until("the cluster to form", || {
        [&seed, &owner].iter().all(|node| node.redis.get::<String>("CLUSTER INFO").contains("state:ok"))
    });
    Agent::with("a", &["--redis", &seed.url, "--redis-ca-file", &files.path("server-ca.pem")]).await_term();
    assert!(owner.redis.get::<bool>("HEXISTS tenure:{test} leader"));
}

#[test]
fn a_slow_server_is_called_slow_with_no_word_of_tls() {
    let redis = Redis::start();
    redis.process.signal(Signal::STOP);
    let flags = ["--redis", &redis.url(), "--lease", "1s"];
    all_explain(&flags, "the server is slow");
    assert!(!check(&flags).1.contains("rediss"));
}

/// Passes TLS on to `server` and ignores all else, as some providers' endpoints do.
fn deaf_to_plain_text(server: u16) -> Port {
    const TLS_HANDSHAKE: u8 = 0x16;
    let port = Port::reserve();
    let listener = port.listen();
    let serve = move |mut client: TcpStream| {
        let mut first = [0];
        client.read_exact(&mut first)?;
        if first != [TLS_HANDSHAKE] {
            return std::io::copy(&mut client, &mut std::io::sink());
        }
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server))?;
        server.write_all(&first)?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        std::io::copy(&mut client, &mut server)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(move || serve(client));
        }
    });
    port
}

#[test]
fn the_wrong_scheme_is_named_whether_the_server_hangs_up_or_stays_silent() {
    let files = Certificates::new();
    files.self_sign("own");
    let server = files.serve("own", "");
    let silent = deaf_to_plain_text(server.port.number);
    all_explain(&["--redis", &server.url.replace("rediss:", "redis:")], "rediss://");
    all_explain(&["--redis", &format!("redis://127.0.0.1:{}", silent.number)], "this port speaks TLS");
    all_explain(&["--redis", &server.redis.url().replace("redis:", "rediss:")], "does not speak TLS");
}

/// Passes connections on to `server`, and gives the first bytes that it sends on each, which are in the clear.
fn overhear_hellos(server: u16) -> (Port, Receiver<Vec<u8>>) {
    let (port, (heard, hellos)) = (Port::reserve(), channel());
    let listener = port.listen();
    let serve = move |mut client: TcpStream| {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server))?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(std::net::Shutdown::Write)));
        let mut hello = vec![0; 65_536];
        let length = server.read(&mut hello)?;
        client.write_all(&hello[..length])?;
        let _ = heard.send(hello[..length].to_vec());
        std::io::copy(&mut server, &mut client)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    (port, hellos)
}

/// What the server says to the new connections of a settled leader.
fn hellos_to_checks(config: &str) -> Vec<Vec<u8>> {
    let files = Certificates::new();
    issue(files.0.path(), "server");
    let server = files.serve("server", config);
    let (front, hellos) = overhear_hellos(server.port.number);
    let url = format!("rediss://localhost:{}", front.number);
    let agent = Agent::with("a", &["--redis", &url, "--redis-ca-file", &files.path("server-ca.pem")]);
    agent.await_term();
    hellos.try_iter().for_each(drop);
    server.redis.run("CONFIG RESETSTAT");
    let hellos = (0..3).map(|_| hellos.recv_timeout(PATIENCE).unwrap()).collect();
    assert!(!server.redis.get::<String>("INFO commandstats").contains("cmdstat_ping"), "a check sends no PING");
    hellos
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_check_resumes_tls_1_3_with_a_cheap_key_exchange() {
    const VERSION_1_3: [u8; 6] = [0, 43, 0, 2, 3, 4];
    const FIRST_PRE_SHARED_KEY: [u8; 6] = [0, 41, 0, 2, 0, 0];
    const X25519_KEY_SHARE: [u8; 6] = [0, 51, 0, 36, 0, 29];
    for hello in hellos_to_checks("") {
        for extension in [VERSION_1_3, FIRST_PRE_SHARED_KEY, X25519_KEY_SHARE] {
            assert!(holds(&hello, &extension), "{extension:?} is not in {hello:?}");
        }
    }
}

#[test]
fn a_check_resumes_tls_1_2_where_the_server_has_no_other() {
    const CHANGE_CIPHER_SPEC: [u8; 6] = [20, 3, 3, 0, 1, 1];
    for hello in hellos_to_checks("tls-protocols TLSv1.2") {
        assert!(!holds(&hello, b"server CA"), "the certificate was sent again");
        assert!(holds(&hello, &CHANGE_CIPHER_SPEC), "{hello:?}");
    }
}
