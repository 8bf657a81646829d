//! Finding what this agent holds, whether it is renewed or fixed.

use super::{Event, LeaseClient};
use crate::protocol::acquisition::{Grant, Loss};
use crate::protocol::ids::{AcquisitionId, Token};
use crate::protocol::time::Moment;
use crate::protocol::wire::Name;

impl LeaseClient {
    /// The listed leases that this agent holds, oldest first, and since when.
    pub fn listed(&self) -> impl ExactSizeIterator<Item = (&Name, Grant, Moment)> {
        self.listed.iter().map(|(since, id)| {
            let (name, grant) = self.held(*id);
            (name, grant, *since)
        })
    }

    /// Whether the acquisition is still asking, or holds a renewed lease.
    pub fn is_acquiring_or_holding(&self, id: AcquisitionId) -> bool {
        self.acquisitions.contains_key(&id)
    }

    /// The renewed lease that the acquisition holds at `now`.
    pub fn grant(&self, id: AcquisitionId, now: Moment) -> Option<Grant> {
        self.acquisitions.get(&id)?.grant().filter(|grant| now < grant.deadline)
    }

    pub(super) fn held(&self, id: AcquisitionId) -> (&Name, Grant) {
        if let Some(own) = self.own.get(&id) {
            return (&own.name, own.grant());
        }
        let acquisition = &self.acquisitions[&id];
        (&acquisition.name, acquisition.grant().expect("only what is held is indexed"))
    }

    /// The one lease that this agent holds with `token`, by its name or by the part before a tab.
    pub(super) fn find_held(&self, name: &str, token: Token) -> Option<AcquisitionId> {
        let with_token = self.by_token.range((token, AcquisitionId(0))..=(token, AcquisitionId(u64::MAX)));
        let mut named = with_token.map(|(_, id)| *id).filter(|id| {
            let rest = self.held(*id).0.strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('\t'))
        });
        // Two leases can share a token, if a quorum's agents list its servers in different orders.
        named.next().filter(|_| named.next().is_none())
    }

    pub(super) fn index(&mut self, id: AcquisitionId, token: Token, since: Moment, is_listed: bool) {
        self.by_token.insert((token, id));
        if is_listed {
            self.listed.insert((since, id));
        }
    }

    pub(super) fn unindex(&mut self, id: AcquisitionId, token: Token, since: Moment) {
        self.by_token.remove(&(token, id));
        self.listed.remove(&(since, id));
    }

    /// Stops holding a lease without giving it back.
    pub(super) fn lose(&mut self, id: AcquisitionId, loss: Loss) {
        self.events.push_back(Event::Lost(id, loss));
        if self.own.contains_key(&id) {
            self.remove_own(id);
        } else {
            self.remove_acquisition(id);
        }
    }
}
