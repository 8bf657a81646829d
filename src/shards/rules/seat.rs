//! A pod's seat: the one lease that all of its shards rest on. Rule 16.

use std::rc::Rc;

use super::messages::{COORDINATOR, Report, SeatNumber, Session};
use super::watches::{Message, Watches};
use crate::protocol::wire::Priority;
use crate::protocol::{Acquire, AcquisitionId, LeaseClient, Moment, Token};

/// A seat that is held, and the messages that go with it.
pub struct Seated {
    lease: AcquisitionId,
    pub session: Session,
    pub term: Message<Token>,
    pub report: Message<Rc<Report>>,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Asking(AcquisitionId),
    Held(Box<Seated>),
    /// It has tried every seat.
    Resting {
        until: Moment,
    },
}

pub struct Seat {
    state: State,
    /// How many the group has.
    seats: u16,
    /// The one that is held, or is the next to try.
    number: SeatNumber,
    /// How many in a row were taken.
    refusals: u32,
}

impl Seat {
    pub fn new(client: &LeaseClient, seats: u16) -> Self {
        let number = SeatNumber((client.agent().0 % u64::from(seats)) as u16);
        Self { state: State::Idle, seats, number, refusals: 0 }
    }

    pub fn seated(&mut self) -> Option<&mut Seated> {
        if let State::Held(seated) = &mut self.state { Some(seated) } else { None }
    }

    pub fn session(&self) -> Option<Session> {
        if let State::Held(seated) = &self.state { Some(seated.session) } else { None }
    }

    /// The coordinator's, as last heard.
    pub fn term(&self) -> Option<Token> {
        if let State::Held(seated) = &self.state { seated.term.value } else { None }
    }

    pub fn lease(&self) -> Option<AcquisitionId> {
        match &self.state {
            State::Asking(lease) => Some(*lease),
            State::Held(seated) => Some(seated.lease),
            State::Idle | State::Resting { .. } => None,
        }
    }

    /// The moment up to which this pod's shards are its own, if that is still to come.
    pub fn deadline(&self, client: &LeaseClient, now: Moment) -> Option<Moment> {
        let State::Held(seated) = &self.state else { return None };
        client.grant(seated.lease, now).map(|grant| grant.deadline)
    }

    pub fn are_all_taken(&self) -> bool {
        self.refusals >= u32::from(self.seats)
    }

    pub fn next_wake(&self) -> Moment {
        if let State::Resting { until } = self.state { until } else { Moment::NEVER }
    }

    /// A seat that holds any shard `is_wanted`.
    pub fn advance(&mut self, client: &mut LeaseClient, watches: &mut Watches, now: Moment, is_wanted: bool) {
        if !is_wanted || (self.session().is_some() && self.deadline(client, now).is_none()) {
            self.release(client, watches);
        }
        match self.state {
            State::Asking(lease) => match client.grant(lease, now) {
                Some(grant) => self.sit(client, watches, lease, grant.token),
                None if client.is_acquiring_or_holding(lease) => {}
                None => self.try_next(now + client.timing().lease),
            },
            State::Resting { until } if until <= now => self.state = State::Idle,
            State::Idle | State::Held(_) | State::Resting { .. } => {}
        }
        if is_wanted && matches!(self.state, State::Idle) {
            let request = Acquire::renewed(self.number.name()).with_priority(Priority::High);
            self.state = State::Asking(client.acquire(now, request));
        }
    }

    fn sit(&mut self, client: &mut LeaseClient, watches: &mut Watches, lease: AcquisitionId, token: Token) {
        let (term, report) = (watches.watch(client, COORDINATOR.into()), watches.watch(client, self.number.name()));
        let session = Session { seat: self.number, token };
        (self.state, self.refusals) = (State::Held(Box::new(Seated { lease, session, term, report })), 0);
    }

    fn try_next(&mut self, next_round: Moment) {
        self.number = SeatNumber((self.number.0 + 1) % self.seats);
        self.refusals += 1;
        let ends_round = self.refusals.is_multiple_of(self.seats.into());
        self.state = if ends_round { State::Resting { until: next_round } } else { State::Idle };
    }

    fn release(&mut self, client: &mut LeaseClient, watches: &mut Watches) {
        if let Some(lease) = self.lease() {
            client.release(lease);
        }
        if let State::Held(seated) = std::mem::take(&mut self.state) {
            watches.forget(client, &seated.term);
            watches.forget(client, &seated.report);
        }
        self.refusals = 0;
    }
}
