//! The agents of the group, and which of them try first when the leader goes.

mod rank;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::election::Election;
use crate::leases::{LEADER, Leases, Undecided};
use crate::protocol::wire::Name;
use crate::protocol::{AgentId, Answer, Command};
use crate::wait;
pub use rank::rank;

/// How many followers have a turn of their own at a release. The rest go together, after those.
const SUCCESSORS: usize = 3;
/// A member that crashes says nothing, so the leader also reads the list after this many leases.
const LEASES_BETWEEN_READS: u32 = 4;

/// What an agent says of itself. A later version may say more, and an earlier one less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    /// Its app is up, its pod is not known to be unready, and it is not shutting down.
    pub ready: bool,
    pub standby: bool,
    pub priority: i64,
    pub version: String,
}

impl Member {
    pub fn new(name: &str, ready: bool) -> Self {
        Self { name: name.into(), ready, version: env!("CARGO_PKG_VERSION").into(), ..Self::default() }
    }

    /// The line that the group stores, with the keys of `more` beside this one's.
    pub fn describe_with(&self, more: &impl Serialize) -> Name {
        #[derive(Serialize)]
        struct Description<'a, T> {
            #[serde(flatten)]
            member: &'a Member,
            #[serde(flatten)]
            more: T,
        }
        serde_json::to_string(&Description { member: self, more }).expect("a description is plain data").into()
    }
}

/// Reads the list. Each agent's scheduler writes its own entry, as that also says which jobs it has.
pub struct Members {
    leases: Leases,
}

impl Members {
    pub fn new(leases: Leases) -> Self {
        Self { leases }
    }

    /// In order of name.
    pub async fn list(&self) -> Result<Vec<Member>, Undecided> {
        let members = timeout(self.patience(), self.read()).await.map_err(|_| self.leases.why_undecided())?;
        let mut members: Vec<_> = members.into_iter().map(|(_, member)| member).collect();
        members.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(members)
    }

    fn patience(&self) -> Duration {
        2 * self.leases.timing().timeout()
    }

    async fn read(&self) -> Vec<(AgentId, Member)> {
        let Answer::Members(described) = self.leases.submit(Command::Members).await else {
            unreachable!("the members are answered with a list");
        };
        // One whose description is garbage writes it again with its next renewal.
        described.into_iter().filter_map(|(agent, text)| Some((agent, serde_json::from_str(&text).ok()?))).collect()
    }

    /// Only the leader reads the whole list. Each follower hears just whether it is among the first few. Never ends.
    pub async fn name_successors(&self, election: &Election) {
        loop {
            election.until_leading().await;
            let token = election.token();
            tokio::select! {
                () = election.until_token_differs(token) => {}
                () = self.keep_successors_current() => {}
            }
        }
    }

    async fn keep_successors_current(&self) {
        let timing = self.leases.timing();
        loop {
            let version = self.leases.roster().version;
            let (members, leader) = (self.read().await, self.leases.client().agent());
            let followers = members.iter().filter(|(agent, _)| *agent != leader);
            let mut successors = rank(LEADER, followers.map(|(agent, member)| (*agent, member)));
            successors.truncate(SUCCESSORS);
            if successors != self.leases.roster().successors {
                self.leases.submit(Command::Rank { successors }).await;
            }
            // In a rollout, many members come and go at once.
            sleep(timing.renewal_interval() / 4).await;
            let changed = wait::until([self.leases.roster_changes()], || self.leases.roster().version != version);
            let _ = timeout(LEASES_BETWEEN_READS * timing.lease, changed).await;
        }
    }
}
