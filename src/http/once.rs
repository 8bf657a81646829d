//! `/once/{job}`.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::json;
use tokio::time::timeout;

use super::Call;
use super::locks::{paged, query, refused, show};
use super::params::Params;
use super::reply::{self, Problem, Reply};
use crate::claims::{self, ClaimKind, Claimed, ClaimedFor, Claims, let_ready_pods_go_first};
use crate::election::Reason;
use crate::leases::Undecided;
use crate::locks::Locks;
use crate::protocol::Answer;
use crate::schedule::{Cron, Schedule};
use crate::services::Services;
use crate::{clock, text};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_KEEP: Duration = Duration::from_secs(24 * 3600);
const SHORTEST: Duration = Duration::from_millis(100);

pub async fn claim(services: &Services, call: Call) -> Reply {
    let Services { claims, fitness, leases, members, .. } = services;
    let Call { name: job, mut params, headers } = call;
    let (occasion, patience) = (occasion(&mut params)?, params.timeout(DEFAULT_TIMEOUT)?);
    params.finish()?;
    let idempotency_key = headers.get("idempotency-key").map(|key| key.as_bytes()).filter(|key| !key.is_empty());
    let ask = occasion.ask(&job);
    let mut body = match occasion {
        ClaimKind::Slot { slot, .. } => json!({"slot": slot}),
        _ => json!({}),
    };
    // Every pod asks for a scheduled run, so one that is about to be killed, or is not Ready, leaves it to the others.
    let scheduled = !matches!(occasion, ClaimKind::Key { .. });
    let arrival = clock::now();
    let claim = async {
        let waited = timeout(patience, let_ready_pods_go_first(&ask.name, leases, members, fitness));
        if scheduled && waited.await != Ok(true) {
            return Err(match leases.why_undecided() {
                Undecided::TooSlow => Problem::unavailable(
                    Reason::NotReady,
                    "this pod is not Ready, and leaves scheduled work to those that are",
                ),
                why => Problem::cannot_tell(why),
            });
        }
        Ok(claims.claim(ask.clone(), idempotency_key, patience.saturating_sub(arrival.until(clock::now()))).await)
    };
    let claimed = tokio::select! {
        biased;
        () = fitness.wait_for(|condition| condition.standby.is_on()) => {
            return Err(Problem::unavailable(Reason::Standby, "this pod is on standby, and leaves claims to others"));
        }
        () = fitness.wait_for(|condition| condition.is_leaving()), if scheduled => {
            return Err(Problem::unavailable(Reason::ShuttingDown, "this pod is shutting down, and leaves scheduled work to others"));
        }
        claimed = claim => claimed?,
    };
    match claimed {
        Ok(Claimed { token, replayed }) => {
            body["token"] = token.0.into();
            if replayed {
                body["replayed"] = true.into();
            }
            Ok(reply::with_token(reply::json(StatusCode::OK, &body), token))
        }
        Err(refusal) => refused(refusal, body),
    }
}

fn occasion(params: &mut Params) -> Result<ClaimKind, Problem> {
    let every = params.parsed("every", |text| text::duration_from(text, SHORTEST))?;
    match (params.text("cron"), every, params.parsed("key", text::name)?) {
        (Some(cron), None, None) => {
            // An unescaped plus, as in Etc/GMT+5, arrives as a space.
            let zone = params.text("tz").map(|zone| zone.trim().replace(' ', "+"));
            let schedule = Schedule::Cron(Box::new(Cron::parse(&cron, zone.as_deref()).map_err(Problem::bad)?));
            let now = clock::wall();
            let slot = schedule.slot(now, params.parsed("skew", text::duration)?);
            Ok(ClaimKind::slot(&schedule, slot.ok_or_else(|| Problem::bad("cron names no time near today"))?, now))
        }
        (None, Some(period), None) => Ok(ClaimKind::Period(period)),
        (None, None, Some(key)) => {
            let keep = params.parsed("keep", |text| text::duration_from(text, SHORTEST))?;
            Ok(ClaimKind::Key { key, keep: keep.unwrap_or(DEFAULT_KEEP) })
        }
        _ => Err(Problem::bad("give exactly one of cron, every and key")),
    }
}

pub async fn list(locks: &Locks, Call { name: job, params, .. }: Call) -> Reply {
    let prefix = claims::prefix_of(&job);
    let page = locks.lister().list(&prefix, query(params, locks)?).await.map_err(Problem::cannot_tell)?;
    Ok(paged("claims", page, |(name, holder)| {
        let mut claim = show(&holder);
        match ClaimedFor::named(&name[prefix.len()..]) {
            ClaimedFor::Slot(slot) => claim["slot"] = slot.into(),
            ClaimedFor::Key(key) => claim["key"] = key.into(),
            ClaimedFor::Period => claim["every"] = text::show(holder.record.length).into(),
        }
        claim
    }))
}

pub async fn give_back(claims: &Claims, Call { name: job, mut params, .. }: Call) -> Reply {
    let (token, patience) = (params.token()?, params.timeout(DEFAULT_TIMEOUT)?);
    // The token is enough, but a caller may well repeat the URL that it claimed with.
    for name in ["cron", "tz", "skew", "every", "key", "keep"] {
        params.text(name);
    }
    params.finish()?;
    match claims.give_back(&job, token, patience).await.map_err(Problem::cannot_tell)? {
        Answer::Done => Ok(reply::no_content()),
        _ => Err(Problem::new(StatusCode::CONFLICT, "that token holds no claim of this job")),
    }
}
