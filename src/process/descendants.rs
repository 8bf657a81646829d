//! Finds a process's descendants in `/proc`.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};

/// A process that outlasts many rounds of SIGKILL is hung in the kernel, or is another user's.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    parent: i32,
    pub session: i32,
    pub is_zombie: bool,
    /// In clock ticks since the machine started.
    start: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        // The program's name comes before these, in brackets, and may hold any byte.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            is_zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start: fields.get(19)?.parse().ok()?,
        })
    }

    pub fn is_younger_than(&self, other: &Self) -> bool {
        (self.start, self.pid.as_raw_pid()) > (other.start, other.pid.as_raw_pid())
    }
}

/// Every process, by its parent's id.
pub struct Tree(HashMap<i32, Vec<Process>>);

impl Tree {
    /// None if there is no `/proc`, or it is another namespace's, where the ids mean other processes.
    pub fn read() -> Option<Self> {
        let pid_in = |name: &std::ffi::OsStr| Pid::from_raw(name.to_str()?.parse().ok()?);
        if pid_in(std::fs::read_link("/proc/self").ok()?.as_os_str())? != getpid() {
            return None;
        }
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for entry in std::fs::read_dir("/proc").ok()?.flatten() {
            if let Some(process) = pid_in(&entry.file_name()).and_then(Process::read) {
                by_parent.entry(process.parent).or_default().push(process);
            }
        }
        Some(Self(by_parent))
    }

    /// Parents come before their children.
    pub fn below(self, root: Pid) -> Vec<Process> {
        self.below_children(root, |_| true)
    }

    /// The children of `root` that are `wanted`, and all below them.
    pub fn below_children(mut self, root: Pid, wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
        let mut found = self.0.remove(&root.as_raw_pid()).unwrap_or_default();
        found.retain(wanted);
        let mut visited = 0;
        while let Some(process) = found.get(visited) {
            found.extend(self.0.remove(&process.pid.as_raw_pid()).unwrap_or_default());
            visited += 1;
        }
        found
    }
}

pub fn signal_each(processes: &[Process], signal: Signal) {
    for process in processes {
        let _ = kill_process(process.pid, signal);
    }
}

/// Repeats `kill` until it finds nothing left. One round is not enough, as a process may fork during it.
pub async fn kill_in_rounds(mut kill: impl FnMut() -> Round) {
    let mut pause = Duration::from_millis(1);
    while kill() == Round::SomeLeft {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
}

#[derive(PartialEq, Eq)]
pub enum Round {
    SomeLeft,
    NoneLeft,
}
