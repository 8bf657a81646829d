//! `/locks/{name}`.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::json;

use super::params::Params;
use super::reply::{self, Problem, Reply, Response};
use super::{Call, hold};
use crate::locks::{Hold, LONGEST_LEASE, Locks, Refusal};
use crate::protocol::{Answer, Grant};
use crate::{clock, text};

const SHORTEST_TTL: Duration = Duration::from_millis(100);

pub async fn holder(locks: &Locks, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(locks.default_patience())?;
    params.finish()?;
    let body = match locks.holder(&name, patience).await.map_err(Problem::cannot_tell)? {
        Answer::Held { record, left } => {
            json!({"holder": record.holder, "token": record.token, "expires_in_ms": left.as_millis() as u64})
        }
        _ => json!({"holder": null, "token": null, "expires_in_ms": null}),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

pub async fn extend(locks: &Locks, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(locks.default_patience())?;
    let (token, ttl) = (params.token()?, ttl(&mut params)?);
    params.finish()?;
    reply_to_change(locks.extend(&name, token, ttl, patience).await.map_err(Problem::cannot_tell)?)
}

pub async fn release(locks: &Locks, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(locks.default_patience())?;
    let token = params.token()?;
    params.finish()?;
    reply_to_change(locks.release(&name, token, patience).await.map_err(Problem::cannot_tell)?)
}

fn reply_to_change(answer: Answer) -> Reply {
    match answer {
        Answer::Extended(grant) => Ok(granted(grant)),
        Answer::Done => Ok(reply::no_content()),
        Answer::Held { .. } => {
            Err(Problem::bad("a lock taken with hold=true is renewed by its agent, and takes no ttl"))
        }
        Answer::Gone => Err(Problem::new(StatusCode::CONFLICT, "that token does not hold the lock")),
        Answer::Members(_) | Answer::Listed { .. } => unreachable!("no change to a lock lists anything"),
    }
}

fn ttl(params: &mut Params) -> Result<Option<Duration>, Problem> {
    params.parsed("ttl", |text| text::duration_from(text, SHORTEST_TTL))
}

pub async fn take(locks: &Locks, Call { name, mut params, .. }: Call) -> Reply {
    let arrival = clock::now();
    let patience = params.timeout(locks.default_patience())?;
    let (ttl, wait) = (ttl(&mut params)?, params.wait()?.unwrap_or_default());
    let answer = match (ttl, params.flag("hold")?) {
        (Some(ttl), false) => {
            params.finish()?;
            locks.take(&name, ttl, wait, patience).await.map(granted)
        }
        (None, true) => {
            let lease = params.parsed("lease", |text| text::duration_within(text, SHORTEST_TTL, LONGEST_LEASE))?;
            let how = Hold { lease, is_guarded: params.flag("guarded")? };
            params.finish()?;
            locks.hold(&name, how, wait, patience).await.map(|(lock, token)| hold::lock(lock, token, arrival))
        }
        _ => return Err(Problem::bad("give either ttl, such as ttl=30s, or hold=true")),
    };
    answer.or_else(|refusal| refused(refusal, json!({})))
}

fn granted(grant: Grant) -> Response {
    let body = json!({"token": grant.token, "expires_in_ms": clock::millis_until(grant.deadline)});
    reply::with_token(reply::json(StatusCode::OK, &body), grant.token)
}

/// A 409 adds the holder to `body`.
pub fn refused(refusal: Refusal, mut body: serde_json::Value) -> Reply {
    match refusal {
        Refusal::Taken(record) => {
            body["error"] = "another caller has it".into();
            body["holder"] = (*record.holder).into();
            Ok(reply::json(StatusCode::CONFLICT, &body))
        }
        Refusal::CannotTell(why) => Err(Problem::cannot_tell(why)),
        Refusal::Full => Err(Problem::new(
            StatusCode::INSUFFICIENT_STORAGE,
            "the limit on live claims and locks is reached; use a shorter keep or ttl, or fewer names",
        )),
    }
}
