//! Counts things in progress, so that something else can wait for them to end.

use tokio::sync::watch;

#[derive(Default)]
pub struct WaitGroup(watch::Sender<()>);

/// One piece of work, until it is dropped.
pub struct InProgress(#[expect(dead_code, reason = "counted, never read")] watch::Receiver<()>);

impl WaitGroup {
    pub fn begin(&self) -> InProgress {
        InProgress(self.0.subscribe())
    }

    pub fn count(&self) -> usize {
        self.0.receiver_count()
    }

    pub async fn ended(&self) {
        self.0.closed().await;
    }
}
