//! Acting on what is published, each agent in its turn. Rules 10 and 11.

use std::time::Duration;

use super::{LeaseClient, Member};
use crate::protocol::outbox::Access;
use crate::protocol::time::Moment;
use crate::protocol::wire::Hint;

impl LeaseClient {
    pub fn on_hint(&mut self, server: usize, now: Moment, hint: Hint) {
        // An exit would only wait for the call that it prompts.
        if matches!(self.member, Member::Left) && !matches!(hint, Hint::Freed { .. }) {
            return;
        }
        let wait = self.wait_for(server, &hint);
        let is_new_term = matches!(&hint, Hint::RegisterChanged { name } if *name == self.observed);
        let turns = &mut self.links[server].turns;
        // Whoever took the lease has written its register, so there is no turn left to wait for.
        if is_new_term {
            turns.bring_forward(now + wait);
        }
        if wait.is_zero() {
            self.handle_hint(server, hint);
        } else {
            turns.put_off(hint, now + wait);
        }
    }

    fn wait_for(&mut self, server: usize, hint: &Hint) -> Duration {
        let turns = &self.links[server].turns;
        match hint {
            Hint::Freed { name, .. } if *name == self.observed && !self.is_nominee() => {
                turns.wait_for_lease(&mut self.rng)
            }
            Hint::Freed { .. } | Hint::Ranked { .. } => Duration::ZERO,
            _ if self.is_active() => Duration::ZERO,
            Hint::RegisterChanged { name } if *name != self.observed => turns.wait_for_news(&mut self.rng),
            Hint::RegisterChanged { .. } | Hint::Changed => turns.wait_behind_successor(&mut self.rng),
        }
    }

    /// Only a nominee takes a ticket for the observed lease, which is then reserved for it.
    fn is_nominee(&self) -> bool {
        self.candidacy.is_some_and(|id| self.acquisitions[&id].request.ticket().is_some())
    }

    /// Does what was put off, and the refreshes that go without a check.
    pub(super) fn take_turns(&mut self, now: Moment) {
        for server in 0..self.quorum.servers {
            for hint in self.links[server].turns.take_due(now) {
                self.handle_hint(server, hint);
            }
            if self.links[server].may_skip_check(now, self.timing) && !self.is_active() {
                self.links[server].skip_check(now, self.timing.idle_interval(&mut self.rng));
                self.refresh(server);
            }
        }
    }

    fn handle_hint(&mut self, server: usize, hint: Hint) {
        let link = &mut self.links[server];
        match hint {
            Hint::Changed => link.view.refresh(),
            Hint::RegisterChanged { name } => link.outbox.sync_register(&name, Access::Read),
            Hint::Ranked { successors } => link.turns.roster.successors = successors,
            Hint::Freed { name, token, owner } => {
                if name == self.observed {
                    link.view.refresh();
                }
                self.on_released(&name, token, owner);
                self.retry_first_in_line(&name);
            }
        }
    }
}
