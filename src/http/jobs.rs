//! `/jobs`: looking at jobs, and operating them.

use hyper::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use super::Call;
use super::reply::{self, Problem, Reply, Response};
use crate::jobs::Jobs;
use crate::jobs::rules::{Ending, Order, Outcome, Refusal};
use crate::leases::Undecided;

pub async fn show(jobs: &Jobs, Call { name, mut params, .. }: Call) -> Reply {
    let patience = params.timeout(jobs.default_patience())?;
    params.finish()?;
    jobs.until_known(patience).await.map_err(Problem::cannot_tell)?;
    current(jobs, &name)
}

fn current(jobs: &Jobs, name: &str) -> Reply {
    Ok(reply::json(StatusCode::OK, &jobs.status(name).ok_or_else(|| refused(Refusal::NoSuchJob))?))
}

pub async fn run(jobs: &Jobs, mut call: Call) -> Reply {
    let at = call.params.parsed("at", |text| {
        // A plus sign that was not escaped has become a space.
        let time = text.trim().parse::<Timestamp>().or_else(|_| text.trim().replace(' ', "+").parse());
        time.map_err(|_| "must be a time with its offset, such as 2027-01-04T03:00:00Z".into())
    })?;
    let force = call.params.flag("force")?;
    Ok(accepted(obey(jobs, call, Order::Run { at, force }).await?))
}

pub async fn cancel(jobs: &Jobs, mut call: Call) -> Reply {
    let force = call.params.flag("force")?;
    Ok(accepted(obey(jobs, call, Order::Cancel { force }).await?))
}

/// Pauses or resumes, and answers with the job as it then is.
pub async fn switch(jobs: &Jobs, call: Call, order: Order) -> Reply {
    let name = call.name.clone();
    obey(jobs, call, order).await?;
    current(jobs, &name)
}

pub async fn finish(jobs: &Jobs, Call { name, mut params, .. }: Call) -> Reply {
    let (token, patience) = (params.token()?, params.timeout(jobs.default_patience())?);
    let outcome = params.parsed("outcome", |text| match text.trim().to_ascii_lowercase().as_str() {
        "succeeded" => Ok(Outcome::Succeeded),
        "failed" => Ok(Outcome::Failed),
        _ => Err("must be succeeded or failed".into()),
    })?;
    let outcome = outcome.ok_or_else(|| Problem::bad("outcome is required: succeeded or failed"))?;
    let status = params.parsed("status", |text| text.parse().map_err(|_| "must be a number from 0 to 65535".into()))?;
    let ending = Ending::new(outcome, status, params.text("detail").unwrap_or_default());
    params.finish()?;
    settled(jobs.finish(&name, token, ending, patience).await)?;
    Ok(reply::no_content())
}

async fn obey(jobs: &Jobs, Call { name, mut params, .. }: Call, order: Order) -> Result<Option<Timestamp>, Problem> {
    let patience = params.timeout(jobs.default_patience())?;
    params.finish()?;
    settled(jobs.order(&name, order, patience).await)
}

fn settled<T>(reply: Result<Result<T, Refusal>, Undecided>) -> Result<T, Problem> {
    reply.map_err(Problem::cannot_tell)?.map_err(refused)
}

fn accepted(scheduled: Option<Timestamp>) -> Response {
    reply::json(StatusCode::ACCEPTED, &json!({"scheduled": scheduled}))
}

pub fn refused(refusal: Refusal) -> Problem {
    let status = match refusal {
        Refusal::NoSuchJob => StatusCode::NOT_FOUND,
        Refusal::NotScheduled(_) => StatusCode::BAD_REQUEST,
        _ => StatusCode::CONFLICT,
    };
    Problem::new(status, refusal.to_string())
}
