//! Refuses a quorum whose servers are not independent.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use super::Error;
use super::identity::{Evidence, Identity, Reading};
use crate::protocol::Moment;

/// What a server shares with itself or with its replicas, and with no other.
#[derive(Default)]
pub(super) struct Traits(BTreeSet<String>);

impl Traits {
    /// A placeholder such as `run_id:0` is the same on every server of a service, so it is left out.
    pub fn in_info(reading: &Reading) -> Self {
        Self(Evidence::IN_INFO.into_iter().filter_map(|id| reading.valid(id)).map(String::from).collect())
    }

    /// Separate servers can share a fingerprint or a proxy's address, so each is only a last resort.
    pub fn of_server(identity: &Identity, peer: SocketAddr) -> Self {
        let mut traits = Self::in_info(&identity.reading);
        if identity.info_id().is_none() {
            let fingerprint = identity.reading.get(Evidence::Fingerprint);
            let stable = fingerprint.filter(|_| identity.counts(Evidence::Fingerprint));
            traits.0.insert(stable.map_or_else(|| peer.to_string(), String::from));
        }
        traits
    }
}

struct Member {
    url: String,
    traits: Traits,
    seen: Moment,
}

pub(super) struct Roster {
    members: RefCell<Vec<Member>>,
    /// As long as a vote cast through one URL can still count.
    memory: Duration,
}

impl Roster {
    pub fn new(urls: impl Iterator<Item = String>, lease: Duration) -> Self {
        let members = urls.map(|url| Member { url, traits: Traits::default(), seen: Moment::default() });
        Self { members: RefCell::new(members.collect()), memory: 2 * lease }
    }

    /// Records what `server` was found to be, and fails if another URL reaches the same.
    pub fn admit(&self, server: usize, traits: Traits, now: Moment) -> Result<(), Error> {
        if traits.0.is_empty() {
            return Ok(());
        }
        let mut members = self.members.borrow_mut();
        (members[server].traits, members[server].seen) = (traits, now);
        let shares = |other: &Member| !other.traits.0.is_disjoint(&members[server].traits.0);
        let mut others =
            members.iter().enumerate().filter(|(index, other)| *index != server && now < other.seen + self.memory);
        match others.find(|(_, other)| shares(other)) {
            Some((twin, _)) => {
                Err(Error::NotIndependent(members[server.min(twin)].url.clone(), members[server.max(twin)].url.clone()))
            }
            None => Ok(()),
        }
    }
}
