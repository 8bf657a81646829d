//! Claims: one yes for each scheduled time, period or key.

mod deferring;
pub mod replays;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::clock;
use crate::leases::{Leases, Undecided};
use crate::locks::{Refusal, try_for};
use crate::protocol::wire::Priority;
use crate::protocol::{Acquire, Answer, Command, Token};
use crate::schedule::{Schedule, between};
pub(crate) use deferring::let_ready_pods_go_first;
use replays::{Replays, RequestKey};

pub const PREFIX: &str = "c:";
/// The longest that a caller may wait for Redis.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);
/// A slot stays claimed this long after the next one, for callers that waited or whose clock is slow.
pub const SLOT_GRACE: Duration = Duration::from_secs(900);

/// What a caller wants to be the only one for.
pub enum ClaimKind {
    Slot { slot: Timestamp, keep: Duration },
    Period(Duration),
    Key { key: String, keep: Duration },
}

impl ClaimKind {
    pub fn slot(schedule: &Schedule, slot: Timestamp, now: Timestamp) -> Self {
        Self::Slot { slot, keep: between(now, schedule.next(slot).unwrap_or(now)) + SLOT_GRACE }
    }

    pub fn ask(&self, job: &str) -> Acquire {
        let prefix = prefix_of(job);
        match self {
            Self::Slot { slot, keep } => {
                Acquire::fixed(format!("{prefix}at\t{slot}"), *keep).with_priority(Priority::High)
            }
            Self::Period(period) => Acquire::paced(format!("{prefix}every"), *period).with_priority(Priority::High),
            // Keys come in any number, and must not cost a scheduled run.
            Self::Key { key, keep } => {
                Acquire::fixed(format!("{prefix}key\t{key}"), *keep).with_priority(Priority::Bulk)
            }
        }
    }
}

/// Starts the name of each of the job's claims.
pub fn prefix_of(job: &str) -> String {
    format!("{PREFIX}{job}\t")
}

/// As much of a [`ClaimKind`] as its lease's name shows.
pub enum ClaimedFor<'a> {
    Slot(&'a str),
    Period,
    Key(&'a str),
}

impl<'a> ClaimedFor<'a> {
    /// `name` lacks its job's prefix.
    pub fn named(name: &'a str) -> Self {
        match name.split_once('\t') {
            Some(("at", slot)) => Self::Slot(slot),
            Some((_, key)) => Self::Key(key),
            None => Self::Period,
        }
    }
}

/// The yes to a claim.
pub struct Claimed {
    pub token: Token,
    /// An earlier request with the same idempotency key was granted it.
    pub replayed: bool,
}

/// Callers' claims, on any pod.
pub struct Claims {
    leases: Leases,
    replays: RefCell<Replays>,
    /// Requests with one idempotency key take turns, so that a retry knows what the first got.
    in_progress: RefCell<HashMap<RequestKey, Weak<Mutex<()>>>>,
}

impl Claims {
    pub fn new(leases: Leases) -> Self {
        Self { leases, replays: RefCell::default(), in_progress: RefCell::default() }
    }

    pub async fn claim(&self, ask: Acquire, key: Option<&[u8]>, patience: Duration) -> Result<Claimed, Refusal> {
        let Some(key) = key.map(|key| RequestKey::new(&ask.name, key)) else {
            return self.claim_afresh(ask, patience).await;
        };
        let arrival = clock::now();
        let queue = self.queue_for(key);
        let _turn =
            timeout(patience, queue.lock()).await.map_err(|_| Refusal::CannotTell(self.leases.why_undecided()))?;
        let earlier = self.replays.borrow().token(key, arrival);
        match self.claim_afresh(ask, patience.saturating_sub(arrival.until(clock::now()))).await {
            Ok(claimed) => {
                self.replays.borrow_mut().remember(key, claimed.token, clock::now());
                Ok(claimed)
            }
            // Redis is asked even so, as the claim may have been given back.
            Err(Refusal::Taken(record)) if Some(record.token) == earlier => {
                Ok(Claimed { token: record.token, replayed: true })
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn claim_afresh(&self, ask: Acquire, patience: Duration) -> Result<Claimed, Refusal> {
        let (lease, grant) = try_for(&self.leases, ask, patience).await?;
        lease.leave();
        Ok(Claimed { token: grant.token, replayed: false })
    }

    fn queue_for(&self, key: RequestKey) -> Rc<Mutex<()>> {
        let mut in_progress = self.in_progress.borrow_mut();
        if in_progress.len() == in_progress.capacity() {
            in_progress.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = in_progress.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        in_progress.insert(key, Rc::downgrade(&queue));
        queue
    }

    pub async fn give_back(&self, job: &str, token: Token, patience: Duration) -> Result<Answer, Undecided> {
        self.leases.submit_within(patience, Command::Revoke { name: format!("{PREFIX}{job}").into(), token }).await
    }
}
