//! Keeps the jobs in step with the config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::file::{self, File};
use crate::jobs::Jobs;
use crate::side_thread::SideThread;

/// The file is read anew rather than watched, as a ConfigMap changes by swapping a link above it.
const READ_PERIOD: Duration = Duration::from_secs(2);
/// A change counts once it has been read twice, as an editor may be halfway through saving.
const SECOND_READ: Duration = Duration::from_millis(200);
/// A read that takes longer is reported as hung.
const SLOWEST_READ: Duration = Duration::from_secs(2);

/// The file's bytes, or why they could not be read.
type Reading = Result<Vec<u8>, String>;

pub struct Reloader {
    path: PathBuf,
    settings_at_start: BTreeMap<String, Vec<String>>,
    /// What was last applied or refused.
    current: Reading,
    jobs: Rc<Jobs>,
    /// Reads and parses.
    thread: SideThread,
}

impl Reloader {
    /// Starts the file's jobs.
    pub fn new(file: File, jobs: Rc<Jobs>) -> std::io::Result<Self> {
        let thread = SideThread::start("config")?;
        jobs.replace(file.jobs);
        Ok(Self { path: file.path, settings_at_start: file.settings, current: Ok(file.bytes), jobs, thread })
    }

    /// Never ends.
    pub async fn run(mut self, mut sighup: Signal) {
        loop {
            tokio::select! {
                () = sleep(READ_PERIOD) => self.reload_if_changed().await,
                Some(()) = sighup.recv() => {
                    let reading = self.read().await;
                    self.reload(reading).await;
                }
            }
        }
    }

    async fn reload_if_changed(&mut self) {
        let reading = self.read().await;
        if reading == self.current {
            return;
        }
        sleep(SECOND_READ).await;
        if self.read().await == reading {
            self.reload(reading).await;
        }
    }

    /// A hung read cannot be cancelled, so it is reported and then waited for.
    async fn read(&mut self) -> Reading {
        let path = self.path.clone();
        let mut read = pin!(self.thread.run(async move { read_regular_file(&path) }));
        if let Ok(reading) = timeout(SLOWEST_READ, &mut read).await {
            return reading;
        }
        let reason = format!("cannot read {}: its volume does not answer", self.path.display());
        self.refuse(reason.clone());
        self.current = Err(reason);
        read.await
    }

    async fn reload(&mut self, reading: Reading) {
        self.current = reading.clone();
        let path = self.path.clone();
        match self.thread.run(async move { file::parse(&path, reading?) }).await {
            Ok(file) => self.apply(file),
            Err(reason) => self.refuse(reason),
        }
    }

    fn apply(&self, file: File) {
        if file.settings != self.settings_at_start {
            warn!("the config file's settings changed; all but jobs need a restart");
        }
        info!(jobs = file.jobs.len(), "reloaded the config file");
        self.jobs.refusal.take();
        self.jobs.replace(file.jobs);
    }

    fn refuse(&self, reason: String) {
        warn!(reason, "the config file's edit is refused; the old jobs stay");
        self.jobs.refusal.replace(Some(reason));
    }
}

/// Opening a FIFO would wait for a writer for ever, even after a proper file had taken its place.
fn read_regular_file(path: &Path) -> Reading {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(format!("cannot read {}: it is not a regular file", path.display()));
    }
    file::read(path)
}
