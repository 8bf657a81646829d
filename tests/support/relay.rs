//! A TCP relay that can be slow, stall either direction, lose a reply, or lead somewhere else.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::{Port, until};

#[derive(Default)]
struct State {
    target: u16,
    /// Requests, then replies.
    stalled: [bool; 2],
    /// The reply to the next request that holds this text is lost, and its connection goes silent.
    losing: Option<&'static str>,
    /// The next request that holds this text waits, with all that follows on its connection.
    delaying: Option<&'static str>,
    delays_end: bool,
    /// Added to each request.
    latency: Duration,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Relay {
    pub port: Port,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn to(target: &Port) -> Self {
        let relay = Self { port: Port::reserve(), shared: Arc::default() };
        relay.point_at(target);
        let (listener, shared) = (relay.port.listen(), relay.shared.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let target = match &*shared.state.lock().unwrap() {
                    State { closed: true, .. } => return,
                    state => state.target,
                };
                let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
                let (ends, silent) = (Arc::new([client, server]), Arc::new(Mutex::new(false)));
                for direction in 0..2 {
                    let (ends, silent, shared) = (ends.clone(), silent.clone(), shared.clone());
                    std::thread::spawn(move || pump(&ends, direction, &silent, &shared));
                }
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }

    /// As with a Service, open connections stay where they are.
    pub fn point_at(&self, target: &Port) {
        self.change(|state| state.target = target.number);
    }

    /// What is stalled is delivered late, once the relay heals.
    pub fn stall(&self, requests: bool, replies: bool) {
        self.change(|state| state.stalled = [requests, replies]);
    }

    pub fn add_latency(&self, millis: u64) {
        self.change(|state| state.latency = Duration::from_millis(millis));
    }

    pub fn cut(&self) {
        self.stall(true, true);
    }

    pub fn heal(&self) {
        self.stall(false, false);
    }

    pub fn lose_reply_to(&self, text: &'static str) {
        self.change(|state| state.losing = Some(text));
    }

    pub fn delay_request(&self, text: &'static str) {
        self.change(|state| (state.delaying, state.delays_end) = (Some(text), false));
    }

    pub fn await_delay(&self) {
        until("the request to be delayed", || self.shared.state.lock().unwrap().delaying.is_none());
    }

    pub fn deliver_delayed(&self) {
        self.change(|state| state.delays_end = true);
    }

    pub fn await_loss(&self) {
        until("the reply to be lost", || self.shared.state.lock().unwrap().losing.is_none());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.change(|state| state.closed = true);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number));
    }
}

fn pump(ends: &[TcpStream; 2], direction: usize, silent: &Mutex<bool>, shared: &Shared) {
    let (mut from, mut to) = (&ends[direction], &ends[1 - direction]);
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 65_536];
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        let state = shared.state.lock().unwrap();
        let mut state = shared.changed.wait_while(state, |state| state.stalled[direction] && !state.closed).unwrap();
        let asks = |text: &mut &str| direction == 0 && String::from_utf8_lossy(&buffer[..count]).contains(*text);
        *silent.lock().unwrap() |= state.losing.take_if(asks).is_some();
        if state.delaying.take_if(asks).is_some() {
            state = shared.changed.wait_while(state, |state| !state.delays_end && !state.closed).unwrap();
        }
        let (closed, latency) = (state.closed, state.latency);
        drop(state);
        std::thread::sleep(if direction == 0 { latency } else { Duration::ZERO });
        let lost = direction == 1 && *silent.lock().unwrap();
        if count == 0 || closed || (!lost && to.write_all(&buffer[..count]).is_err()) {
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
    }
}
