//! Waiting until something is true, woken only by what it depends on.

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select_all};
use tokio::sync::watch;

use crate::clock;
use crate::protocol::Moment;

/// Something whose changes can be waited for.
pub trait Watched {
    /// Ends at the first change after this call, even one that comes before the first poll.
    fn next_change(&self) -> LocalBoxFuture<'static, ()>;
}

impl<T: 'static> Watched for watch::Sender<T> {
    fn next_change(&self) -> LocalBoxFuture<'static, ()> {
        let mut changes = self.subscribe();
        async move { _ = changes.changed().await }.boxed_local()
    }
}

/// For a value that also changes by itself when `expiry` passes.
pub fn next_change_or_expiry(source: &impl Watched, expiry: Moment) -> LocalBoxFuture<'static, ()> {
    let change = source.next_change();
    if expiry <= clock::now() {
        return change;
    }
    Box::pin(async move {
        tokio::select! {
            () = change => {}
            () = clock::sleep_until(expiry) => {}
        }
    })
}

/// Waits until `reached` holds. `sources` must name all that it reads.
pub async fn until<const N: usize>(sources: [&dyn Watched; N], reached: impl Fn() -> bool) {
    loop {
        // Subscribing comes before looking, or an expiry between the two would be missed.
        let changes = sources.map(Watched::next_change);
        if reached() {
            return;
        }
        select_all(changes).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use super::*;

    #[test]
    fn a_change_just_after_the_look_is_not_missed() {
        let source = watch::Sender::new(false);
        assert!(until([&source], || source.send_replace(true)).now_or_never().is_some());
    }

    #[test]
    fn a_waiter_looks_again_only_when_one_of_its_sources_changes() {
        let (first, second, looks) = (watch::Sender::new(0), watch::Sender::new(0), Cell::new(0));
        let mut waiting = pin!(until([&first, &second], || {
            looks.update(|count| count + 1);
            *second.borrow() == 1
        }));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(waiting.as_mut().now_or_never().is_none());
        assert_eq!(looks.get(), 1);
        second.send_replace(1);
        assert!(waiting.now_or_never().is_some());
    }
}
