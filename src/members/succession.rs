//! The leader's use of the list: naming its successors, and making way for a better pod.

use tokio::time::{sleep, timeout};

use super::{Member, Members, longest_blip, rank};
use crate::election::Election;
use crate::leases::LEADER;
use crate::protocol::{Command, Moment};
use crate::{clock, wait};

/// How many followers have a turn of their own at a release. The rest go together, after those.
const SUCCESSORS: usize = 3;
/// A member that crashes says nothing, so the leader also reads the list after this many leases.
const LEASES_BETWEEN_READS: u32 = 4;

impl Members {
    /// Only the leader reads the whole list. Each follower hears just whether it is among the first few. Never ends.
    pub async fn tend_succession(&self, election: &Election) {
        loop {
            election.until_leading().await;
            let token = election.token();
            tokio::select! {
                () = election.until_token_differs(token) => {}
                () = self.follow_list(election) => {}
            }
        }
    }

    async fn follow_list(&self, election: &Election) {
        let timing = self.leases.timing();
        let patience = longest_blip(timing.lease);
        let mut yields_at: Option<Moment> = None;
        loop {
            let version = self.leases.roster().version;
            let best = self.name_successors().await;
            let better = best.filter(|best| best.tier() > self.own().tier());
            yields_at = better.as_ref().map(|_| yields_at.unwrap_or(clock::now() + patience));
            if let Some(better) = better.filter(|_| yields_at.is_some_and(|at| at <= clock::now())) {
                yields_at = None;
                election.yield_to(&better.name).await;
            }
            // In a rollout, many members come and go at once.
            sleep(timing.renewal_interval() / 4).await;
            let changed = wait::until([self.leases.roster_changes()], || self.leases.roster().version != version);
            let longest = clock::now().until(yields_at.unwrap_or(Moment::NEVER));
            let _ = timeout(longest.min(LEASES_BETWEEN_READS * timing.lease), changed).await;
        }
    }

    /// Returns the first.
    async fn name_successors(&self) -> Option<Member> {
        let (members, leader) = (self.read().await, self.leases.client().agent());
        let followers = members.iter().filter(|(agent, _)| *agent != leader);
        let ranked = rank(LEADER, followers.map(|follower| (follower, &follower.1)));
        let successors: Vec<_> = ranked.iter().take(SUCCESSORS).map(|(agent, _)| *agent).collect();
        if successors != self.leases.roster().successors {
            self.leases.submit(Command::Rank { successors }).await;
        }
        ranked.first().map(|(_, best)| best.clone())
    }
}
