//! This process's children: those that it starts, and the orphans that fall to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::rc::Rc;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::signals;

/// The only reaper in its process, as a wait for any child would take the status that another waits for.
#[derive(Clone)]
pub struct Children {
    started: Rc<RefCell<HashMap<Pid, oneshot::Sender<Exit>>>>,
}

pub struct Child {
    pub pid: Pid,
    exit: oneshot::Receiver<Exit>,
}

#[derive(Clone, Copy)]
pub struct Exit(WaitStatus);

impl Children {
    /// From now on, a descendant whose parent ends becomes this process's child, and is reaped.
    pub fn adopt() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut ends = signal(SignalKind::child())?;
        let children = Self { started: Rc::default() };
        let reaper = children.clone();
        tokio::task::spawn_local(async move {
            loop {
                reaper.reap();
                ends.recv().await;
            }
        });
        Ok(children)
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let pid = Pid::from_child(&command.spawn()?);
        let (ended, exit) = oneshot::channel();
        self.started.borrow_mut().insert(pid, ended);
        Ok(Child { pid, exit })
    }

    /// Whether `pid` came from [`Self::spawn`], and has not been reaped.
    pub(super) fn started(&self, pid: Pid) -> bool {
        self.started.borrow().contains_key(&pid)
    }

    /// As orphans fall to this process, no child means no descendant.
    pub(super) fn are_gone(&self) -> bool {
        self.reap() == Some(Errno::CHILD)
    }

    /// Reaps those that have ended, and returns the error that stopped it, if any.
    pub(super) fn reap(&self) -> Option<Errno> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(ended) = self.started.borrow_mut().remove(&pid) {
                        let _ = ended.send(Exit(status));
                    }
                }
                other => return other.err(),
            }
        }
    }
}

impl Child {
    /// Must not be called again once it has returned.
    pub async fn exit(&mut self) -> Exit {
        (&mut self.exit).await.expect("the reaper never ends")
    }
}

impl Exit {
    /// As a shell gives it.
    pub fn code(self) -> u8 {
        self.0.terminating_signal().map_or(self.0.exit_status().unwrap_or(1) as u8, signals::exit_code)
    }

    pub fn is_by_signal(self) -> bool {
        self.0.signaled()
    }
}
