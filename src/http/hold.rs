//! Responses that stay open for as long as a lease is held: a line at each renewal, and one at a loss.

use std::rc::Rc;

use futures_util::stream::unfold;
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::Call;
use super::reply::{self, Reply, Response};
use crate::clock;
use crate::election::Election;
use crate::leases::Standing;
use crate::locks::OpenLock;
use crate::protocol::{Grant, Loss, Moment, Token};

pub const CONTENT_TYPE: &str = "application/x-ndjson";

/// Counts from the request's arrival, so an answer that is read late still tells the truth.
pub fn until_ms(deadline: Moment, arrival: Moment) -> u64 {
    deadline.since(arrival).as_millis() as u64
}

pub fn held(grant: Grant, arrival: Moment) -> String {
    let (expires_in_ms, until_ms) = (clock::millis_until(grant.deadline), until_ms(grant.deadline, arrival));
    format!("{}\n", json!({"token": grant.token, "expires_in_ms": expires_in_ms, "until_ms": until_ms}))
}

pub fn lost(reason: impl Serialize) -> String {
    format!("{}\n", json!({"lost": true, "reason": reason}))
}

pub fn lock(lock: OpenLock, token: Token, arrival: Moment) -> Response {
    let frames = unfold((Some(lock), true), move |(lock, first)| async move {
        let mut lock = lock?;
        let standing = if first { lock.standing() } else { lock.changed().await };
        Some(match (standing.grant(), standing) {
            (Some(grant), _) => (held(grant, arrival), (Some(lock), false)),
            (None, Standing::Lost(Loss::Released)) => (lost("released"), (None, false)),
            (None, Standing::Lost(Loss::Taken)) => (lost("taken"), (None, false)),
            (None, _) => (lost("expired"), (None, false)),
        })
    });
    reply::with_token(reply::stream(CONTENT_TYPE, frames), token)
}

/// Answers once this pod leads. When it steps down, it says so and keeps the lease until the caller
/// closes the connection or the last deadline passes.
pub async fn leadership(election: &Rc<Election>, call: Call) -> Reply {
    let arrival = clock::now();
    call.params.finish()?;
    let (mut term, token, working) = election.depend().await;
    term.mark_changed();
    let frames =
        unfold((election.clone(), term, working, None), move |(election, mut term, working, stop_by)| async move {
            if let Some(deadline) = stop_by {
                clock::sleep_until(deadline).await;
                return None;
            }
            let (line, stop_by) = match renewal(&election, &mut term, token).await {
                Some(grant) => (held(grant, arrival), None),
                None => match term.borrow().grant() {
                    Some(grant) => (lost("released"), Some(grant.deadline)),
                    None => (lost("expired"), Some(Moment::default())),
                },
            };
            Some((line, (election, term, working, stop_by)))
        });
    Ok(reply::with_token(reply::stream(CONTENT_TYPE, frames), token))
}

async fn renewal(election: &Election, term: &mut watch::Receiver<Standing>, token: Token) -> Option<Grant> {
    tokio::select! {
        _ = term.changed() => {}
        () = election.until_token_differs(Some(token)) => {}
    }
    election.grant().filter(|grant| grant.token == token)
}
