//! Standing for leadership.

use super::{Election, Ending};
use crate::leases::{LEADER, Lease};
use crate::protocol::wire::{Priority, Wait};
use crate::protocol::{Acquire, Grant, Ticket, Token};
use crate::wait;

#[derive(Clone, Copy, Debug)]
pub enum Transition {
    /// `after` is how the term before ended, if there was one.
    Gained {
        token: Token,
        after: Option<Ending>,
    },
    Lost(Ending),
}

impl Transition {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Gained { after: None, .. } => "the group had no leader yet",
            Self::Gained { after: Some(ending), .. } | Self::Lost(ending) => ending.describe(),
        }
    }
}

#[derive(Clone, Copy)]
enum Candidacy {
    Ordinary,
    /// The leader has named this agent as its successor.
    Nominee,
}

impl Candidacy {
    fn request(self) -> Acquire {
        let wait = match self {
            Self::Ordinary => Wait::Race,
            // No other candidate takes a ticket, so it tells the leader that its successor is ready.
            Self::Nominee => Wait::InLine(Ticket::FIRST),
        };
        Acquire::renewed(LEADER).with_priority(Priority::First).waiting(wait)
    }
}

impl Election {
    /// Takes part until the agent has been signalled and holds nothing.
    pub async fn campaign(&self, report: impl Fn(Transition)) {
        while !self.fitness.get().signalled {
            let Some(candidacy) = self.candidacy() else {
                self.sit_out().await;
                continue;
            };
            if let Some((lease, grant)) = self.stand(candidacy).await {
                self.lead(lease, grant, &report).await;
            }
        }
    }

    /// How this agent may stand now, if at all. A nomination overrides a resignation.
    fn candidacy(&self) -> Option<Candidacy> {
        if !self.fitness.get().is_fit() {
            None
        } else if self.is_nominated() {
            Some(Candidacy::Nominee)
        } else if self.resignation.is_in_force() {
            None
        } else {
            Some(Candidacy::Ordinary)
        }
    }

    fn is_nominated(&self) -> bool {
        self.leases.view().leader.is_some_and(|leader| leader.record.nominee.as_ref() == Some(&self.id))
    }

    async fn sit_out(&self) {
        let is_over = || self.candidacy().is_some() || self.fitness.get().signalled;
        wait::until([&*self.fitness, self.leases.view_changes(), &self.resignation], is_over).await;
    }

    /// Returns the lease, or nothing if the conditions for standing have changed.
    async fn stand(&self, candidacy: Candidacy) -> Option<(Lease, Grant)> {
        let mut lease = self.leases.acquire(candidacy.request());
        tokio::select! {
            biased;
            _ = lease.decided() => {}
            () = wait::until([&*self.fitness, self.leases.view_changes()], || self.is_outdated(candidacy)) => return None,
        }
        let grant = lease.grant().filter(|_| self.fitness.get().is_fit())?;
        self.resignation.end();
        Some((lease, grant))
    }

    fn is_outdated(&self, candidacy: Candidacy) -> bool {
        if !self.fitness.get().is_fit() {
            return true;
        }
        match candidacy {
            Candidacy::Ordinary => self.is_nominated(),
            // With no leader, the nomination was not withdrawn: its author has made way.
            Candidacy::Nominee => !self.is_nominated() && self.leases.view().leader.is_some(),
        }
    }
}
