//! A thread for work that may hang or take long, such as reading a file. The agent's own thread must stay
//! free to renew.

use std::io;
use std::sync::Arc;

use tokio::runtime::{self, EnterGuard, Handle};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

/// A hung thread cannot even discard the tasks that were cancelled, so it is given only this many.
const MOST_TASKS: usize = 8;

/// However long its work hangs, this stays one thread. It ends when this is dropped, and never holds up an exit.
pub struct SideThread {
    runtime: Handle,
    room: Arc<Semaphore>,
    _stop: oneshot::Sender<()>,
}

impl SideThread {
    pub fn start(name: &str) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let side = Self { runtime: runtime.handle().clone(), room: Arc::new(Semaphore::new(MOST_TASKS)), _stop: stop };
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(stopped))?;
        Ok(side)
    }

    /// Runs `work` on the thread. A caller that stops waiting cancels it.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let place = self.room.clone().acquire_owned().await.expect("the semaphore is never closed");
        let work = async move {
            let _place = place;
            work.await
        };
        // Unlike a bare handle, a set aborts its task when it is dropped.
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.runtime);
        task.join_all().await.remove(0)
    }

    /// While the guard lives, tasks that a library spawns go to this thread.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_that_is_given_up_behind_a_hang_neither_piles_up_nor_runs_late() {
        let side = SideThread::start("test").unwrap();
        let (hangs, is_hung) = oneshot::channel();
        let (release, released) = std::sync::mpsc::channel::<()>();
        let hang = side.run(async move {
            hangs.send(()).unwrap();
            let _ = released.recv();
        });
        tokio::select! {
            () = hang => panic!("it did not hang"),
            _ = is_hung => {}
        }

        let runs = Arc::new(AtomicUsize::new(0));
        for _ in 0..10 * MOST_TASKS {
            let runs = runs.clone();
            assert_eq!(side.run(async move { runs.fetch_add(1, Ordering::SeqCst) }).now_or_never(), None);
        }
        assert!(Arc::strong_count(&runs) <= 1 + MOST_TASKS);

        drop(release);
        assert_eq!(side.run(async move { runs.load(Ordering::SeqCst) }).await, 0);
    }
}
