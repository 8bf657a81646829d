//! Counts things in progress, so that something else can wait for them to end.

use tokio::sync::watch;

#[derive(Default)]
pub struct Work(watch::Sender<()>);

/// One piece of work, until it is dropped.
pub struct Working(#[expect(dead_code, reason = "counted, never read")] watch::Receiver<()>);

impl Work {
    pub fn begin(&self) -> Working {
        Working(self.0.subscribe())
    }

    pub fn count(&self) -> usize {
        self.0.receiver_count()
    }

    pub async fn ended(&self) {
        self.0.closed().await;
    }
}
