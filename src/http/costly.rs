//! Answers that take long to render, served so that a flood of requests cannot delay a renewal.
//!
//! The executor runs ready tasks in order, so Redis's reply would wait behind every connection that is about
//! to render. Here those connections wait for a turn instead, and only one is ready at a time.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// After each rendering comes a rest this many times as long, which leaves it a fifth of the time at most.
const REST_PER_COST: u32 = 4;
/// A rendering can seem to have taken very long, as when the process was frozen.
const LONGEST_REST: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct CostlyAnswer {
    latest: Mutex<Option<Rendering>>,
}

struct Rendering {
    body: Bytes,
    began: Instant,
    rested: Instant,
}

impl CostlyAnswer {
    /// Callers that wait together share a rendering. It began after each of them asked, so it is never stale.
    pub async fn get<E>(&self, render: impl AsyncFnOnce() -> Result<Bytes, E>) -> Result<Bytes, E> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(rendering) if rendering.began > asked => return Ok(rendering.body.clone()),
            Some(rendering) if rendering.rested > Instant::now() => sleep_until(rendering.rested).await,
            _ => {}
        }
        let began = Instant::now();
        let body = render().await?;
        let rest = (began.elapsed() * REST_PER_COST).min(LONGEST_REST);
        *latest = Some(Rendering { body: body.clone(), began, rested: Instant::now() + rest });
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    const COST: Duration = Duration::from_millis(10);

    /// Each rendering gives its own number, and takes `cost` on the paused clock.
    async fn ask(answer: &CostlyAnswer, renderings: &Cell<u8>, cost: Duration) -> u8 {
        let render = async || {
            renderings.update(|count| count + 1);
            tokio::time::sleep(cost).await;
            Ok::<_, ()>(vec![renderings.get()].into())
        };
        answer.get(render).await.unwrap()[0]
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_only_a_rendering_that_began_after_they_asked() {
        let (answer, renderings) = (CostlyAnswer::default(), Cell::new(0));
        let crowd = join_all((0..5).map(|_| ask(&answer, &renderings, COST))).await;
        assert_eq!(crowd, [1, 2, 2, 2, 2]);
        assert_eq!(ask(&answer, &renderings, COST).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn the_rest_follows_the_cost_up_to_a_limit() {
        for (cost, rest) in [(COST, 4 * COST), (Duration::from_secs(60), LONGEST_REST)] {
            let (answer, renderings) = (CostlyAnswer::default(), Cell::new(0));
            ask(&answer, &renderings, cost).await;
            let asked = Instant::now();
            ask(&answer, &renderings, COST).await;
            assert_eq!(asked.elapsed(), rest + COST);
        }
    }
}
