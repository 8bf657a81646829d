//! Sentinel, Cluster and HAProxy deployments.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::redis::Redis;
use super::relay::Relay;
use super::{Port, Process, eventually, until};

pub struct Sentinels {
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
    config: String,
}

impl Sentinels {
    /// A primary, a replica and three sentinels. `config` is added to each sentinel's.
    pub fn start(config: &str) -> Self {
        let primary = Redis::start();
        let replica = primary.replica();
        let mut set = Self { servers: vec![primary, replica], sentinels: Vec::new(), config: config.into() };
        for _ in 0..3 {
            set.add_sentinel(0);
        }
        set.await_acquainted();
        set
    }

    pub fn add_sentinel(&mut self, primary: usize) {
        let port = self.servers[primary].port.number;
        let host = if self.config.contains("announce-hostnames") { "localhost" } else { "127.0.0.1" };
        let config = format!(
            "{}\nsentinel monitor main {host} {port} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 4000",
            self.config
        );
        self.sentinels.push(Redis::launch(Port::reserve(), &config, &["--sentinel"], false));
    }

    pub fn await_acquainted(&self) {
        let ports = |sentinel: &Redis, kind: &str| {
            let listed: Vec<std::collections::HashMap<String, String>> = sentinel.get(&format!("SENTINEL {kind} main"));
            listed.into_iter().map(|peer| peer["port"].parse().unwrap()).collect::<Vec<u16>>()
        };
        until("the sentinels to meet", || {
            self.sentinels.iter().all(|one| {
                let known = ports(one, "SENTINELS");
                let mut others =
                    self.sentinels.iter().map(|other| other.port.number).filter(|port| *port != one.port.number);
                others.all(|port| known.contains(&port)) && !ports(one, "REPLICAS").is_empty()
            })
        });
    }

    /// Names one sentinel only.
    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/main", self.sentinels[0].port.number)
    }

    /// The server that the sentinels all name.
    pub fn primary(&self) -> usize {
        eventually("the sentinels to agree", || {
            let named = |sentinel: &Redis| sentinel.get::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main").1;
            self.servers
                .iter()
                .position(|server| self.sentinels.iter().all(|sentinel| named(sentinel) == server.port.number))
        })
    }

    pub fn fail_over(&self) {
        let before = self.primary();
        until("a failover", || {
            let _ = self.sentinels[0].try_run::<String>(&["SENTINEL", "FAILOVER", "main"]);
            self.servers[1 - before].info("role") == "master" && self.primary() != before
        });
    }
}

pub struct Cluster {
    /// Three primaries, of which the first has the slot of the group `test`, then the first's replica.
    pub nodes: Vec<Redis>,
    pub slot: u16,
}

impl Cluster {
    pub fn start() -> Self {
        let config = "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-allow-replica-migration no\ncluster-replica-validity-factor 0";
        let nodes: Vec<_> = (0..4).map(|_| Redis::with(config)).collect();
        let slot = nodes[0].get("CLUSTER KEYSLOT test");
        for (index, slots) in [2..16_384, 0..1, 1..2].into_iter().enumerate() {
            nodes[index]
                .run(&format!("CLUSTER ADDSLOTS {}", slots.map(|slot| slot.to_string()).collect::<Vec<_>>().join(" ")));
            nodes[index].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (index, node) in nodes.iter().enumerate() {
            nodes[..index].iter().for_each(|other| node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port.number)));
        }
        let cluster = Self { nodes, slot };
        until("the replica to attach", || {
            cluster.nodes[3].try_run::<String>(&["CLUSTER", "REPLICATE", &cluster.id(0)]).is_ok()
        });
        until("the cluster to form", || {
            let formed = |node: &Redis| {
                node.get::<String>("CLUSTER INFO").contains("state:ok")
                    && node.get::<String>("CLUSTER NODES").contains("slave")
            };
            cluster.nodes.iter().all(formed) && cluster.nodes[3].info("master_link_status") == "up"
        });
        cluster
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].get("CLUSTER MYID")
    }

    /// Names only a node that lacks the slot.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.nodes[1].port.number)
    }

    /// Moves the group's hash, and leaves the slot half moved.
    pub fn begin_migration(&self, from: usize, to: usize) {
        self.nodes[to].run(&format!("CLUSTER SETSLOT {} IMPORTING {}", self.slot, self.id(from)));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {} MIGRATING {}", self.slot, self.id(to)));
        self.nodes[from]
            .run(&format!("MIGRATE 127.0.0.1 {} tenure:{{test}} 0 5000 REPLACE", self.nodes[to].port.number));
    }

    pub fn end_migration(&self, from: usize, to: usize) {
        for node in [to, from] {
            self.nodes[node].run(&format!("CLUSTER SETSLOT {} NODE {}", self.slot, self.id(to)));
        }
    }
}

