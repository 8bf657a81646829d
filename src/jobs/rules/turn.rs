//! How long this pod lets others go first. It only spreads the work: the record's lock gives safety.

use std::time::Duration;

use jiff::Timestamp;

use super::context::Context;
use super::peers::place;
use super::record::Attempt;
use crate::members::Member;
use crate::protocol::Moment;

/// A turn is 200 ms at the default lease: enough for a new connection and two calls.
const TURNS_PER_LEASE: u32 = 25;
/// The rest go together, after these.
const MOST_AHEAD: u32 = 3;
/// An unready pod steps in only after every Ready one has let its turn pass.
const UNREADY_TURN: u32 = MOST_AHEAD + 1;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// When this pod tries for the attempt that is waiting.
#[derive(Clone, Copy)]
pub struct Turn {
    /// The attempt's time and number. None if there are only times to skip.
    pub subject: Option<(Timestamp, u32)>,
    /// The record's version when that was first seen.
    pub version: u64,
    pub at: Moment,
    /// False while another pod is trying.
    pub is_open: bool,
}

fn turns_ahead<'a>(subject: &str, cx: &'a Context<'_>, others: impl Iterator<Item = &'a Member>) -> u32 {
    (place(subject, &cx.pod.member, others) as u32).min(MOST_AHEAD)
}

/// For a change to the record that any pod can make.
pub fn wait_for_chore<'a>(job: &str, cx: &'a Context<'_>, others: impl Iterator<Item = &'a Member>) -> Duration {
    cx.lease() / TURNS_PER_LEASE * turns_ahead(job, cx, others)
}

/// `others` could take it too. `gap` is the time to the next scheduled one, within which every pod must get its turn.
pub fn wait_for_attempt<'a>(
    job: &str,
    attempt: &Attempt,
    gap: Duration,
    cx: &'a Context<'_>,
    others: impl Iterator<Item = &'a Member> + Clone,
) -> Duration {
    let has_failed = |member: &Member| attempt.failed_on.as_deref() == Some(&member.name);
    let pause = attempt.number.checked_sub(2).map_or(Duration::ZERO, |doublings| FIRST_RETRY * (1 << doublings.min(8)));
    let pause = pause.min(LONGEST_RETRY);
    let own = &cx.pod.member;
    let is_behind_ready_pods = !own.ready && others.clone().any(|other| other.ready);
    let mut untried = others.filter(|other| !has_failed(other));
    let mut turn = cx.lease() / TURNS_PER_LEASE;
    if attempt.is_first_scheduled() {
        turn = turn.min(gap / (UNREADY_TURN + 1));
    }
    // A Ready pod gets the retry even if the last attempt failed on it.
    if is_behind_ready_pods {
        return pause + turn * UNREADY_TURN;
    }
    // Even one of a lower priority goes before the pod where it failed.
    if has_failed(own) {
        return pause + untried.find(|other| other.ready >= own.ready).map_or(Duration::ZERO, |_| cx.lease() / 2);
    }
    let rivals = untried.filter(|other| other.tier() >= own.tier());
    pause + turn * turns_ahead(&format!("{job}@{}", attempt.scheduled), cx, rivals)
}
