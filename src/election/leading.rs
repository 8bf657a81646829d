//! One term as leader: taking office, serving, and stepping down.

use jiff::Timestamp;
use tokio::task::{spawn_local, yield_now};
use tracing::{info, warn};

use super::terms::TermWrite;
use super::{Election, Ending, Term, Terms, Transition};
use crate::health::Containers;
use crate::leases::{LEADER, Lease, Standing};
use crate::protocol::wire::Name;
use crate::protocol::{Command, Grant, Token};
use crate::schedule::between;
use crate::{clock, wait};

/// A nomination whose author has died is withdrawn after this many renewals on each server.
const NOMINATION_RENEWALS: usize = 15;

impl Election {
    pub(super) async fn lead(&self, mut lease: Lease, grant: Grant, report: impl Fn(Transition)) {
        let (token, began) = (grant.token, clock::wall());
        let mut terms = self.terms();
        terms.begin(Term { leader: self.id.to_string(), token, began, ended: None });

        self.take_office(&lease, token, &terms).await;
        let gained = Transition::Gained { token, after: terms.previous_ending() };
        info!(token = token.0, reason = gained.reason(), "leading");
        report(gained);

        let ending = self.serve(&mut lease, grant, began).await;

        terms.end(ending);
        self.step_down(lease, token, &terms).await;
        if ending.is_planned() {
            info!(token = token.0, reason = ending.describe(), "no longer leading");
        } else {
            warn!(token = token.0, reason = ending.describe(), "no longer leading");
        }
        report(Transition::Lost(ending));
    }

    async fn take_office(&self, lease: &Lease, token: Token, terms: &Terms) {
        self.yielding_to.take();
        self.term.send_replace(Some(lease.subscribe()));
        // Those who wait for a yes go before the paperwork.
        yield_now().await;
        self.terms.write(TermWrite::Beginning.version(token), terms);
    }

    /// Follows the renewals until the term must end.
    async fn serve(&self, lease: &mut Lease, mut grant: Grant, began: Timestamp) -> Ending {
        let token = grant.token;
        let mut renewals_with_nominee = 0;
        loop {
            let must_end = || self.cause_to_end(token).is_some();
            tokio::select! {
                biased;
                () = wait::until([&self.term, &*self.fitness, self.leases.view_changes()], must_end) => {
                    if let Some(ending) = self.cause_to_end(token) {
                        return ending;
                    }
                }
                standing = lease.changed() => {
                    let Standing::Held(renewed) = standing else { return Ending::RenewalFailed };
                    self.count_renewal_if_late(grant, began);
                    grant = renewed;
                    renewals_with_nominee = if self.has_nominee() { renewals_with_nominee + 1 } else { 0 };
                    if renewals_with_nominee == NOMINATION_RENEWALS * self.leases.client().quorum().servers {
                        self.withdraw_nomination();
                    }
                }
            }
        }
    }

    /// Says no from now on, gives dependants until the deadline to stop, and releases the lease.
    async fn step_down(&self, lease: Lease, token: Token, terms: &Terms) {
        self.term.send_replace(None);
        if let Some(Grant { deadline, .. }) = lease.grant() {
            tokio::select! {
                biased;
                () = self.dependants.ended() => {}
                () = clock::sleep_until(deadline) => {}
            }
        }
        // Before the release, so that the successor reads how this term ended.
        self.terms.write(TermWrite::End.version(token), terms);
        drop(lease);
    }

    fn count_renewal_if_late(&self, replaced: Grant, term_began: Timestamp) {
        let timing = self.leases.timing();
        // A term's first deadline can be short, as it dates from a follower's check.
        let settled = between(term_began, clock::wall()) > timing.renewal_interval();
        if settled && replaced.deadline.since(clock::now()) < timing.lease / 2 {
            self.late_renewals.update(|count| count + 1);
        }
    }

    pub(super) fn has_nominee(&self) -> bool {
        self.leases.view().leader.is_some_and(|leader| leader.record.nominee.is_some())
    }

    fn withdraw_nomination(&self) {
        let leases = self.leases.clone();
        spawn_local(async move { leases.submit(Command::Nominate { name: LEADER.into(), nominee: None }).await });
    }

    fn cause_to_end(&self, token: Token) -> Option<Ending> {
        let condition = self.fitness.get();
        let app_is_gone = !condition.is_sound();
        if self.term.borrow().is_none() {
            return Some(Ending::Resigned);
        }
        if condition.signalled && !condition.outlives_signal() {
            return Some(Ending::Shutdown);
        }
        if condition.is_leaving() && (app_is_gone || self.release_on_delete) {
            return Some(Ending::Shutdown);
        }
        if app_is_gone {
            return Some(match condition.containers {
                Containers::Finished => Ending::AppFinished,
                Containers::Starting => Ending::AppNotStarted,
                Containers::Unknown | Containers::Running | Containers::Crashed => Ending::AppDied,
            });
        }
        if condition.standby.is_on() {
            return Some(Ending::Standby);
        }
        let successor = self.ready_successor(token)?;
        Some(if *self.yielding_to.borrow() == Some(successor) { Ending::Outranked } else { Ending::Transferred })
    }

    fn ready_successor(&self, token: Token) -> Option<Name> {
        let view = self.leases.view();
        // In a hold-back the successor could not take over, and its place would lapse.
        if view.hold_back.is_some() {
            return None;
        }
        let record = view.leader?.record;
        record.nominee.filter(|_| record.token == token && record.next.is_some())
    }
}
