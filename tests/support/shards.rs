//! Callers that ask for shards on a stream, and a judge of what they are told.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::http::Client;

/// Each shard's token.
pub type Tokens = BTreeMap<u64, u64>;

pub fn listed(answer: &Value) -> Tokens {
    let shards = answer["shards"].as_array().unwrap_or_else(|| panic!("no shards in {answer}"));
    shards.iter().map(|shard| (shard["shard"].as_u64().unwrap(), shard["token"].as_u64().unwrap())).collect()
}

/// A time in which a caller was entitled to work on a shard.
#[derive(Clone, Copy, Debug)]
struct Work {
    count: u64,
    from: Instant,
    until: Instant,
}

/// All that the callers of one set were told.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<BTreeMap<Grant, Work>>>);

/// A shard, its token, and the caller that had it.
type Grant = (u64, u64, u64);

impl Ledger {
    fn promise(&self, caller: u64, count: u64, shards: &Tokens, until: Instant) {
        let (mut works, from) = (self.0.lock().unwrap(), Instant::now());
        for (shard, token) in shards {
            works.entry((*shard, *token, caller)).or_insert(Work { count, from, until }).until = until;
        }
    }

    fn stop(&self, caller: u64, shards: &Tokens) {
        let (mut works, now) = (self.0.lock().unwrap(), Instant::now());
        for (shard, token) in shards {
            works.entry((*shard, *token, caller)).and_modify(|work| work.until = work.until.min(now));
        }
    }

    pub fn grants(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Each grant that began before one with no higher token had ended, for the same shard or another count.
    pub fn overlaps(&self) -> Vec<String> {
        let works = self.0.lock().unwrap();
        let mut in_order: Vec<_> = works.iter().filter(|(_, work)| work.from < work.until).collect();
        in_order.sort_by_key(|((_, token, _), _)| *token);
        let (mut shard_ends, mut count_ends, mut found) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (grant @ (shard, ..), work) in in_order {
            let others = count_ends.iter().filter(|(count, _)| **count != work.count).map(|(_, end)| end);
            if let Some(end) = others.chain(shard_ends.get(shard)).max().filter(|end| **end > work.from) {
                found.push(format!("{grant:?} of {} began {:?} too soon", work.count, *end - work.from));
            }
            for end in
                [shard_ends.entry(*shard).or_insert(work.until), count_ends.entry(work.count).or_insert(work.until)]
            {
                *end = work.until.max(*end);
            }
        }
        found
    }
}

/// Reads a stream of the set `tenants` until this is dropped.
pub struct Worker {
    socket: TcpStream,
    state: Arc<Mutex<State>>,
}

struct State {
    id: u64,
    ledger: Ledger,
    line: Value,
    shards: Tokens,
    until: Instant,
    is_open: bool,
}

impl Worker {
    /// Unless it `confirms`, it works on each shard up to its deadline.
    pub fn start(ledger: &Ledger, port: u16, count: u64, confirms: bool) -> io::Result<Self> {
        let (mut stream, sent, id) = (Client::connect(port)?, Instant::now(), fastrand::u64(..));
        assert_eq!(stream.ask(&format!("POST /shards/tenants?count={count}&hold=true"))?.status, 200);
        let state =
            State { id, ledger: ledger.clone(), line: Value::Null, shards: Tokens::new(), until: sent, is_open: true };
        let worker = Self { socket: stream.0.get_ref().try_clone()?, state: Arc::new(Mutex::new(state)) };
        let state = worker.state.clone();
        std::thread::spawn(move || {
            while let Some(line) = stream.next() {
                let gone = state.lock().unwrap().hear(line, count, sent, confirms);
                // The agent may be gone.
                let _ = confirm(port, &gone);
            }
            state.lock().unwrap().is_open = false;
        });
        Ok(worker)
    }

    /// Those that it may work on now.
    pub fn shards(&self) -> Tokens {
        let state = self.state.lock().unwrap();
        if Instant::now() < state.until { state.shards.clone() } else { Tokens::new() }
    }

    pub fn last_line(&self) -> Value {
        self.state.lock().unwrap().line.clone()
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().unwrap().is_open
    }
}

impl State {
    /// Returns the shards to confirm.
    fn hear(&mut self, line: Value, count: u64, sent: Instant, confirms: bool) -> Tokens {
        if !self.is_open {
            return Tokens::new();
        }
        let mut gone = std::mem::replace(&mut self.shards, listed(&line));
        gone.retain(|shard, token| confirms && self.shards.get(shard) != Some(token));
        self.until = sent + Duration::from_millis(line["until_ms"].as_u64().unwrap());
        self.line = line;
        self.ledger.stop(self.id, &gone);
        self.ledger.promise(self.id, count, &self.shards, self.until);
        gone
    }
}

fn confirm(port: u16, shards: &Tokens) -> io::Result<()> {
    let shards: Vec<_> = shards.iter().collect();
    for of_token in shards.chunk_by(|one, other| one.1 == other.1).flat_map(|same| same.chunks(1_000)) {
        let numbers: Vec<_> = of_token.iter().map(|(shard, _)| shard.to_string()).collect();
        let line = format!("DELETE /shards/tenants?token={}&shards={}", of_token[0].1, numbers.join(","));
        assert_eq!(Client::connect(port)?.ask(&line)?.status, 204);
    }
    Ok(())
}

impl Drop for Worker {
    /// It stops all work before it hangs up.
    fn drop(&mut self) {
        let mut state = self.state.lock().unwrap();
        if std::mem::take(&mut state.is_open) {
            let now = Instant::now();
            for (_, work) in state.ledger.0.lock().unwrap().iter_mut().filter(|((.., id), _)| *id == state.id) {
                work.until = work.until.min(now);
            }
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
