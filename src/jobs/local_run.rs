//! A run while this pod's app has it.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::sync::watch;

use super::rules::{Ending, Start, Stop};
use crate::protocol::Moment;

const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'@');

#[derive(Default)]
pub struct RunState {
    pub stop: Option<Stop>,
    /// The app's own word that it is over.
    pub finished: Option<Ending>,
    /// What its worker was last told that it has. None until one has taken it.
    pub promised: Option<Moment>,
    /// Its worker's open requests to renew it.
    pub renewals: usize,
    /// When it counts as interrupted, as its worker has hung up.
    pub deserted: Option<Moment>,
}

pub struct LocalRun {
    pub start: Start,
    pub state: watch::Sender<RunState>,
}

impl LocalRun {
    pub fn new(start: Start) -> Self {
        Self { start, state: watch::Sender::default() }
    }

    pub fn stop(&self, why: Stop) {
        self.state.send_modify(|state| state.stop = Some(why));
    }

    pub fn finish(&self, ending: Ending) {
        self.state.send_modify(|state| _ = state.finished.get_or_insert(ending));
    }
}

impl Start {
    /// The same for every attempt at one scheduled time.
    pub fn idempotency_key(&self) -> String {
        format!("{}@{}", utf8_percent_encode(&self.job, NOT_IN_A_HEADER), self.scheduled)
    }
}
