//! Reads the files that a run needs. A volume can hang, which must cost neither the lease nor other jobs' runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::small_file;

const PATIENCE: Duration = Duration::from_secs(5);
/// A hung read cannot be cancelled, and keeps a thread of the pool that connections to Redis use too.
const MOST_READS: usize = 16;

static THREADS: Semaphore = Semaphore::const_new(MOST_READS);
/// One read of a file at a time, so a file that hangs keeps one thread however many runs ask for it.
static TURNS: Mutex<BTreeMap<PathBuf, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());

/// Reads the file and gives its bytes to `parse`, both on another thread.
pub async fn read<T: Send + 'static>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let file = path.to_owned();
    off_thread(path, move || parse(&small_file::read_regular(&file)?)).await?
}

/// Runs `work`, which reads what `path` names, and gives up if that hangs.
pub async fn off_thread<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    let in_turn = async {
        let permits = (turn_at(path).acquire_owned().await, THREADS.acquire().await);
        let work = move || {
            let _permits = permits;
            work()
        };
        spawn_blocking(work).await.ok()
    };
    let result = timeout(PATIENCE, in_turn).await.ok().flatten();
    result.ok_or_else(|| small_file::hangs(path))
}

fn turn_at(path: &Path) -> Arc<Semaphore> {
    let mut turns = TURNS.lock().expect("no holder panics");
    turns.retain(|_, turn| Arc::strong_count(turn) > 1);
    turns.entry(path.into()).or_insert_with(|| Arc::new(Semaphore::new(1))).clone()
}
