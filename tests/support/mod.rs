//! Real servers and agents for tests. Each stops when it is dropped.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod agent;
pub mod api_server;
pub mod app;
pub mod callers;
pub mod group;
pub mod http;
pub mod jobs;
pub mod judge;
pub mod preload;
pub mod proxy;
pub mod redis;
pub mod relay;
pub mod runs;
pub mod shards;
pub mod topology;

use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Only a broken product makes a test wait this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// The usual soft limit is 1,024.
pub fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

/// Runs `task` on each item at once.
pub fn together<I: Send, T: Send>(items: impl IntoIterator<Item = I>, task: impl Fn(I) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| task(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A port that stays this test's even while nothing listens on it.
pub struct Port {
    pub number: u16,
    _claim: UnixListener,
}

impl Port {
    pub fn reserve() -> Self {
        // Below the ephemeral range, and so is the Cluster bus, 10,000 higher.
        eventually("a free port", || Self::claim(fastrand::u16(10_000..20_000)))
    }

    pub fn claim(number: u16) -> Option<Self> {
        let claim =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("tenure-test-{number}")).ok()?).ok()?;
        let unused = |port| std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err();
        (unused(number) && unused(number + 10_000)).then_some(Self { number, _claim: claim })
    }

    pub fn listen(&self) -> TcpListener {
        eventually("the port to be free again", || TcpListener::bind((Ipv4Addr::LOCALHOST, self.number)).ok())
    }
}

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}; `make test` installs it")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub fn exit(&mut self) -> ExitStatus {
        eventually("the process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
