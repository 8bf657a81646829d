//! `/dev`: what a test can do to `tenure dev`.

use std::rc::Rc;

use hyper::StatusCode;
use hyper::header::{CONNECTION, HeaderValue};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task;
use tokio::time::timeout;

use super::Call;
use super::reply::{self, Problem, Reply};
use crate::services::Services;

/// The leader while every pod follows.
pub const ELSEWHERE: &str = "elsewhere";
/// The old leader's work has one to stop.
const LEASES_TO_HAND_OVER: u32 = 4;

/// A request to start afresh.
pub struct Reset {
    /// It serves the request's connection.
    pub caller: task::Id,
    /// Hears why not, if nothing was changed.
    pub done: oneshot::Sender<Result<(), String>>,
}

pub struct Controls {
    pub pods: Vec<Rc<Services>>,
    /// An agent with no port. It is on standby unless it is wanted as the leader.
    pub elsewhere: Rc<Services>,
    pub resets: mpsc::UnboundedSender<Reset>,
    pub turn: Mutex<()>,
}

impl Controls {
    pub(super) async fn follow(self: &Rc<Self>, pod: &Services, call: Call) -> Reply {
        call.params.finish()?;
        self.hand_over(self.elsewhere.clone()).await?;
        pod.election.until_leadership(|leadership| leadership.name.is_some()).await;
        Ok(reply::no_content())
    }

    pub(super) async fn lead(self: &Rc<Self>, pod: &Rc<Services>, call: Call) -> Reply {
        call.params.finish()?;
        if pod.fitness.get().standby.is_on() {
            return Err(Problem::new(StatusCode::CONFLICT, "this pod is on standby; DELETE /standby ends that"));
        }
        self.hand_over(pod.clone()).await?;
        Ok(reply::no_content())
    }

    /// One at a time, and each to its end even if its caller leaves.
    async fn hand_over(self: &Rc<Self>, successor: Rc<Services>) -> Result<(), Problem> {
        let controls = self.clone();
        let handover = task::spawn_local(async move {
            let (_turn, elsewhere) = (controls.turn.lock().await, &controls.elsewhere);
            let set_standby = |on| elsewhere.fitness.update("", |condition| condition.standby.request(on));
            // It also fills a vacancy, so that there is a leader to transfer from.
            set_standby(false);
            let result = timeout(LEASES_TO_HAND_OVER * successor.leases.timing().lease, take_over(&successor)).await;
            set_standby(elsewhere.election.grant().is_none());
            result.is_ok()
        });
        let failure = || Problem::new(StatusCode::CONFLICT, "leadership did not pass, as something else changed it");
        handover.await.unwrap_or(false).ok_or_else(failure)
    }

    /// Only the agent that holds a lock can end it at once. A semaphore loses every permit.
    pub(super) async fn lose(&self, asked: &Services, Call { name, params, .. }: Call) -> Reply {
        params.finish()?;
        let patience = asked.locks.default_patience();
        let Some(in_use) = asked.locks.in_use(&name, patience).await.map_err(Problem::cannot_tell)? else {
            return Err(Problem::new(StatusCode::CONFLICT, "nobody holds that lock"));
        };
        for record in in_use.holders.iter().map(|holder| &holder.record) {
            let holder = self.pods.iter().find(|pod| pod.election.id == record.holder).map_or(asked, |pod| pod);
            holder.locks.release(&name, record.token, patience).await.map_err(Problem::cannot_tell)?;
        }
        Ok(reply::no_content())
    }

    pub(super) async fn reset(&self, call: Call) -> Reply {
        call.params.finish()?;
        let (done, is_done) = oneshot::channel();
        // These fail only while the process exits.
        let _ = self.resets.send(Reset { caller: task::id(), done });
        is_done
            .await
            .unwrap_or(Ok(()))
            .map_err(|why| Problem::new(StatusCode::CONFLICT, format!("not reset: {why}")))?;
        // This connection still belongs to the agents that are gone.
        let mut response = reply::no_content();
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(response)
    }
}

async fn take_over(successor: &Services) {
    let election = &successor.election;
    while election.grant().is_none() {
        election.until_leadership(|leadership| leadership.name.is_some()).await;
        // It fails if the leader was leaving already.
        let _ = election.transfer(&election.id).await;
        task::yield_now().await;
    }
}
