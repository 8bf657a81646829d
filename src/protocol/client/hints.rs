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
        let is_active = self.is_active();
        let turns = &mut self.links[server].turns;
        let wait = match &hint {
            Hint::Freed { name, .. } if *name == self.observed => turns.wait_for_lease(&mut self.rng),
            Hint::Freed { .. } | Hint::Ranked { .. } => Duration::ZERO,
            _ if is_active => Duration::ZERO,
            Hint::RegisterChanged { name } if *name != self.observed => turns.wait_for_news(&mut self.rng),
            Hint::RegisterChanged { .. } | Hint::Changed => turns.wait_behind_successor(&mut self.rng),
        };
        if wait.is_zero() {
            self.handle_hint(server, hint);
        } else {
            turns.put_off(hint, now + wait);
        }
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
