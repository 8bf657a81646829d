//! Two helpers that make the command's end certain, whatever happens to the wrapper.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use super::Failure;
use super::supervisor::{Signals, await_group_end};
use crate::clock;
use crate::protocol::Moment;

/// Reads lines of "process group, deadline" from the wrapper, and kills the group at the deadline or
/// when the wrapper is gone. Its output is the wrapper's connection to the agent, which thus stays
/// open, and the lease held, until the command is dead.
pub async fn guard() -> io::Result<()> {
    let _outlives_these = Signals::listen()?;
    let mut lines = BufReader::new(pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?).lines();
    let (mut group, mut deadline) = (None, Moment::NEVER);
    loop {
        let line = tokio::select! {
            biased;
            line = lines.next_line() => line.ok().flatten(),
            () = reach(deadline) => None,
        };
        let Some((pid, until)) = line.as_ref().and_then(|line| line.split_once(' ')) else { break };
        (group, deadline) = (pid.parse().ok().and_then(Pid::from_raw), Moment(until.parse().unwrap_or(0)));
    }
    if let Some(group) = group {
        let _ = kill_process_group(group, Signal::KILL);
        await_group_end(group).await;
    }
    Ok(())
}

/// Timers stop while the machine is suspended and the deadline does not, so this keeps looking.
async fn reach(deadline: Moment) {
    while clock::now() < deadline {
        clock::sleep_until(deadline.min(clock::now() + Duration::from_millis(100))).await;
    }
}

/// Becomes the command. It dies with the wrapper even before the guard has heard of it.
#[derive(clap::Args)]
pub struct Launch {
    wrapper: i32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Launch {
    /// Returns only if the command cannot be started, with the shell's code for that.
    pub fn exec(self) -> Failure {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        if rustix::process::getppid() != Pid::from_raw(self.wrapper) {
            return Failure::from(String::from("the wrapper has gone"));
        }
        let cause = std::process::Command::new(&self.command[0]).args(&self.command[1..]).exec();
        let code = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
        Failure { code, message: format!("cannot run {}: {cause}", self.command[0].display()) }
    }
}
