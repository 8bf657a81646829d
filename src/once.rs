//! Claims: one yes for each scheduled time, period or key.

use std::time::Duration;

use jiff::Timestamp;

use crate::lease::wire::Kind;
use crate::lease::{Answer, Ask, Micros, Question};
use crate::schedule::{Schedule, between};
use crate::store::Leases;

pub const PREFIX: &str = "c:";
/// The longest that a caller may wait for Redis.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);
/// A slot stays claimed this long after the next one, for callers that waited or whose clock is slow.
pub const SLOT_GRACE: Duration = Duration::from_secs(900);

/// What a caller wants to be the only one for.
pub enum Occasion {
    Slot { slot: Timestamp, keep: Duration },
    Period(Duration),
    Key { key: String, keep: Duration },
}

impl Occasion {
    pub fn slot(schedule: &Schedule, slot: Timestamp, now: Timestamp) -> Self {
        Self::Slot { slot, keep: between(now, schedule.next(slot).unwrap_or(now)) + SLOT_GRACE }
    }

    /// `prefix` sets the claims of callers apart from those of the agent's own jobs.
    pub fn ask(&self, prefix: &str, job: &str, idempotency_key: Option<&[u8]>) -> Ask {
        let (name, kind, length) = match self {
            Self::Slot { slot, keep } => (format!("{prefix}{job}\tat\t{slot}"), Kind::Fixed, keep),
            Self::Period(period) => (format!("{prefix}{job}\tevery"), Kind::Paced, period),
            Self::Key { key, keep } => (format!("{prefix}{job}\tkey\t{key}"), Kind::Fixed, keep),
        };
        Ask { key: idempotency_key.map(owner), ..Ask::new(name, kind, length.as_micros() as Micros) }
    }
}

/// Stored in Redis and compared between agents, so it must be the same in every version.
fn owner(idempotency_key: &[u8]) -> u64 {
    let digest = sha1_smol::Sha1::from(idempotency_key).digest().bytes();
    digest[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub async fn give_back(leases: &Leases, job: &str, token: u64) -> Answer {
    leases.put(Question::Revoke { name: format!("{PREFIX}{job}").into(), token }).await
}
