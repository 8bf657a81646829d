//! The agents of the group, and which of them try first when the leader goes.

mod rank;
mod succession;

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::health::Fitness;
use crate::leases::{Leases, Undecided};
use crate::protocol::wire::Name;
use crate::protocol::{AgentId, Answer, Command};
pub use rank::{longest_blip, rank};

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

    /// Whether an unready pod leaves the work to this one.
    pub fn is_ready_to_work(&self) -> bool {
        self.ready && !self.standby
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
    fitness: Rc<Fitness>,
    id: String,
    priority: i64,
}

impl Members {
    pub fn new(leases: Leases, fitness: Rc<Fitness>, id: String, priority: i64) -> Self {
        Self { leases, fitness, id, priority }
    }

    /// This agent, as it is now.
    pub fn own(&self) -> Member {
        let condition = self.fitness.get();
        let standby = condition.standby.is_on();
        Member { standby, priority: self.priority, ..Member::new(&self.id, condition.is_ready()) }
    }

    /// Waits for as long as Redis cannot tell.
    pub async fn is_any_ready_to_work(&self) -> bool {
        self.read().await.iter().any(|(_, member)| member.is_ready_to_work())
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
}
