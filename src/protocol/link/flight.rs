//! The calls that are on their way to one server, and when another may follow them.
//!
//! One call must not keep Redis busy for long, so a long round trip is filled with several. They share a
//! connection, and their replies are taken in the order in which they were sent.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{MemberUpdate, Sent};
use crate::protocol::checks::Confirmation;
use crate::protocol::ids::{AcquisitionId, CommandId};
use crate::protocol::time::{Moment, Timing};

/// About what a full call costs Redis. Closer calls would only queue there.
const SPACING: Duration = Duration::from_millis(2);
/// So that Redis can work on one while the agent reads the other's reply.
const FEWEST_CALLS: usize = 2;
/// Fills a round trip of 60 ms.
const MOST_CALLS: usize = 32;
/// A reply is late if it has queued for a round trip and this fraction of the timeout.
const QUEUEING_PER_TIMEOUT: u32 = 32;
/// The least of this many stands for the network's round trip.
const ROUND_TRIPS_KEPT: usize = 8;

/// A run of the script.
pub struct Call {
    pub sent: Moment,
    /// The last check when it was sent.
    pub confirmation: Confirmation,
    pub member_update: Option<MemberUpdate>,
    pub ops: Vec<Sent>,
    /// It left work behind.
    pub is_full: bool,
    /// No other was in flight when it was sent.
    pub is_first: bool,
}

/// What has one op at most in flight, as its next op depends on the answer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Acquisition(AcquisitionId),
    Command(CommandId),
}

impl Subject {
    fn of(sent: &Sent) -> Option<Self> {
        match *sent {
            Sent::Attempt { id, .. } => Some(Self::Acquisition(id)),
            Sent::Command(id) => Some(Self::Command(id)),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct InFlight {
    calls: VecDeque<Call>,
    /// With whether its turn came again meanwhile.
    subjects: BTreeMap<Subject, bool>,
    /// Those whose turn was put off, and can now be taken.
    pub resumed: Vec<Subject>,
    /// Of the last calls that had none ahead of them.
    round_trips: VecDeque<Duration>,
    /// How many more than the fewest the server has shown that it can answer in time.
    headroom: usize,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn carries(&self, subject: Subject) -> bool {
        self.subjects.contains_key(&subject)
    }

    /// Whether a copier's read or write-back awaits its answer.
    pub fn is_copying(&self) -> bool {
        // They are the last ops of a call.
        self.calls.iter().any(|call| matches!(call.ops.last(), Some(Sent::CopyRead | Sent::CopyWriteBack(_))))
    }

    /// Notes that the call being filled has an op for `subject`. If one is in flight already, returns false
    /// and puts this one off.
    pub fn admit(&mut self, subject: Subject) -> bool {
        !*self.subjects.entry(subject).and_modify(|is_put_off| *is_put_off = true).or_insert(false)
    }

    /// When a call may be sent under `confirmation`, unless it must wait for a reply.
    pub fn opens_at(&self, confirmation: Confirmation) -> Option<Moment> {
        let Some(last) = self.calls.back() else { return Some(Moment::default()) };
        let has_room = self.calls.len() < FEWEST_CALLS + self.headroom;
        let pause = if last.is_full { Duration::ZERO } else { SPACING };
        (has_room && last.confirmation.shares_connection_with(confirmation)).then_some(last.sent + pause)
    }

    /// Whether a reply usually comes before another call could follow.
    pub fn is_near(&self) -> bool {
        self.round_trip() < SPACING
    }

    pub fn push(&mut self, call: Call) {
        self.calls.push_back(call);
    }

    /// The oldest call, whose reply has come.
    pub fn take_answered(&mut self, now: Moment, timing: Timing) -> Call {
        let call = self.take().expect("a reply follows a call");
        self.adjust_headroom(now.since(call.sent), call.is_first, timing);
        call
    }

    /// For a new connection, as a server that has just come back has every agent's write-backs to store.
    pub fn start_slowly(&mut self) {
        self.headroom = 0;
    }

    pub fn take_all(&mut self) -> Vec<Call> {
        self.start_slowly();
        std::iter::from_fn(|| self.take()).collect()
    }

    fn take(&mut self) -> Option<Call> {
        let call = self.calls.pop_front()?;
        for subject in call.ops.iter().filter_map(Subject::of) {
            if self.subjects.remove(&subject) == Some(true) {
                self.resumed.push(subject);
            }
        }
        Some(call)
    }

    /// Lets more calls overlap while replies come in time, up to what fills the round trip.
    fn adjust_headroom(&mut self, took: Duration, is_first: bool, timing: Timing) {
        if is_first {
            self.round_trips.push_front(took);
            self.round_trips.truncate(ROUND_TRIPS_KEPT);
        }
        let round_trip = self.round_trip();
        let is_late = took > 2 * round_trip + timing.timeout() / QUEUEING_PER_TIMEOUT;
        let useful = (round_trip.div_duration_f32(SPACING) as usize).min(MOST_CALLS - FEWEST_CALLS);
        self.headroom = if is_late { self.headroom.saturating_sub(1) } else { self.headroom + 1 }.min(useful);
    }

    fn round_trip(&self) -> Duration {
        self.round_trips.iter().min().copied().unwrap_or_default()
    }
}
