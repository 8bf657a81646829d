//! What this agent granted to each `Idempotency-Key`, for as long as a retry could take.
//!
//! It is never shared: pods that derive one key from the date would all be told yes.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::protocol::{Moment, Token};

/// Longer than clients pause before a retry, and shorter than most pause before they poll again.
pub const REPLAY_WINDOW: Duration = Duration::from_secs(30);

/// A digest of a claim's name and a caller's key, which may be long.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestKey([u8; sha1_smol::DIGEST_LENGTH]);

impl RequestKey {
    pub fn new(claim: &str, key: &[u8]) -> Self {
        // A name holds no line break.
        Self(sha1_smol::Sha1::from([claim.as_bytes(), b"\n", key].concat()).digest().bytes())
    }
}

#[derive(Default)]
pub struct Replays {
    grants: HashMap<RequestKey, (Token, Moment)>,
    oldest_first: VecDeque<(RequestKey, Moment)>,
}

impl Replays {
    pub fn remember(&mut self, key: RequestKey, token: Token, now: Moment) {
        while let Some((old, granted)) = self.oldest_first.pop_front_if(|(_, granted)| *granted + REPLAY_WINDOW < now) {
            if self.grants.get(&old).is_some_and(|(_, latest)| *latest == granted) {
                self.grants.remove(&old);
            }
        }
        self.grants.insert(key, (token, now));
        self.oldest_first.push_back((key, now));
    }

    /// The token that a request arriving at `arrival` may be given again.
    pub fn token(&self, key: RequestKey, arrival: Moment) -> Option<Token> {
        let (token, granted) = *self.grants.get(&key)?;
        (arrival <= granted + REPLAY_WINDOW).then_some(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_replays_its_own_claim_for_thirty_seconds_and_is_then_forgotten() {
        let (mut replays, key) = (Replays::default(), RequestKey::new("c:job", b"pod-0"));
        replays.remember(key, Token(7), Moment(1));
        assert_eq!(replays.token(key, Moment(30_000_001)), Some(Token(7)));
        assert_eq!(replays.token(key, Moment(30_000_002)), None);
        assert_eq!(replays.token(RequestKey::new("c:other", b"pod-0"), Moment(1)), None);
        replays.remember(RequestKey::new("c:job", b"later"), Token(8), Moment(30_000_002));
        assert_eq!(replays.grants.len(), 1);
    }
}
