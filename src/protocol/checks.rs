//! When to *check* a server: to find out afresh that it is the primary. This keeps the one record of
//! the last check, which every deadline and every proof of an expiry dates from. Rules 1 and 5.

use std::time::Duration;

use super::time::{Moment, Timing, backoff};

const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The first retry comes after this fraction of the longest.
const FIRST_RETRY_FRACTION: u32 = 64;

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// There is a connection to the primary.
    Primary {
        /// It is the one that was in use when the check began.
        is_same_connection: bool,
        hears_hints: bool,
    },
    Failed,
}

/// A check that passed.
#[derive(Clone, Copy)]
pub struct Confirmation {
    /// The server was the primary at some time after this.
    pub started: Moment,
    /// Counts connections. The check says nothing of an earlier one.
    connection: u64,
}

impl Confirmation {
    pub fn shares_connection_with(self, other: Self) -> bool {
        self.connection == other.connection
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Connection {
    #[default]
    None,
    Unused,
    Answering,
}

#[derive(Clone, Copy, Default)]
enum Next {
    #[default]
    AtOnce,
    /// After this long if the agent is idle, and otherwise at the renewal interval.
    Routine(Duration),
    Retry(Moment),
}

/// What else decides when a routine check is due.
#[derive(Clone, Copy)]
pub struct Urgency {
    /// The agent does more than wait for the observed lease.
    pub is_active: bool,
    pub hold_back_end: Option<Moment>,
}

#[derive(Default)]
pub struct CheckSchedule {
    confirmed: Option<Confirmation>,
    connection: Connection,
    /// When the check ended that made it.
    connected: Moment,
    hears_hints: bool,
    is_checking: bool,
    /// When the last check began, or was skipped. It proves nothing.
    last_began: Moment,
    /// The same for the last one that did not fail.
    last_good: Moment,
    next: Next,
    failures: u32,
}

impl CheckSchedule {
    /// The last check, if its connection can take a call.
    pub fn confirmation(&self) -> Option<Confirmation> {
        self.confirmed.filter(|_| self.connection != Connection::None)
    }

    /// The start of the last check that vouches for a call sent under `at_send`.
    pub fn vouching_for(&self, at_send: Confirmation) -> Moment {
        self.confirmed.filter(|latest| latest.shares_connection_with(at_send)).unwrap_or(at_send).started
    }

    /// The same for a call that was sent then, if that was on the present connection.
    pub fn vouching_since(&self, sent: Moment) -> Option<Moment> {
        self.confirmation().filter(|_| self.connected < sent).map(|confirmation| confirmation.started)
    }

    pub fn last_confirmed(&self) -> Option<Moment> {
        self.confirmed.map(|confirmation| confirmation.started)
    }

    pub fn has_answered(&self) -> bool {
        self.connection == Connection::Answering
    }

    /// Whether the server answers and was taken to be the primary within a lease.
    pub fn is_up(&self, now: Moment, timing: Timing) -> bool {
        self.has_answered() && now < self.last_good + timing.lease
    }

    /// One failure may be a lost connection that the next try mends.
    pub fn is_out_of_reach(&self) -> bool {
        self.failures > 1
    }

    pub fn due(&self, urgency: Urgency, timing: Timing) -> Moment {
        let idle_interval = match self.next {
            _ if self.is_checking => return Moment::NEVER,
            Next::AtOnce => return Moment::default(),
            Next::Retry(at) => return at,
            Next::Routine(idle_interval) => idle_interval,
        };
        let is_idle = !urgency.is_active && self.hears_hints;
        let routine = self.last_began + if is_idle { idle_interval } else { timing.renewal_interval() };
        match urgency.hold_back_end {
            // Ending a hold-back takes a check that began after its time was up.
            Some(end) if self.last_began < end => routine.min(end),
            Some(_) => routine.min(self.last_began + timing.renewal_interval() / 4),
            None => routine,
        }
    }

    pub fn is_routine(&self) -> bool {
        matches!(self.next, Next::Routine(_))
    }

    /// Brings a routine check forward.
    pub fn hasten(&mut self) {
        if self.is_routine() {
            self.next = Next::AtOnce;
        }
    }

    pub fn begin(&mut self, now: Moment) {
        (self.is_checking, self.last_began, self.next) = (true, now, Next::AtOnce);
    }

    /// Lets a routine check pass. The last confirmation stays as old as it is.
    pub fn skip(&mut self, now: Moment, idle_interval: Duration) {
        (self.last_began, self.last_good, self.next) = (now, now, Next::Routine(idle_interval));
    }

    pub fn fail(&mut self, now: Moment, timing: Timing, rng: &mut fastrand::Rng) {
        assert!(std::mem::take(&mut self.is_checking), "no check was begun");
        self.retry_later(now, timing, rng);
    }

    pub fn pass(&mut self, now: Moment, is_same_connection: bool, hears_hints: bool, idle_interval: Duration) {
        assert!(std::mem::take(&mut self.is_checking), "no check was begun");
        if !is_same_connection {
            self.connected = now;
        }
        let before = self.confirmed.map_or(0, |confirmation| confirmation.connection);
        let connection = if is_same_connection { before } else { before + 1 };
        self.confirmed = Some(Confirmation { started: self.last_began, connection });
        if self.connection == Connection::None {
            self.connection = Connection::Unused;
        }
        (self.hears_hints, self.last_good) = (hears_hints, self.last_began);
        self.next = Next::Routine(idle_interval);
    }

    pub fn on_reply(&mut self) {
        self.connection = Connection::Answering;
        if !matches!(self.next, Next::Retry(_)) {
            self.failures = 0;
        }
    }

    pub fn on_break(&mut self, now: Moment, timing: Timing, rng: &mut fastrand::Rng) {
        self.connection = Connection::None;
        self.retry_later(now, timing, rng);
    }

    fn retry_later(&mut self, now: Moment, timing: Timing, rng: &mut fastrand::Rng) {
        let most = (timing.renewal_interval() / 2).min(LONGEST_RETRY);
        self.next = Next::Retry(now + backoff(most / FIRST_RETRY_FRACTION, most, self.failures, rng));
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_of_a_new_connection_does_not_vouch_for_a_call_on_the_old_one() {
        let check = |checks: &mut CheckSchedule, at, is_same_connection| {
            checks.begin(Moment(at));
            checks.pass(Moment(at + 1), is_same_connection, true, Duration::ZERO);
        };
        let mut checks = CheckSchedule::default();
        check(&mut checks, 10, false);
        let at_send = checks.confirmation().unwrap();
        check(&mut checks, 20, true);
        assert_eq!(checks.vouching_for(at_send), Moment(20));
        check(&mut checks, 30, false);
        check(&mut checks, 40, true);
        assert_eq!(checks.vouching_for(at_send), Moment(10));
        assert_eq!([30, 32].map(|sent| checks.vouching_since(Moment(sent))), [None, Some(Moment(40))]);
    }
}
