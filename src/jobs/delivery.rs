//! The request to the app, and what became of it.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::HeaderValue;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::time::{sleep, timeout};

use super::{Job, Outcome};
use crate::client::Sender;
use crate::protocol::Token;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'@');

/// Sends the request, and again after a failure as far as `retries` and `may_retry` allow.
pub async fn deliver(
    job: &Job,
    sender: Sender,
    scheduled: Timestamp,
    token: Token,
    may_retry: impl Fn() -> bool,
) -> (Outcome, Option<u16>) {
    let mut result = send(job, sender, scheduled, token).await;
    for retry in 0..job.definition.retries {
        // After a timeout the app may still be at work, and a retry would overlap it.
        if result.0 != Outcome::Failed {
            break;
        }
        sleep((FIRST_RETRY * (1 << retry.min(8))).min(LONGEST_RETRY)).await;
        if !may_retry() {
            break;
        }
        if let Ok(sender) = job.request.connect().await {
            result = Some(send(job, sender, scheduled, token).await)
                .filter(|again| again.0 != Outcome::Undelivered)
                .unwrap_or(result);
        }
    }
    result
}

async fn send(job: &Job, mut sender: Sender, scheduled: Timestamp, token: Token) -> (Outcome, Option<u16>) {
    let key = format!("{}@{scheduled}", utf8_percent_encode(&job.name, NOT_IN_A_HEADER));
    let (Ok(mut request), Ok(key)) = (
        job.request.url.request(job.request.method.clone(), job.request.url.path(), job.request.body.clone()),
        HeaderValue::try_from(key),
    ) else {
        return (Outcome::Undelivered, None);
    };
    let headers = request.headers_mut();
    // Some servers refuse a POST that does not state its length.
    headers.insert(hyper::header::CONTENT_LENGTH, job.request.body.len().into());
    headers.extend(job.request.headers().await.unwrap_or_default());
    headers.insert("idempotency-key", key);
    headers.insert("tenure-token", token.0.into());
    let exchange = async {
        let mut response = match sender.try_send_request(request).await {
            Ok(response) => response,
            Err(mut error) => {
                return (if error.take_message().is_some() { Outcome::Undelivered } else { Outcome::Failed }, None);
            }
        };
        let status = response.status();
        // An app that streams its progress is at work until the body ends.
        while let Some(frame) = response.frame().await {
            if frame.is_err() {
                return (Outcome::Failed, Some(status.as_u16()));
            }
        }
        (if status.is_success() { Outcome::Succeeded } else { Outcome::Failed }, Some(status.as_u16()))
    };
    timeout(job.definition.timeout, exchange).await.unwrap_or((Outcome::TimedOut, None))
}
