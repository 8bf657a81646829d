//! How long one server's yes is good for. Every deadline in the agent comes from here. Rule 1.

use std::time::Duration;

use super::ids::Token;
use super::margins::DRIFT;
use super::time::{Moment, ServerTime, Timing};
use super::wire::{Kind, Record, State};

/// When a server said what it said.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub sent: Moment,
    pub received: Moment,
    /// The start of the last check that found it to be the primary. It may have been replaced at any
    /// time since, and a hold-back begun on its successor.
    pub checked: Moment,
    pub server_now: ServerTime,
}

impl Exchange {
    /// Whether the server was the primary so lately that no successor can have ended a hold-back.
    pub fn is_fresh(self, timing: Timing) -> bool {
        self.received < self.checked + timing.fresh_check()
    }
}

/// A server's word that it stores the lease for this agent.
#[derive(Clone, Copy)]
pub struct Ack {
    pub token: Token,
    /// Neither this server nor a successor grants it to another before this.
    pub until: Moment,
    /// A caller may be told yes on this word only before then. None if it takes a newer check.
    grantable_until: Option<Moment>,
    /// By this it has expired there.
    pub ends: Moment,
    /// When it was asked for.
    pub sent: Moment,
    /// What was left of a fixed lease.
    fixed_left: Option<Duration>,
}

impl Ack {
    /// For the answer to an acquisition or a renewal.
    pub fn new(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        Self::unchecked(record, exchange).dated_from(exchange.checked, timing)
    }

    /// An extension cannot wait for a newer check, as repeating it would move its end again.
    pub fn extension(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        let (left, Exchange { sent, checked, .. }) = (record.left(exchange.server_now), exchange);
        let ack = Self::unchecked(record, exchange).fixed(left, checked, timing);
        Self { until: end_of_cover(sent, left, checked, timing).unwrap_or(ack.until), ..ack }
    }

    /// With a check of its connection that ended after the reply. It counts as begun no later than the request.
    pub fn vouched_for(self, checked: Moment, timing: Timing) -> Self {
        self.dated_from(checked.min(self.sent), timing)
    }

    pub fn is_grantable(&self, now: Moment) -> bool {
        self.grantable_until.is_some_and(|until| now < until)
    }

    /// It is good for nothing yet.
    fn unchecked(record: &Record, exchange: Exchange) -> Self {
        let left = record.left(exchange.server_now);
        Self {
            token: record.token,
            until: Moment::default(),
            grantable_until: None,
            ends: exchange.received + left,
            sent: exchange.sent,
            fixed_left: (record.state != State::Held(Kind::Renewed)).then_some(left),
        }
    }

    fn dated_from(self, checked: Moment, timing: Timing) -> Self {
        let Some(left) = self.fixed_left else { return self.renewed(checked, timing) };
        match end_of_cover(self.sent, left, checked, timing) {
            // After a newer check, the hold-back will cover all of it.
            Some(until) => Self { until, grantable_until: None, ..self },
            None => self.fixed(left, checked, timing),
        }
    }

    /// It ends before the server's own expiry, and before any hold-back that began after the check.
    fn renewed(self, checked: Moment, timing: Timing) -> Self {
        let start = self.sent.min(checked);
        let grantable_until = Some(start + (timing.usable() - timing.worth_granting()));
        Self { until: start + timing.usable(), grantable_until, ..self }
    }

    /// It ends before the server's own expiry. After a loss, it relies on being written back.
    fn fixed(self, left: Duration, checked: Moment, timing: Timing) -> Self {
        let until = self.sent + DRIFT.taken_from(left);
        Self { until, grantable_until: Some(until.min(checked + timing.fresh_check())), ..self }
    }
}

/// A fixed lease no longer than the agent's must end within any hold-back, even if it is never
/// written back. Returns where it must be cut short for that, if it must.
pub fn end_of_cover(sent: Moment, left: Duration, checked: Moment, timing: Timing) -> Option<Moment> {
    let covered_until = checked + timing.shortest_hold_back();
    (left <= timing.lease && sent + DRIFT.taken_from(left) > covered_until).then_some(covered_until)
}

#[cfg(test)]
mod tests {
    use super::super::ids::Owner;
    use super::super::wire::Writer;
    use super::*;

    /// The server may have been deposed just after the check, and a hold-back begun on its successor.
    #[test]
    fn a_fixed_lease_that_would_outlast_a_hold_back_waits_for_a_fresh_check() {
        let (timing, sent, server_now) = (Timing::new(Duration::from_secs(5)), Moment(10_000_000), ServerTime(0));
        let record = Record {
            state: State::Held(Kind::Fixed),
            token: Token(1),
            expires_at: server_now + timing.lease,
            length: timing.lease,
            owner: Owner(1),
            writer: Writer::Grant,
            next: None,
            holder: "".into(),
            nominee: None,
        };
        for (checked, is_grantable) in [(sent, true), (Moment(9_000_000), false)] {
            let ack = Ack::new(&record, Exchange { sent, received: sent, checked, server_now }, timing);
            assert!(ack.until < checked + timing.lease);
            assert_eq!(ack.is_grantable(sent), is_grantable);
        }
    }
}
