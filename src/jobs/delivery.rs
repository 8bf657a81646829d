//! The request to the app, and what became of it.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_LENGTH, HeaderValue};
use tokio::time::{sleep, timeout};

use super::Request;
use super::local_run::LocalRun;
use super::rules::{Ending, LONGEST_DETAIL, Outcome, Start};
use crate::health::{Condition, Fitness};
use crate::wait;

/// How often an app that is not seen to run is looked for during an `async` run.
const LOOK_PERIOD: Duration = Duration::from_millis(500);

/// Hangs up when the run is stopped or finished.
pub async fn deliver(request: &Request, run: &LocalRun, fitness: &Fitness) -> Ending {
    let delivered = async {
        let ending =
            exchange(request, &run.start).await.unwrap_or_else(|why| Ending::new(Outcome::Undelivered, None, why));
        if !request.is_async || ending.outcome != Outcome::Succeeded {
            return ending;
        }
        until_app_dies(request, fitness).await;
        Ending::new(Outcome::Interrupted, None, "the app went down before it finished the run")
    };
    let is_over = || run.state.borrow().stop.is_some() || run.state.borrow().finished.is_some();
    tokio::select! {
        biased;
        () = wait::until([&run.state], is_over) => {}
        ending = delivered => return ending,
    }
    run.state.borrow().finished.clone().unwrap_or(Ending::new(Outcome::Interrupted, None, ""))
}

/// An error means that the app cannot have got the request.
async fn exchange(request: &Request, start: &Start) -> Result<Ending, String> {
    let message = message(request, start).await?;
    let sent = message.headers().clone();
    let broke_off = |status| Ending::new(Outcome::Interrupted, status, "the app closed the connection");
    let mut response = match request.connect().await?.try_send_request(message).await {
        Ok(response) => response,
        Err(mut error) => {
            return error.take_message().map_or(Ok(broke_off(None)), |_| Err("the app hung up at once".into()));
        }
    };
    let (status, mut output) = (response.status(), Vec::new());
    // An app that streams its progress is at work until the body ends.
    while let Some(frame) = response.frame().await {
        let Ok(frame) = frame else { return Ok(broke_off(Some(status.as_u16()))) };
        if !status.is_success() && output.len() <= LONGEST_DETAIL {
            output.extend(frame.data_ref().into_iter().flatten().take(2 * LONGEST_DETAIL));
        }
    }
    let outcome = if status.is_success() { Outcome::Succeeded } else { Outcome::Failed };
    Ok(Ending::new(outcome, Some(status.as_u16()), request.fit_to_show(&sent, &output)))
}

async fn message(request: &Request, start: &Start) -> Result<hyper::Request<Full<Bytes>>, String> {
    let Request { url, method, body, .. } = request;
    let mut message = url.request(method.clone(), url.path(), body.clone()).map_err(|cause| cause.to_string())?;
    let text = |text: String| HeaderValue::try_from(text).expect("it is printable ASCII");
    let headers = message.headers_mut();
    // Some servers refuse a POST that does not state its length.
    headers.insert(CONTENT_LENGTH, body.len().into());
    headers.extend(request.headers().await?);
    headers.insert("idempotency-key", text(start.idempotency_key()));
    headers.insert("tenure-slot", text(start.scheduled.to_string()));
    headers.insert("tenure-token", start.token.0.into());
    headers.insert("tenure-attempt", start.attempt.into());
    Ok(message)
}

/// A failed probe may only mean that the app is busy, so it is a closed port that counts.
async fn until_app_dies(request: &Request, fitness: &Fitness) {
    loop {
        let is_in_doubt = |condition: &Condition| !condition.is_seen_to_run() || condition.is_leaving();
        fitness.wait_for(is_in_doubt).await;
        if let Ok(Err(cause)) = timeout(LOOK_PERIOD, request.url.connect()).await
            && cause.kind() == ErrorKind::ConnectionRefused
        {
            return;
        }
        sleep(LOOK_PERIOD).await;
    }
}