/// One primary with every slot, and a replica that is announced at a port where nothing answers.
pub struct ClusterWithSilentNode {
    pub primary: Redis,
    pub announced: Relay,
    _replica: Redis,
}

impl ClusterWithSilentNode {
    pub fn start() -> Self {
        let (primary, port) = (Redis::with("cluster-enabled yes"), Port::reserve());
        let announced = Relay::to(&port);
        announced.cut();
        let config = format!(
            "cluster-enabled yes\ncluster-announce-port {}\ncluster-announce-bus-port {}",
            announced.port.number,
            port.number + 10_000
        );
        let replica = Redis::launch(port, &config, &[], false);
        primary.take_all_slots();
        replica.run(&format!("CLUSTER MEET 127.0.0.1 {}", primary.port.number));
        let id: String = primary.get("CLUSTER MYID");
        until("the replica to attach", || replica.try_run::<String>(&["CLUSTER", "REPLICATE", &id]).is_ok());
        until("the replica to be announced", || {
            // One that has replicated nothing is not listed.
            let _ = primary.try_run::<u64>(&["INCR", "writes"]);
            let slots = format!("{:?}", primary.get::<redis::Value>("CLUSTER SLOTS"));
            slots.contains(&format!("int({})", announced.port.number))
                && primary.get::<String>("CLUSTER INFO").contains("state:ok")
        });
        Self { primary, announced, _replica: replica }
    }
}

/// A real HAProxy, which passes each connection through to one server.
pub struct Haproxy {
    pub port: Port,
    folder: TempDir,
    _process: Process,
}

impl Haproxy {
    /// Each server comes with its options, such as `backup`.
    pub fn before(servers: &[(&Redis, &str)]) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let mut config = format!(
            "global\n maxconn 200\n nbthread 1\n stats socket {}/admin level admin\n\
             listen redis\n mode tcp\n balance roundrobin\n bind 127.0.0.1:{}\n\
             timeout connect 1m\n timeout client 10m\n timeout server 10m\n",
            folder.path().display(),
            port.number
        );
        for (index, (server, options)) in servers.iter().enumerate() {
            config += &format!(" server s{index} 127.0.0.1:{} {options}\n", server.port.number);
        }
        let file = folder.path().join("haproxy.cfg");
        std::fs::write(&file, config).unwrap();
        // Debian keeps it in /usr/sbin, which only root has on its path.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("haproxy");
        command.env("PATH", path).arg("-db").arg("-f").arg(file).stderr(Stdio::null());
        let haproxy = Self { _process: Process::spawn(&mut command), port, folder };
        until("HAProxy to start", || haproxy.command("show info").is_ok());
        haproxy
    }

    pub fn mark_down(&self, server: usize) {
        assert_eq!(self.command(&format!("set server redis/s{server} state maint")).unwrap().trim(), "");
    }

    fn command(&self, line: &str) -> std::io::Result<String> {
        let mut socket = UnixStream::connect(self.folder.path().join("admin"))?;
        writeln!(socket, "{line}")?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer)?;
        Ok(answer)
    }
}
