//! Numbers that name things. Each has its own type, so that one cannot stand in for another.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

ids! {
    /// A fencing token: above that of every earlier grant of the name. Rule 6.
    Token,
    /// Names one attempt at a lease in Redis. It is random, and never used for another. Rule 2.
    Owner,
    /// Names one request to extend a lease. Rule 9.
    ExtensionId,
    /// Names a stretch of a server's history in which it has forgotten nothing. Rule 3.
    Epoch,
    /// Names one process of an agent.
    AgentId,
    /// A waiter's place in the line of all agents. The lowest goes next.
    Ticket,
    /// A page of the copiers' journal.
    Page,
    /// Names an acquisition, and then its lease, within one client.
    AcquisitionId,
    /// Names a command within one client.
    CommandId,
}

impl Ticket {
    /// Goes before any other.
    pub const FIRST: Self = Self(1);
}
