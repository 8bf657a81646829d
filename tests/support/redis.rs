//! A private redis-server. `REDIS_SERVER` names another program, such as valkey-server.

use std::process::{Command, Stdio};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{PATIENCE, Port, Process, until};

pub struct Redis {
    pub port: Port,
    pub process: Process,
    pub folder: TempDir,
    /// How tests log in, as the start of a URL's authority.
    pub login: String,
    flags: Vec<String>,
}

/// What a server stores about the group `test` as a whole.
pub struct StoredGroup {
    pub epoch: u64,
    pub held_back: bool,
    pub history: String,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    pub fn with(config: &str) -> Self {
        Self::launch(Port::reserve(), config, &[], false)
    }

    /// One whose clock [`Self::set_clock`] can step.
    pub fn with_movable_clock() -> Self {
        Self::launch(Port::reserve(), "", &[], true)
    }

    pub fn launch(port: Port, config: &str, flags: &[&str], movable_clock: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let base = format!("port {}\nbind 127.0.0.1\ndir {}\nlogfile log\n", port.number, folder.path().display());
        let data = if flags.is_empty() { "save \"\"\nrepl-diskless-sync-delay 0\n" } else { "" };
        std::fs::write(folder.path().join("redis.conf"), format!("{base}{data}{config}\n")).unwrap();
        if movable_clock {
            std::fs::write(folder.path().join("clock"), "+0").unwrap();
        }
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let redis = Self { process: spawn(&folder, &flags), port, folder, login: String::new(), flags };
        redis.await_ready();
        redis
    }

    fn await_ready(&self) {
        until("Redis to start", || match self.try_run::<String>(&["PING"]) {
            Err(error) => error.code() == Some("NOAUTH"),
            Ok(_) => true,
        });
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let connection =
            redis::Client::open(format!("redis://{}127.0.0.1:{}", self.login, self.port.number))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    pub fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn get<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(&command.split(' ').collect::<Vec<_>>()).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.get::<redis::Value>(command);
    }

    /// Each command from now on, as `TIME [DB CLIENT] "COMMAND" ...`.
    pub fn monitor(&self) -> impl Iterator<Item = String> + use<> {
        let mut monitor = self.connect().unwrap();
        redis::cmd("MONITOR").exec(&mut monitor).unwrap();
        std::iter::repeat_with(move || redis::from_redis_value(monitor.recv_response().unwrap()).unwrap())
    }

    pub fn info(&self, field: &str) -> String {
        let info: String = self.try_run(&["INFO"]).unwrap_or_default();
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    #[track_caller]
    pub fn group(&self) -> StoredGroup {
        let text: String = self.get("HGET tenure:{test} group");
        let parts: Vec<_> = text.split(' ').collect();
        StoredGroup { epoch: parts[0].parse().unwrap(), held_back: parts[1] == "1", history: parts[10].into() }
    }

    /// Starts again from the last `SAVE`, or empty.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.folder, &self.flags);
        self.await_ready();
    }

    pub fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", self.port.number));
        until("the replica to sync", || replica.info("master_link_status") == "up");
        replica
    }

    /// Makes a Cluster node serve every key.
    pub fn take_all_slots(&self) {
        let slots: Vec<_> = (0..16_384).map(|slot| slot.to_string()).collect();
        self.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
    }

    pub fn set_clock(&self, offset_seconds: i64) {
        let (draft, clock) = (self.folder.path().join("draft"), self.folder.path().join("clock"));
        std::fs::write(&draft, format!("{offset_seconds:+}")).unwrap();
        std::fs::rename(draft, clock).unwrap();
        until("Redis's clock to step", || {
            let (seconds, _): (i64, i64) = self.get("TIME");
            (seconds - jiff::Timestamp::now().as_second() - offset_seconds).abs() <= 1
        });
    }
}

fn spawn(folder: &TempDir, flags: &[String]) -> Process {
    let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
    command.arg(folder.path().join("redis.conf")).args(flags).stdout(Stdio::null());
    let clock = folder.path().join("clock");
    if clock.exists() {
        command.env("LD_PRELOAD", &*super::preload::CLOCK_SHIM).env("CLOCK_OFFSET_FILE", clock);
    }
    Process::spawn(&mut command)
}
