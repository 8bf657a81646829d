//! What callers of several agents were granted, to judge whether anything was granted twice.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::http::Client;
use super::judge::Grants;

/// How often each key or slot was granted.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<String, usize>>);

impl Claims {
    pub fn record(&self, claim: String) {
        *self.0.lock().unwrap().entry(claim).or_default() += 1;
    }

    pub fn granted(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn repeated(&self) -> Vec<String> {
        let counts = self.0.lock().unwrap();
        counts.iter().filter(|(_, count)| **count > 1).map(|(claim, _)| claim.clone()).collect()
    }
}

/// One lock that callers compete for. A try gives none if the agent refuses or is away.
#[derive(Default)]
pub struct SharedLock(Mutex<Grants>);

impl SharedLock {
    /// Takes it with `hold=true`, uses it for a moment, and hangs up.
    pub fn hold_briefly(&self, name: &str, port: u16) -> Option<()> {
        let mut client = Client::connect(port).ok()?;
        let asked = Instant::now();
        let token = acquire(&mut client, name, "hold=true")?;
        // It is safe for as long as the first line allows. A killed agent frees nothing.
        let safe_for = Duration::from_millis(client.next()?["until_ms"].as_u64()?);
        self.use_briefly(token, port, asked + safe_for)
    }

    /// Takes it with a `ttl`, uses it for a moment, and releases it.
    pub fn take_briefly(&self, name: &str, port: u16) -> Option<()> {
        let mut client = Client::connect(port).ok()?;
        let asked = Instant::now();
        let token = acquire(&mut client, name, "ttl=1800ms")?;
        self.use_briefly(token, port, asked + Duration::from_millis(1500))?;
        client.ask(&format!("DELETE /locks/{name}?token={token}")).ok().map(drop)
    }

    fn use_briefly(&self, token: u64, port: u16, safe_until: Instant) -> Option<()> {
        for _ in 0..5 {
            let mut grants = self.0.lock().unwrap();
            let now = Instant::now();
            if now >= safe_until {
                return None;
            }
            grants.yes(token, port, now);
            drop(grants);
            sleep(Duration::from_millis(10));
        }
        Some(())
    }

    pub fn grants(&self) -> usize {
        self.0.lock().unwrap().spans.len()
    }

    pub fn overlapping(&self) -> Vec<u64> {
        self.0.lock().unwrap().overlapping()
    }
}

fn acquire(client: &mut Client, name: &str, kind: &str) -> Option<u64> {
    let response = client.ask(&format!("POST /locks/{name}?{kind}&wait=500ms&timeout=500ms")).ok()?;
    (response.status == 200).then(|| response.token())
}
