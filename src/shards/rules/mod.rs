//! The rules of shards, as a state machine on top of the lease client. Nothing here does I/O or reads a clock.
//!
//! Each pod that asks holds one lease, its *seat*, however many shards it has. One of them is the *coordinator*. It
//! reads each pod's *report*, and writes a *plan* for each set. `docs/safety.md` says why a shard has one owner.
//!
//! | To check | Read |
//! | --- | --- |
//! | That no promise outlasts a seat or a move | `seat`, `caller`, `participant` |
//! | That only a free shard is given out | `coordinator`, `table` |

mod caller;
mod coordinator;
mod grants;
mod messages;
mod participant;
mod seat;
mod table;
mod watches;

use std::collections::BTreeSet;

pub use grants::{Count, Grants, Shard};
pub use messages::{COORDINATOR, CallerId, Plan};
pub use participant::{Holding, News, Pod, Refusal, SetStatus};
pub use watches::Message;

use crate::members::longest_blip;
use crate::protocol::{AcquisitionId, Event, LeaseClient, Moment, Token};
use crate::transaction::Lock;
use caller::{Caller, Kind};
use coordinator::Coordinator;
use participant::Participant;
use seat::Seat;
use watches::Watches;

/// How many pods of a group can ask for shards. A coordinator accounts for each seat, so all agents must agree on this.
pub const SEATS: u16 = 256;

/// Of a pod's exchanges with its own coordinator. A few settle them, unless garbage has a version that none can pass.
const MOST_ROUNDS: usize = 16;

/// Its driver calls [`Self::advance`] after each change, when [`Self::is_woken_by`] an event, and by the time it returns.
pub struct Sharing {
    participant: Participant,
    /// The coordinator's lease. Every pod with a seat waits for it.
    candidacy: Lock,
    coordinator: Option<Coordinator>,
    seats: u16,
    watches: Watches,
    /// All that the rules hold or wait for.
    leases: BTreeSet<AcquisitionId>,
}

impl Sharing {
    pub fn new(client: &LeaseClient, seats: u16) -> Self {
        let (candidacy, coordinator, watches, leases) = Default::default();
        Self { participant: Participant::new(Seat::new(client, seats)), candidacy, coordinator, seats, watches, leases }
    }

    pub fn open_stream(&mut self, client: &mut LeaseClient, set: &str, count: Count) -> Result<CallerId, Refusal> {
        self.participant.join(client, &mut self.watches, Caller::new(set.into(), count, Kind::Stream))
    }

    /// The caller has stopped all work, so its shards are free at once.
    pub fn close_stream(&mut self, id: CallerId) {
        self.participant.leave(id);
    }

    /// The caller that stands for this pod's polls, if there is one.
    pub fn poller(&self, set: &str, count: Count) -> Option<CallerId> {
        self.participant.poller(set, count)
    }

    pub fn add_poller(&mut self, client: &mut LeaseClient, set: &str, count: Count) -> Result<CallerId, Refusal> {
        self.participant.join(client, &mut self.watches, Caller::new(set.into(), count, Kind::Polls))
    }

    /// What this returns is a promise: those shards do not move before its deadline, unless the caller confirms.
    /// The caller stays for a lease from now. It must not have left.
    pub fn tell(&mut self, client: &LeaseClient, now: Moment, id: CallerId) -> Holding {
        self.participant.tell(client, now, id)
    }

    /// None once the caller has left.
    pub fn news(&self, client: &LeaseClient, now: Moment, id: CallerId) -> Option<News> {
        self.participant.news(client, now, id)
    }

    pub fn confirm(&mut self, set: &str, token: Token, shards: &[Shard]) {
        self.participant.confirm(set, token, shards);
    }

    /// The agent must not leave its group while it does.
    pub fn holds_any(&self) -> bool {
        self.participant.holds_any()
    }

    /// Whether the pod has asked for shards, and has no seat now.
    pub fn is_bystander(&self) -> bool {
        self.participant.is_bystander()
    }

    /// A bystander needs `term_seen`: the token with which [`COORDINATOR`] was last seen to be held.
    pub fn statuses(&self, term_seen: Option<Token>) -> Vec<SetStatus> {
        self.participant.statuses(term_seen)
    }

    /// Follows a set's plan without joining it, until [`Self::forget_plan`].
    pub fn watch_plan(&mut self, client: &mut LeaseClient, set: &str) -> Message<Plan> {
        self.watches.watch(client, messages::plan_name(set))
    }

    pub fn forget_plan(&mut self, client: &mut LeaseClient, plan: &Message<Plan>) {
        self.watches.forget(client, plan);
    }

    pub fn is_woken_by(&self, event: &Event) -> bool {
        match event {
            Event::Held(id, _) | Event::Lost(id, _) | Event::Taken(id, _) | Event::Full(id) => self.leases.contains(id),
            Event::RegisterChanged(name) => messages::is_message(name),
            Event::Answered(..) => false,
        }
    }

    /// Returns when it must next be called.
    pub fn advance(&mut self, client: &mut LeaseClient, now: Moment, pod: Pod) -> Moment {
        client.advance(now);
        self.participant.set_pod(now, pod, longest_blip(client.timing().lease));
        // No event tells of this agent's own writes.
        let is_settled = (0..MOST_ROUNDS).any(|_| {
            self.participant.advance(client, &mut self.watches, now);
            !self.coordinate(client, now)
        });
        let retry = if is_settled { Moment::NEVER } else { now + client.timing().renewal_interval() };
        let locks = || self.coordinator.iter().flat_map(Coordinator::locks).chain([self.candidacy]);
        self.leases = locks().filter_map(Lock::id).chain(self.participant.seat.lease()).collect();
        locks().map(Lock::next_wake).fold(self.participant.next_wake(now).min(retry), Moment::min)
    }

    /// Returns whether it has written anything.
    fn coordinate(&mut self, client: &mut LeaseClient, now: Moment) -> bool {
        let is_seated = self.participant.seat.session().is_some();
        let term = self.candidacy.poll(client, now).map(|grant| grant.token).filter(|_| is_seated);
        if let Some(ended) = self.coordinator.take_if(|coordinator| Some(coordinator.term) != term) {
            ended.end(client, &mut self.watches);
        }
        self.candidacy.want(is_seated, client, now, &COORDINATOR.into());
        let Some(term) = term else { return false };
        let start = || Coordinator::new(client, &mut self.watches, term, self.seats);
        self.coordinator.get_or_insert_with(start).advance(client, &mut self.watches, now)
    }
}
