//! `/shards/{name}`.

use std::rc::Rc;

use futures_util::stream::unfold;
use hyper::StatusCode;
use serde::Serialize;
use serde_json::json;

use super::reply::{self, Problem, Reply, Response};
use super::{Call, hold};
use crate::election::Reason;
use crate::protocol::{Moment, Token};
use crate::services::Services;
use crate::shards::Stream;
use crate::shards::rules::{Count, Holding, Refusal, Shard};
use crate::{clock, text};

/// The answer to a poll, or a line of a stream.
#[derive(Serialize)]
struct Listing {
    count: Count,
    shards: Vec<Listed>,
    expires_in_ms: u64,
    until_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    shard: Shard,
    token: Token,
}

impl Listing {
    fn new(services: &Services, asked: Count, holding: &Holding, arrival: Moment) -> Self {
        let is_empty = holding.shards.is_empty();
        Self {
            count: if let Some(Refusal::OtherCount(count)) = holding.refusal { count } else { asked },
            shards: holding.shards.iter().map(|(shard, token)| Listed { shard, token }).collect(),
            expires_in_ms: if is_empty { 0 } else { clock::millis_until(holding.deadline) },
            until_ms: hold::until_ms(holding.deadline, arrival),
            reason: if is_empty { why_none(services) } else { None },
            error: holding.refusal.map(|refusal| refusal.to_string()),
        }
    }
}

fn why_none(services: &Services) -> Option<Reason> {
    let view = services.leases.view();
    let of_redis =
        if view.reachable { view.hold_back.map(|_| Reason::HoldBack) } else { Some(Reason::RedisUnreachable) };
    Reason::of_unfit(services.fitness.get()).or(of_redis)
}

pub async fn join(services: &Rc<Services>, Call { name, mut params, .. }: Call) -> Reply {
    let arrival = clock::now();
    let count = params.parsed("count", |text| text::count(text, Count::MOST.0).map(Count))?;
    let count =
        count.ok_or_else(|| Problem::bad("count is required: how many shards the work has, such as count=16"))?;
    let answer = if params.flag("hold")? {
        params.finish()?;
        services.shards.stream(&name, count).map(|stream| lines(services.clone(), stream, count, arrival))
    } else {
        let wait = params.wait()?.unwrap_or_default();
        params.finish()?;
        let holding = services.shards.poll(&name, count, wait).await;
        holding.map(|holding| reply::json(StatusCode::OK, &Listing::new(services, count, &holding, arrival)))
    };
    answer.or_else(refused)
}

fn lines(services: Rc<Services>, stream: Stream, count: Count, arrival: Moment) -> Response {
    let frames = unfold((services, stream), move |(services, mut stream)| async move {
        let listing = Listing::new(&services, count, &stream.next().await.ok()?, arrival);
        Some((serde_json::to_string(&listing).expect("answers are plain data") + "\n", (services, stream)))
    });
    reply::stream(hold::CONTENT_TYPE, frames)
}

fn refused(refusal: Refusal) -> Reply {
    let error = refusal.to_string();
    match refusal {
        Refusal::OtherCount(count) => Ok(reply::json(StatusCode::CONFLICT, &json!({"error": error, "count": count}))),
        Refusal::TooManySets | Refusal::TooManyCallers | Refusal::NoSeat => {
            Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, error))
        }
    }
}

pub async fn confirm(services: &Services, Call { name, mut params, .. }: Call) -> Reply {
    let token = params.token()?;
    let shards = params.parsed("shards", shards)?;
    let shards =
        shards.ok_or_else(|| Problem::bad("shards is required: the numbers to let go of, such as shards=3,5"))?;
    params.finish()?;
    services.shards.confirm(&name, token, &shards);
    Ok(reply::no_content())
}

pub async fn owners(services: &Services, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(services.leases.default_patience())?;
    params.finish()?;
    Ok(reply::json(StatusCode::OK, &services.shards.owners(&name, patience).await.map_err(Problem::cannot_tell)?))
}

fn shards(text: &str) -> Result<Vec<Shard>, String> {
    let shard = |number: &str| number.trim().parse().ok().filter(|number| *number < Count::MOST.0).map(Shard);
    let shards: Option<_> = text.split(',').map(shard).collect();
    shards.ok_or_else(|| format!("must be numbers below {} with commas between, such as 3,5", Count::MOST.0))
}
