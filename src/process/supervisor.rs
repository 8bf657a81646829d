//! Runs the command in its own process group, and stops all of it before the lease ends.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::select_all;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use super::Failure;
use super::holding::Holding;
use crate::clock;
use crate::protocol::Moment;

const PASSED_ON: [Signal; 6] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];
/// A killed process runs no more, but stays in its group until someone reaps it.
const REAPING: Duration = Duration::from_millis(100);

pub enum End {
    Exited(u8),
    /// The lease ended first.
    Stopped,
    /// Another caller has the lock or the claim.
    Skipped,
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listening =
            PASSED_ON.into_iter().map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?)));
        listening.collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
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
            if asks_to_stop(signal) {
                return 128 + signal.as_raw() as u8;
            }
        }
    }
}

/// The others, such as a request to reload, are meant for a command that is running.
fn asks_to_stop(signal: Signal) -> bool {
    [Signal::TERM, Signal::INT, Signal::QUIT].contains(&signal)
}

/// Fails only if the command was never started.
pub async fn supervise(
    command: &[OsString],
    token: u64,
    mut holding: Option<Holding>,
    signals: &mut Signals,
) -> Result<End, Failure> {
    let (mut child, mut guard) =
        start(command, token, holding.as_ref()).map_err(|cause| format!("cannot start the command: {cause}"))?;
    let group =
        child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(String::from("the command has no process id"))?;
    let signal_group = |signal| _ = kill_process_group(group, signal);
    let (mut stopping, mut told_to_exit) = (false, false);
    let status = loop {
        let (stop_at, deadline) =
            holding.as_ref().map_or((Moment::NEVER, Moment::NEVER), |holding| (holding.stop_at(), holding.deadline));
        if let Some(input) = guard.as_mut().and_then(|guard| guard.stdin.as_mut()) {
            // Without its guard, this process still enforces the deadline itself.
            let _ = input.write_all(format!("{} {}\n", group.as_raw_nonzero(), deadline.0).as_bytes()).await;
        }
        let renewed = async {
            match holding.as_mut() {
                Some(holding) if !stopping => holding.renewed().await,
                _ => std::future::pending().await,
            }
        };
        let keeps = tokio::select! {
            biased;
            status = child.wait() => {
                // The guard got there first, while this process was frozen.
                stopping |= clock::now() >= deadline && status.as_ref().is_ok_and(|status| status.signal().is_some());
                break status;
            }
            renewed = renewed => renewed,
            () = clock::sleep_until(stop_at), if !stopping => false,
            () = clock::sleep_until(deadline), if stopping => {
                signal_group(Signal::KILL);
                break child.wait().await;
            }
            signal = signals.next() => {
                told_to_exit |= asks_to_stop(signal);
                signal_group(signal);
                true
            }
        };
        if !keeps {
            stopping = true;
            signal_group(Signal::TERM);
        }
    };
    if let Some(mut guard) = guard {
        // What the command left running must not outlive the lease either.
        signal_group(Signal::KILL);
        await_group_end(group).await;
        let _ = guard.kill().await;
    }
    let code = status.map_or(1, |status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
    Ok(if stopping && !told_to_exit { End::Stopped } else { End::Exited(code as u8) })
}

fn start(command: &[OsString], token: u64, holding: Option<&Holding>) -> io::Result<(Child, Option<Child>)> {
    let program = std::env::current_exe()?;
    let guard = holding.map(|holding| {
        let connection = holding.connection.try_clone()?;
        Command::new(&program).arg("guard").process_group(0).stdin(Stdio::piped()).stdout(connection).spawn()
    });
    let guard = guard.transpose()?;
    let mut launch = Command::new(&program);
    launch.args(["launch", &std::process::id().to_string(), "--"]).args(command);
    Ok((launch.env("TENURE_TOKEN", token.to_string()).process_group(0).spawn()?, guard))
}

/// Also reaps the group's orphans, which fall to this process when it is a container's first.
pub async fn await_group_end(group: Pid) {
    let give_up = clock::now() + REAPING;
    while test_kill_process_group(group).is_ok() && clock::now() < give_up {
        if !matches!(waitpgid(group, WaitOptions::NOHANG), Ok(Some(_))) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
