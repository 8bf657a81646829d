//! The signals that a wrapper answers for.

use std::io;

use futures_util::future::select_all;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const HANDLED: [Signal; 6] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listening =
            HANDLED.into_iter().map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?)));
        listening.collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let waits = self
            .0
            .iter_mut()
            .map(|(signal, stream)| Box::pin(async { stream.recv().await.map_or(Signal::TERM, |()| *signal) }));
        select_all(waits).await.0
    }

    /// Waits for a signal that asks to stop, and returns the shell's exit code for it.
    pub async fn next_code(&mut self) -> u8 {
        loop {
            let signal = self.next().await;
            if Self::asks_to_stop(signal) {
                return exit_code(signal.as_raw());
            }
        }
    }

    /// The others, such as a request to reload, are meant for something that goes on running.
    pub fn asks_to_stop(signal: Signal) -> bool {
        [Signal::TERM, Signal::INT, Signal::QUIT].contains(&signal)
    }
}

/// How a shell reports a death by this signal.
pub const fn exit_code(signal: i32) -> u8 {
    128 + signal as u8
}

pub const KILLED: u8 = exit_code(Signal::KILL.as_raw());
