//! A real Kvrocks, which `make test-versions` installs.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::commands::{all_explain, check};
use crate::identity::UNIDENTIFIED;
use crate::support::group::Group;
use crate::support::{Port, Process, until};

struct Kvrocks {
    url: String,
    _process: Process,
    _folder: TempDir,
    _port: Port,
}

impl Kvrocks {
    fn start() -> Self {
        let home_cache = || PathBuf::from(std::env::var_os("HOME").unwrap()).join(".cache");
        let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home_cache, PathBuf::from);
        let program = cache.join("tenure/kvrocks/bin/kvrocks");
        assert!(program.exists(), "`make test-versions` installs Kvrocks");
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let mut command = Command::new(program);
        command.args(["--bind", "127.0.0.1", "--port", &port.number.to_string(), "--dir"]).arg(folder.path());
        let process = Process::spawn(command.stdout(Stdio::null()));
        let url = format!("redis://127.0.0.1:{}", port.number);
        until("Kvrocks to start", || redis::Client::open(&*url).unwrap().get_connection().is_ok());
        Self { url, _process: process, _folder: folder, _port: port }
    }
}

#[test]
fn it_is_refused_as_it_has_no_identity() {
    let kvrocks = Kvrocks::start();
    all_explain(&["--redis", &kvrocks.url], UNIDENTIFIED);
    all_explain(&["--redis", &kvrocks.url], "its fingerprint differs between connections");
}

#[test]
fn it_works_without_pub_sub_once_the_risk_is_accepted() {
    let kvrocks = Kvrocks::start();
    let flags = ["--redis", &kvrocks.url, "--redis-allow-unidentified", "true"];
    let (code, text) = check(&flags);
    assert!(code == 0 && text.contains("no pub/sub"), "{text}");
    let group = Group::with(2, &flags);
    group.is_undisturbed();
    crate::once::one_wins(&group, "POST /once/job?key=k");
    group[0].ask("POST /leader/resign");
    group.replaces_its_leader();
}
