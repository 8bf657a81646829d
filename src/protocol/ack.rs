//! How long one server's yes is good for. Every deadline in the agent comes from here. Rule 1.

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
}

impl Ack {
    /// For the answer to an acquisition or a renewal.
    pub fn new(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        if record.state == State::Held(Kind::Renewed) {
            return Self::renewed(record, exchange, timing);
        }
        let ack = Self::fixed(record, exchange, timing);
        match Self::end_of_cover(&ack, record, exchange, timing) {
            // After a newer check, the hold-back will cover all of it.
            Some(until) => Self { until, grantable_until: None, ..ack },
            None => ack,
        }
    }

    /// An extension cannot wait for a newer check, as repeating it would move its end again.
    pub fn extension(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        let ack = Self::fixed(record, exchange, timing);
        Self { until: Self::end_of_cover(&ack, record, exchange, timing).unwrap_or(ack.until), ..ack }
    }

    pub fn is_grantable(&self, now: Moment) -> bool {
        self.grantable_until.is_some_and(|until| now < until)
    }

    /// It ends before the server's own expiry, and before any hold-back that began after the check.
    fn renewed(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        let start = exchange.sent.min(exchange.checked);
        Self {
            token: record.token,
            until: start + timing.usable(),
            grantable_until: Some(start + (timing.usable() - timing.worth_granting())),
            ends: exchange.received + record.left(exchange.server_now),
        }
    }

    /// It ends before the server's own expiry. After a loss, it relies on being written back.
    fn fixed(record: &Record, exchange: Exchange, timing: Timing) -> Self {
        let left = record.left(exchange.server_now);
        let until = exchange.sent + DRIFT.taken_from(left);
        Self {
            token: record.token,
            until,
            grantable_until: Some(until.min(exchange.checked + timing.fresh_check())),
            ends: exchange.received + left,
        }
    }

    /// A fixed lease no longer than the agent's must end within any hold-back, even if it is never
    /// written back. Returns where it must be cut short for that, if it must.
    fn end_of_cover(ack: &Self, record: &Record, exchange: Exchange, timing: Timing) -> Option<Moment> {
        let covered_until = exchange.checked + timing.shortest_hold_back();
        let is_short = record.left(exchange.server_now) <= timing.lease;
        (is_short && ack.until > covered_until).then_some(covered_until)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
