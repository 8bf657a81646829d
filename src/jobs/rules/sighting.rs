//! Another pod's open run, and when it may be given up for lost.

use std::time::Duration;

use super::clocks::{Clocks, TOLERANCE};
use super::record::Reservation;
use crate::protocol::Moment;
use crate::schedule::between;

/// A reservation, timed on this pod's own clock from when it first saw that renewal.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub reservation: Reservation,
    /// The run shows as unknown from then on.
    pub is_silent: Moment,
    ends: Moment,
}

impl Sighting {
    pub fn new(reservation: Reservation, now: Moment, clocks: Clocks) -> Self {
        // A pod that has just started must not wait out a whole day again. It takes two wrong clocks to cut this short.
        let age = between(reservation.at, clocks.own).min(between(reservation.redis_at, clocks.redis));
        let left = |millis| Duration::from_millis(millis).saturating_sub(age.saturating_sub(TOLERANCE));
        let lease = Duration::from_millis(reservation.lease_ms);
        Self {
            reservation,
            is_silent: now + left(reservation.lease_ms),
            ends: now + left(reservation.length_ms).max(lease),
        }
    }

    /// Its runner's deadline has passed by then, if the record still has this renewal.
    ///
    /// A loss may have taken a later renewal, which was stored before `last_loss_over`.
    pub fn is_over(&self, last_loss_over: Moment) -> Moment {
        self.ends.max(last_loss_over + Duration::from_millis(self.reservation.lease_ms))
    }
}
