//! `/locks` and `/locks/{name}`.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::params::Params;
use super::reply::{self, Problem, Reply, Response};
use super::{Call, hold};
use crate::locks::listing::{Holder, Page, Query};
use crate::locks::{Hold, InUse, LONGEST_LEASE, Locks, Refusal, Wanted};
use crate::protocol::wire::Limit;
use crate::protocol::{Answer, Grant};
use crate::{clock, text};

const SHORTEST_TTL: Duration = Duration::from_millis(100);
const DEFAULT_PAGE: usize = 1_000;
const LARGEST_PAGE: usize = 10_000;

pub async fn holder(locks: &Locks, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(locks.default_patience())?;
    params.finish()?;
    let body = match locks.in_use(&name, patience).await.map_err(Problem::cannot_tell)? {
        Some(InUse { limit, holders, .. }) => {
            let mut body = show(&holders[0]);
            if limit != Limit::ONE {
                (body["limit"], body["holders"]) = (json!(limit), holders.iter().map(show).collect());
            }
            body
        }
        None => json!({"holder": null, "token": null, "expires_in_ms": null}),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

pub fn show(Holder { record, left }: &Holder) -> Value {
    json!({"holder": record.holder, "token": record.token, "expires_in_ms": left.as_millis() as u64})
}

pub async fn list(locks: &Locks, call: Call) -> Reply {
    let page = locks.list(query(call.params, locks)?).await.map_err(Problem::cannot_tell)?;
    Ok(paged(
        "locks",
        page,
        |InUse { name, limit, holders }| json!({"name": name, "limit": limit, "holders": holders.iter().map(show).collect::<Value>()}),
    ))
}

pub fn query(mut params: Params, locks: &Locks) -> Result<Query, Problem> {
    let count = params.parsed("count", |text| text::count(text, LARGEST_PAGE))?;
    let after = params.parsed("cursor", |text| from_cursor(text).ok_or("must be from the page before".into()))?;
    let patience = params.timeout(locks.default_patience())?;
    params.finish()?;
    Ok(Query { after: after.unwrap_or_default(), count: count.unwrap_or(DEFAULT_PAGE), patience })
}

pub fn paged<T>(key: &str, Page { entries, next }: Page<T>, show: impl Fn(T) -> Value) -> Response {
    let entries: Value = entries.into_iter().map(show).collect();
    reply::json(StatusCode::OK, &json!({key: entries, "cursor": next.as_deref().map(to_cursor)}))
}

/// In hex, so that it can be put in a URL as it is.
fn to_cursor(after: &str) -> String {
    after.bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn from_cursor(cursor: &str) -> Option<String> {
    let bytes = (0..cursor.len()).step_by(2).map(|at| u8::from_str_radix(cursor.get(at..at + 2)?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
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
    let wanted = Wanted { name: &name, limit: params.parsed("limit", str::parse)?, wait, patience };
    let answer = match (ttl, params.flag("hold")?) {
        (Some(ttl), false) => {
            params.finish()?;
            locks.take(wanted, ttl).await.map(granted)
        }
        (None, true) => {
            let lease = params.parsed("lease", |text| text::duration_within(text, SHORTEST_TTL, LONGEST_LEASE))?;
            let how = Hold { lease, is_guarded: params.flag("guarded")? };
            params.finish()?;
            locks.hold(wanted, how).await.map(|(lock, token)| hold::lock(lock, token, arrival))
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
pub fn refused(refusal: Refusal, mut body: Value) -> Reply {
    match refusal {
        Refusal::Taken(record) => {
            body["error"] = match record.limit() {
                Limit::ONE => "another caller has it".into(),
                limit => format!("other callers have it, as a semaphore with limit={limit}").into(),
            };
            body["holder"] = (*record.holder).into();
            Ok(reply::json(StatusCode::CONFLICT, &body))
        }
        Refusal::OtherLimit(limit) => {
            let error = format!("the name is in use with limit={limit}, which stands until its last holder is gone");
            Ok(reply::json(StatusCode::UNPROCESSABLE_ENTITY, &json!({"error": error, "limit": limit})))
        }
        Refusal::CannotTell(why) => Err(Problem::cannot_tell(why)),
        Refusal::Full => Err(Problem::new(
            StatusCode::INSUFFICIENT_STORAGE,
            "the limit on live claims and locks is reached; use a shorter keep or ttl, or fewer names or held locks",
        )),
    }
}
