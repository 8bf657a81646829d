//! Who owns each shard of a set, for a caller that only looks.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;

use super::Shards;
use super::rules::{Count, Message, Plan, Shard};
use crate::leases::Undecided;
use crate::protocol::Token;
use crate::protocol::wire::Name;
use crate::wait;

#[derive(Default, Serialize)]
pub(crate) struct Owners {
    /// None for a set that has never been asked for.
    count: Option<Count>,
    shards: Vec<Owned>,
}

#[derive(Serialize)]
struct Owned {
    shard: Shard,
    owner: Option<Name>,
    token: Option<Token>,
}

/// Forgets the plan when it is dropped.
struct WatchedPlan<'a> {
    shards: &'a Shards,
    plan: Message<Plan>,
}

impl Drop for WatchedPlan<'_> {
    fn drop(&mut self) {
        self.shards.change(|sharing, client| sharing.forget_plan(client, &self.plan));
    }
}

impl Shards {
    pub async fn owners(&self, set: &str, patience: Duration) -> Result<Owners, Undecided> {
        timeout(patience, self.read_owners(set)).await.map_err(|_| self.leases.why_undecided())
    }

    async fn read_owners(&self, set: &str) -> Owners {
        let Some(plan) = self.read_plan(set).await else { return Owners::default() };
        // The last pod to go leaves nobody to change the plan.
        let sessions: BTreeSet<_> = plan.shares.iter().map(|share| share.owner.session).collect();
        let looks = sessions
            .into_iter()
            .map(async |session| (self.token_of(session.seat.name()).await == Some(session.token)).then_some(session));
        let live: BTreeSet<_> = join_all(looks).await.into_iter().flatten().collect();

        let mut shards: Vec<_> = plan.count.shards().map(|shard| Owned { shard, owner: None, token: None }).collect();
        for share in plan.shares.iter().filter(|share| live.contains(&share.owner.session)) {
            for (shard, token) in share.shards.iter() {
                if let Some(owned) = shards.get_mut(usize::from(shard.0)) {
                    (owned.owner, owned.token) = (Some(share.pod.clone()), Some(token));
                }
            }
        }
        Owners { count: Some(plan.count), shards }
    }

    async fn read_plan(&self, set: &str) -> Option<Plan> {
        let mut watched =
            WatchedPlan { shards: self, plan: self.change(|sharing, client| sharing.watch_plan(client, set)) };
        wait::until([&self.advances], || self.leases.client().is_register_stored(&watched.plan.name)).await;
        watched.plan.update(&self.leases.client());
        watched.plan.value.take()
    }
}
