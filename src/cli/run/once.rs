//! A command that runs one time, after a claim, under a lock, or both.

use std::pin::pin;

use hyper::{Method, StatusCode};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::command::{self, End, supervise};
use super::{AGENT_SLACK, Options};
use crate::cli::USAGE_ERROR;
use crate::cli::local::{complaint, named_path, read};
use crate::crontab::{Machine, ThisMachine};
use crate::process::{Children, Failure, Holding, Signals};
use crate::protocol::wire::Limit;
use crate::schedule::Cron;
use crate::{clock, text};

/// `EX_TEMPFAIL`: the work may not have been done, so it is worth an alert or another try.
const TRY_AGAIN: u8 = 75;

/// Why the command does not start.
enum Refusal {
    /// The claim is for another pod, so the work gets done.
    Skipped(String),
    /// The lock's holder may be doing something else, or may not finish.
    Busy(String),
    Failed(Failure),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

fn try_again(message: String) -> Failure {
    Failure { code: TRY_AGAIN, message }
}

fn interrupted(code: u8) -> Refusal {
    Failure { code, message: "stopped by a signal before the command started".into() }.into()
}

pub async fn run(options: &Options, children: &Children, signals: &mut Signals) -> Result<u8, Failure> {
    // The other pods skip a claim that is taken, even if it is given back a moment later.
    command::check(&options.command[0])?;
    let mut claimed = None;
    let end = attempt(options, &mut claimed, children, signals).await;
    let is_spent = match end {
        Ok(End::Exited(0) | End::Signalled(0)) => true,
        Ok(End::Exited(_) | End::Signalled(_) | End::Stopped) => !options.give_back_on_failure,
        Ok(End::NotStarted(_)) | Err(_) => false,
    };
    if let (Some(job), Some(token), false) = (&options.once, claimed, is_spent) {
        give_back(options, job, token).await;
    }
    let (note, conflict_code) = match end {
        Ok(End::Exited(code) | End::Signalled(code) | End::NotStarted(code)) => return Ok(code),
        Ok(End::Stopped) => return Err(try_again("the lock was lost, so the command was stopped".into())),
        Err(Refusal::Failed(failure)) => return Err(failure),
        Err(Refusal::Skipped(why)) => (format!("skipped, as {why}"), 0),
        Err(Refusal::Busy(why)) => (format!("not run, as {why}"), TRY_AGAIN),
    };
    options.note(&note);
    Ok(options.conflict_exit_code.unwrap_or(conflict_code))
}

async fn attempt(
    options: &Options,
    claimed: &mut Option<u64>,
    children: &Children,
    signals: &mut Signals,
) -> Result<End, Refusal> {
    // The claim goes first, so that pods which call at one time learn that the run is another's, not that the lock is.
    if let Some(job) = &options.once {
        claim(options, job, claimed, signals).await?;
    }
    let mut holding = match &options.lock {
        Some(name) => tokio::select! {
            biased;
            code = signals.next_code() => return Err(interrupted(code)),
            holding = lock(options, name) => Some(holding?),
        },
        None => None,
    };
    let token = holding.as_ref().map(|holding| holding.token).or(*claimed).expect("there is a lock or a claim");
    Ok(supervise(&options.command, token, holding.as_mut(), children, signals).await?)
}

/// Sets `claimed` even if it then fails, as a grant can cross a signal.
async fn claim(options: &Options, job: &str, claimed: &mut Option<u64>, signals: &mut Signals) -> Result<(), Refusal> {
    let (path, params) = (named_path("/once", job), claim_params(options)?);
    let (withdraw, withdrawal) = oneshot::channel::<()>();
    let (patience, withdrawn) = (options.timeout + AGENT_SLACK, async { _ = withdrawal.await });
    let mut asking = pin!(options.agent.ask_until(Method::POST, &path, &params, patience, withdrawn));
    let token_in = |(status, body): &(StatusCode, Value)| body["token"].as_u64().filter(|_| *status == StatusCode::OK);
    let answer = tokio::select! {
        biased;
        code = signals.next_code() => {
            drop(withdraw);
            *claimed = timeout(AGENT_SLACK, asking).await.ok().and_then(|answer| token_in(&answer.ok()?));
            return Err(interrupted(code));
        }
        answer = &mut asking => answer.map_err(try_again)?,
    };
    *claimed = token_in(&answer);
    match answer {
        _ if claimed.is_some() => Ok(()),
        (StatusCode::CONFLICT, body) => Err(Refusal::Skipped(format!("{} has {job}", holder(&body)))),
        (_, body) if body["reason"] == "standby" => Err(Refusal::Skipped("this pod is on standby".into())),
        (status, body) => Err(failure(status, &body).into()),
    }
}

fn claim_params(options: &Options) -> Result<Vec<(&'static str, String)>, Failure> {
    let Options { cron, tz, skew, every, key, keep, .. } = options;
    let tz =
        &if tz.is_none() && cron.as_deref().is_some_and(Cron::needs_zone) { Some(local_zone()?) } else { tz.clone() };
    let given = [("cron", cron), ("tz", tz), ("skew", skew), ("every", every), ("key", key), ("keep", keep)];
    let given = given.into_iter().filter_map(|(name, value)| Some((name, value.clone()?)));
    Ok(given.chain([("timeout", text::show(options.timeout))]).collect())
}

/// A crontab's variables reach its commands, so this is the zone that the calling cron went by.
fn local_zone() -> Result<String, Failure> {
    let of_crontab = std::env::var_os("CRON_TZ").filter(|zone| !zone.is_empty());
    let message = "cannot tell the local time zone from CRON_TZ, TZ or /etc/localtime; correct that, or give --tz";
    ThisMachine.cron_zone(of_crontab.as_deref(), None).ok_or(Failure { code: USAGE_ERROR, message: message.into() })
}

async fn give_back(options: &Options, job: &str, token: u64) {
    let params = [("token", token.to_string()), ("timeout", text::show(AGENT_SLACK))];
    // After a 503, the agent still gives it back once it reaches Redis.
    if let Err(cause) = options.agent.ask(Method::DELETE, &named_path("/once", job), &params, 2 * AGENT_SLACK).await {
        crate::log::last_words(&format!("tenure: cannot give back the claim of {job}: {cause}"));
    }
}

async fn lock(options: &Options, name: &str) -> Result<Holding, Refusal> {
    let (wait, sent) = (options.wait.unwrap_or_default(), clock::now());
    let mut params = vec![("hold", "true".into()), ("guarded", "true".into()), ("wait", text::show(wait))];
    params.push(("timeout", text::show(options.timeout)));
    params.extend(options.lease.map(|lease| ("lease", text::show(lease))));
    params.extend(options.limit.map(|limit| ("limit", limit.to_string())));
    let taking = async {
        let opened = options.agent.open(Method::POST, &named_path("/locks", name), &params).await;
        let (response, connection) = opened.map_err(try_again)?;
        if response.status() == StatusCode::OK {
            let holding = Holding::begin(response, connection, sent).await;
            return holding.ok_or_else(|| try_again("the lock was lost before the command started".into()).into());
        }
        Err(match read(response).await.map_err(try_again)? {
            (StatusCode::CONFLICT, body) => Refusal::Busy(match options.limit {
                None | Some(Limit::ONE) => format!("{} holds the lock {name}", holder(&body)),
                Some(limit) => format!("all {limit} permits of {name} are taken"),
            }),
            (status, body) => failure(status, &body).into(),
        })
    };
    let taken = timeout(wait + options.timeout + AGENT_SLACK, taking).await;
    taken.map_err(|_| try_again("the agent does not answer".into()))?
}

fn holder(body: &Value) -> &str {
    body["holder"].as_str().unwrap_or("another")
}

fn failure(status: StatusCode, body: &Value) -> Failure {
    let is_misuse = matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
    let code = if is_misuse { USAGE_ERROR } else { TRY_AGAIN };
    Failure { code, message: complaint(status, body) }
}
