//! A proxy that speaks RESP, as a managed service's does. Its clients' connections outlive a switch
//! of the server behind it, and it shows them only what its [`Service`] would.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex};

use super::Port;

const FINGERPRINT_SOURCE: &str = "tostring(redis.call)";

/// What becomes of a piece of evidence on its way through the proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Real,
    Missing,
    /// `0`, or for the fingerprint a function that has no address.
    Placeholder,
    /// Well formed, and the same whichever server answers.
    Constant,
    PerConnection,
}

#[derive(Clone, Copy)]
pub struct Service {
    pub run_id: Shown,
    pub replication_id: Shown,
    pub fingerprint: Shown,
    pub has_replication_section: bool,
    pub role: &'static str,
    /// Refuses a script unless each command's key is written as `KEYS[n]`.
    pub reads_scripts: bool,
    /// Loses the group's state before each script.
    pub forgets: bool,
}

impl Service {
    pub const fn showing(run_id: Shown, replication_id: Shown, fingerprint: Shown) -> Self {
        Self {
            run_id,
            replication_id,
            fingerprint,
            has_replication_section: true,
            role: "master",
            reads_scripts: false,
            forgets: false,
        }
    }
}

#[derive(Default)]
struct State {
    /// New connections are given to these in turn.
    servers: Vec<u16>,
    connections: usize,
    closed: bool,
}

pub struct Proxy {
    pub port: Port,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn before(server: &Port, service: Service) -> Self {
        let proxy = Self { port: Port::reserve(), state: Arc::default() };
        proxy.switch_to(server);
        let (listener, state) = (proxy.port.listen(), proxy.state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                if locked.closed {
                    return;
                }
                locked.connections += 1;
                let client = Client::new(locked.connections, service, state.clone());
                std::thread::spawn(move || client.serve(stream));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }

    /// Every later command goes there, whichever connection it comes on.
    pub fn switch_to(&self, server: &Port) {
        self.spread_over(&[server]);
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    pub fn spread_over(&self, servers: &[&Port]) {
        self.state.lock().unwrap().servers = servers.iter().map(|port| port.number).collect();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number));
    }
}

/// One client's connection. It speaks only RESP2, so no published message warns an agent of a switch.
struct Client {
    number: usize,
    service: Service,
    state: Arc<Mutex<State>>,
    backends: HashMap<u16, BufReader<TcpStream>>,
    /// Scripts by the hash that the client knows them by.
    scripts: HashMap<String, String>,
}

impl Client {
    fn new(number: usize, service: Service, state: Arc<Mutex<State>>) -> Self {
        Self { number, service, state, backends: HashMap::new(), scripts: HashMap::new() }
    }

    fn serve(mut self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        loop {
            let request = redis::parse_redis_value(&read_frame(&mut stream)?).unwrap();
            let reply = self.answer(redis::from_redis_value(request).unwrap())?;
            stream.get_mut().write_all(&reply)?;
        }
    }

    fn answer(&mut self, words: Vec<String>) -> io::Result<Vec<u8>> {
        match words[0].as_str() {
            "HELLO" => Ok(b"-ERR unknown command 'HELLO'\r\n".into()),
            "INFO" if words[1] == "replication" && !self.service.has_replication_section => Ok(bulk("")),
            "INFO" => {
                let reply = String::from_utf8(self.forward(&words)?).unwrap();
                let lines = reply.lines().skip(1).filter_map(|line| self.rewrite_info(line));
                Ok(bulk(&lines.collect::<Vec<_>>().join("\r\n")))
            }
            "EVAL" => {
                self.scripts.insert(redis::Script::new(&words[1]).get_hash().into(), words[1].clone());
                self.evaluate(&words[1], &words[2..])
            }
            "EVALSHA" => match self.scripts.get(&words[1]).cloned() {
                Some(script) => self.evaluate(&script, &words[2..]),
                None => Ok(b"-NOSCRIPT No matching script\r\n".into()),
            },
            _ => self.forward(&words),
        }
    }

    fn rewrite_info(&self, line: &str) -> Option<String> {
        let (field, shown) = match line.split_once(':') {
            Some(("run_id", _)) => ("run_id", self.service.run_id),
            Some(("master_replid", _)) => ("master_replid", self.service.replication_id),
            Some(("role", "master")) => return Some(format!("role:{}", self.service.role)),
            _ => return Some(line.into()),
        };
        match shown {
            Shown::Real => Some(line.into()),
            Shown::Missing => None,
            Shown::Placeholder => Some(format!("{field}:0")),
            Shown::Constant => Some(format!("{field}:{}", "c".repeat(40))),
            Shown::PerConnection => Some(format!("{field}:{:040x}", self.number)),
        }
    }

    fn evaluate(&mut self, script: &str, arguments: &[String]) -> io::Result<Vec<u8>> {
        if self.service.reads_scripts && (arguments[0] == "0" || !names_keys_literally(script)) {
            return Ok(b"-ERR bad lua script for redis cluster\r\n".into());
        }
        let fingerprint = match self.service.fingerprint {
            Shown::Real => FINGERPRINT_SOURCE.into(),
            Shown::Missing | Shown::Placeholder => "'function: builtin'".into(),
            Shown::Constant => "'function: 0x55550000'".into(),
            Shown::PerConnection => format!("'function: 0x{:08x}'", self.number),
        };
        let prelude = if self.service.forgets { "redis.call('HDEL', KEYS[1], 'group')\n" } else { "" };
        let command = ["EVAL".into(), prelude.to_owned() + &script.replace(FINGERPRINT_SOURCE, &fingerprint)];
        self.forward(&[&command, arguments].concat())
    }

    fn forward(&mut self, words: &[String]) -> io::Result<Vec<u8>> {
        let servers = self.state.lock().unwrap().servers.clone();
        let port = servers[self.number % servers.len()];
        let backend = match self.backends.entry(port) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)),
        };
        backend.get_mut().write_all(&redis::cmd(&words[0]).arg(&words[1..]).get_packed_command())?;
        read_frame(backend)
    }
}

/// Whether each call has a literal command and, if that takes a key, `KEYS[n]` for it.
fn names_keys_literally(script: &str) -> bool {
    let mut calls = script.split("redis.call(").skip(1).chain(script.split("redis.pcall(").skip(1));
    calls.all(|call| match call.trim_start().strip_prefix('\'').and_then(|rest| rest.split_once('\'')) {
        Some(("TIME" | "PUBLISH", _)) => true,
        Some((_, arguments)) => arguments.starts_with(", KEYS["),
        None => false,
    })
}

fn bulk(text: &str) -> Vec<u8> {
    format!("${}\r\n{text}\r\n", text.len()).into()
}

/// The bytes of one RESP2 value.
fn read_frame(stream: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut header = String::new();
    if stream.read_line(&mut header)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let length = header[1..].trim_end().parse::<usize>();
    let mut frame = header.into_bytes();
    match (frame[0], length) {
        (b'$', Ok(length)) => {
            stream.take(length as u64 + 2).read_to_end(&mut frame)?;
        }
        (b'*', Ok(length)) => {
            for _ in 0..length {
                frame.extend(read_frame(stream)?);
            }
        }
        _ => {}
    }
    Ok(frame)
}
