//! Standing for leadership, leading, and stepping down.

use tracing::{info, warn};

use super::{Election, Ending, Term};
use crate::clock;
use crate::health::Containers;
use crate::leases::{Lease, Standing};
use crate::protocol::wire::{LEADER, Priority};
use crate::protocol::{Acquire, Command, Grant};
use crate::wait;

/// A nomination whose author has died is withdrawn after this many renewals.
const NOMINATION_BEATS: usize = 15;

#[derive(Clone, Copy, Debug)]
pub enum Transition {
    /// `after` is how the term before ended, if there was one.
    Gained {
        token: u64,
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

impl Election {
    /// Takes part until the agent has been signalled and holds nothing.
    pub async fn campaign(&self, report: impl Fn(Transition)) {
        while !self.fitness.get().signalled {
            if let Some((lease, grant)) = self.stand().await {
                self.lead(lease, grant, &report).await;
            }
        }
    }

    fn is_nominated(&self) -> bool {
        self.leases.view().leader.is_some_and(|leader| leader.record.nominee == self.id)
    }

    /// Returns the lease, or nothing if the conditions for standing have changed.
    async fn stand(&self) -> Option<(Lease, Grant)> {
        let stance = |election: &Self| {
            let (condition, nominated) = (election.fitness.get(), election.is_nominated());
            (condition.is_fit() && (nominated || !election.resignation.is_in_force()), nominated, condition.signalled)
        };
        let (stands, nominated, _) = stance(self);
        if !stands {
            wait::until([&*self.fitness, self.leases.view_changes(), &self.resignation], || {
                matches!(stance(self), (true, ..) | (.., true))
            })
            .await;
            return None;
        }
        // Only a nominee takes a ticket, which tells the leader that it is ready.
        let mut lease =
            self.leases.acquire(Acquire::renewed(LEADER).with_priority(Priority::First).waiting(nominated.into()));
        let outdated = |election: &Self| {
            let withdrawn = nominated && !election.is_nominated() && election.leases.view().leader.is_some();
            !election.fitness.get().is_fit() || withdrawn || (!nominated && election.is_nominated())
        };
        tokio::select! {
            biased;
            _ = lease.decided() => {}
            () = wait::until([&*self.fitness, self.leases.view_changes()], || outdated(self)) => return None,
        }
        let grant = lease.grant().filter(|_| self.fitness.get().is_fit())?;
        self.resignation.end();
        Some((lease, grant))
    }

    async fn lead(&self, mut lease: Lease, mut grant: Grant, report: impl Fn(Transition)) {
        let token = grant.token;
        let mut terms = self.terms();
        terms.begin(Term { leader: self.id.to_string(), token, began: clock::wall(), ended: None });
        self.term.send_replace(Some(lease.subscribe()));
        // Those who wait for a yes go before the paperwork.
        tokio::task::yield_now().await;
        self.terms.write(2 * token, &terms);
        let gained = Transition::Gained { token, after: terms.terms.get(1).and_then(|term| term.ended) };
        info!(token, reason = gained.reason(), "leading");
        report(gained);

        let mut nominated_beats = 0;
        let ending = loop {
            tokio::select! {
                biased;
                () = wait::until([&self.term, &*self.fitness, self.leases.view_changes()], || self.cause_to_end(token).is_some()) => {
                    if let Some(ending) = self.cause_to_end(token) {
                        break ending;
                    }
                }
                standing = lease.changed() => {
                    let Standing::Held(renewed) = standing else { break Ending::RenewalFailed };
                    // A term's first deadline can be short, as it dates from a follower's check.
                    let settled = clock::wall().duration_since(terms.terms[0].began).as_micros() > self.leases.timing().beat().into();
                    let late = settled && grant.deadline.since(clock::now()) < self.leases.timing().lease / 2;
                    self.late_renewals.update(|count| count + u64::from(late));
                    grant = renewed;
                    let pending = self.leases.view().leader.is_some_and(|leader| !leader.record.nominee.is_empty());
                    nominated_beats = if pending { nominated_beats + 1 } else { 0 };
                    if nominated_beats == NOMINATION_BEATS * self.leases.servers().len() {
                        let leases = self.leases.clone();
                        let withdrawal = Command::Nominate { name: LEADER.into(), nominee: "".into() };
                        tokio::task::spawn_local(async move { leases.submit(withdrawal).await });
                    }
                }
            }
        };
        self.term.send_replace(None);
        if let Some(Grant { deadline, .. }) = lease.grant() {
            tokio::select! {
                biased;
                () = self.dependants.ended() => {}
                () = clock::sleep_until(deadline) => {}
            }
        }
        terms.end(ending);
        self.terms.write(2 * token + 1, &terms);
        drop(lease);
        tokio::task::yield_now().await;
        if ending.is_planned() {
            info!(token, reason = ending.describe(), "no longer leading");
        } else {
            warn!(token, reason = ending.describe(), "no longer leading");
        }
        report(Transition::Lost(ending));
    }

    fn cause_to_end(&self, token: u64) -> Option<Ending> {
        let condition = self.fitness.get();
        let view = self.leases.view();
        // In a hold-back the successor could not take over, and its place would lapse.
        let successor_ready = view.hold_back.is_none()
            && view.leader.is_some_and(|leader| {
                leader.record.token == token && !leader.record.nominee.is_empty() && leader.record.next != 0
            });
        let gone = !condition.is_sound();
        Some(match () {
            () if self.term.borrow().is_none() => Ending::Resigned,
            () if condition.signalled && !condition.outlives_signal() => Ending::Shutdown,
            () if condition.is_leaving() && (gone || self.release_on_delete) => Ending::Shutdown,
            () if gone && condition.containers == Containers::Finished => Ending::AppFinished,
            () if gone && condition.containers == Containers::Starting => Ending::AppNotStarted,
            () if gone => Ending::AppDied,
            () if successor_ready => Ending::Transferred,
            () => return None,
        })
    }
}
