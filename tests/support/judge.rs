//! Polls agents and judges the promise by their answers alone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::http::Client;

/// When a grant was certainly in force, as far as its answers show.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub port: u16,
    pub first_heard: Instant,
    pub last_asked: Instant,
}

/// All grants of one name, by token.
#[derive(Default)]
pub struct Grants {
    pub spans: BTreeMap<u64, Span>,
    shared_tokens: Vec<u64>,
}

impl Grants {
    /// Records a yes that was asked for at `asked` and has just been heard.
    pub fn yes(&mut self, token: u64, port: u16, asked: Instant) {
        let span = self.spans.entry(token).or_insert(Span { port, first_heard: Instant::now(), last_asked: asked });
        span.last_asked = span.last_asked.max(asked);
        self.shared_tokens.extend((span.port != port).then_some(token));
    }

    /// The tokens that said yes after a later one had. A token that fell is among them, as is one that two agents gave.
    pub fn overlapping(&self) -> Vec<u64> {
        let (mut found, mut first_of_later) = (self.shared_tokens.clone(), None::<Instant>);
        for (token, span) in self.spans.iter().rev() {
            if first_of_later.is_some_and(|later| span.last_asked > later) {
                found.push(*token);
            }
            first_of_later = Some(first_of_later.map_or(span.first_heard, |later| later.min(span.first_heard)));
        }
        found
    }

    pub fn overlaps(&self) -> usize {
        self.overlapping().len()
    }
}

/// Fails the test when it is dropped, if two agents ever led at once.
#[derive(Default)]
pub struct Judge {
    pub terms: Arc<Mutex<Grants>>,
    stop: Arc<AtomicBool>,
}

impl Judge {
    pub fn watch(&self, agent: &Agent) {
        let (port, terms, stop) = (agent.port.number, self.terms.clone(), self.stop.clone());
        std::thread::spawn(move || {
            let mut kept = None;
            while !stop.load(Ordering::Relaxed) {
                let asked = Instant::now();
                kept = kept.or_else(|| Client::connect(port).ok()).and_then(|mut client| {
                    let response = client.ask("GET /leader").ok()?;
                    // Once the judge is gone, the port may be another test's.
                    if response.status == 200 && !stop.load(Ordering::Relaxed) {
                        terms.lock().unwrap().yes(response.token(), port, asked);
                    }
                    Some(client)
                });
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }

    pub fn await_term(&self, token: u64) {
        super::until("the judge to see the term", || self.terms.lock().unwrap().spans.contains_key(&token));
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let terms = self.terms.lock().unwrap();
        assert!(std::thread::panicking() || terms.overlaps() == 0, "two leaders: {:#?}", terms.spans);
    }
}
