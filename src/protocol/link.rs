//! An agent's dealings with one server: what waits to be sent, and when to check and call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Id;
use super::copies::{self, Copies};
use super::crowd::Crowd;
use super::epoch::EpochTracker;
use super::time::{Micros, Moment, Timing};
use super::wire::{Name, Op, Record};

/// Past this, the oldest give-backs for an absent server are left to expire there.
const MOST_GIVE_BACKS: usize = 32_768;

/// The result of asking afresh who the primary is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// There is a connection to the primary. `notices` says whether it hears what is published.
    Primary {
        notices: bool,
    },
    Failed,
}

/// Who leads, by one server or by a majority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObservedLeader {
    pub record: Record,
    pub until: Moment,
}

/// Queues share each call evenly, so that none can starve another.
#[derive(Clone, Copy)]
pub enum Queue {
    Asks,
    Renewals,
    WriteBacks,
}

/// What the answer to an op belongs to.
pub enum Sent {
    Acquisition { id: Id, owner: u64 },
    WriteBack(Id),
    CopyWriteBack(copies::Key),
    CopyRead,
    PendingCommand(Id),
    Register { name: Name, with_text: bool },
    GiveBack(Op),
}

pub struct Call {
    pub sent: Moment,
    pub ops: Vec<Sent>,
}

#[derive(Default)]
pub struct Link {
    pub history: EpochTracker,
    pub crowd: Crowd,
    pub copies: Copies,
    pub sighting: Option<ObservedLeader>,
    pub queues: [BTreeSet<Id>; 3],
    /// Write-backs to try again at the next beat.
    pub deferred: Vec<Id>,
    pub give_backs: VecDeque<Op>,
    /// Registers to read, and whether to send their text.
    pub notes: BTreeMap<Name, bool>,
    /// A call is due even with no ops, to see the history and the leader.
    pub look: bool,
    /// The server has yet to hear that the agent leaves.
    pub is_leaving: bool,
    pub look_at: Option<Moment>,
    pub call: Option<Call>,
    pub connected: bool,
    pub answering: bool,
    /// The start of the last successful check of the connection in use.
    pub checked: Moment,
    /// The same, or when a later check was skipped. It proves nothing.
    vouched: Moment,
    pub notices: bool,
    pub failures: u32,
    checking: bool,
    check_started: Moment,
    /// The longest pause after the last check. An active agent checks sooner.
    idle_beat: Micros,
    retry_at: Option<Moment>,
    /// Until then, a request that was given up on may still arrive and be granted.
    doubt_until: Moment,
    /// Give-backs to repeat once that cannot happen.
    echoes: Vec<Op>,
}

impl Link {
    pub fn enqueue(&mut self, queue: Queue, id: Id) {
        self.queues[queue as usize].insert(id);
    }

    pub fn dequeue(&mut self, id: Id) -> bool {
        self.queues.iter_mut().fold(false, |found, queue| queue.remove(&id) | found)
    }

    pub fn retry_deferred(&mut self) {
        // They may be refused for the whole hold-back, so they must not count as write-backs, which prolong it.
        self.queues[Queue::Renewals as usize].extend(self.deferred.drain(..));
        self.copies.retry_deferred();
    }

    pub fn is_writing_back(&self) -> bool {
        !self.queues[Queue::WriteBacks as usize].is_empty() || self.copies.is_writing_back()
    }

    /// Whether the call in flight has an op for the acquisition `id`.
    pub fn carries(&self, id: Id) -> bool {
        let mut ops = self.call.iter().flat_map(|call| &call.ops);
        ops.any(|sent| matches!(sent, Sent::Acquisition { id: carried, .. } if *carried == id))
    }

    pub fn give_back(&mut self, op: Op) {
        if self.give_backs.len() == MOST_GIVE_BACKS {
            self.give_backs.pop_front();
        }
        self.give_backs.push_back(op);
    }

    pub fn gave_back(&mut self, op: Op, sent: Moment) {
        if sent < self.doubt_until && self.echoes.len() < MOST_GIVE_BACKS {
            self.echoes.push(op);
        }
    }

    pub fn sync_note(&mut self, name: &Name, with_text: bool) {
        *self.notes.entry(name.clone()).or_default() |= with_text;
    }

    /// Whether the server answers and was found to be the primary within a lease.
    pub fn is_up(&self, now: Moment, timing: Timing) -> bool {
        self.answering && now < self.vouched + timing.lease
    }

    /// Whether nothing that other agents wait for is still to be stored.
    pub fn is_flushed(&self) -> bool {
        self.call.is_none()
            && self.give_backs.is_empty()
            && !self.is_writing_back()
            && !self.is_leaving
            && !self.notes.values().any(|text| *text)
    }

    pub fn wants_call(&mut self, now: Moment) -> bool {
        if self.look_at.take_if(|at| *at <= now).is_some() {
            self.look = true;
        }
        if now >= self.doubt_until {
            self.give_backs.extend(self.echoes.drain(..));
        }
        let work =
            !self.give_backs.is_empty() || !self.notes.is_empty() || self.queues.iter().any(|queue| !queue.is_empty());
        self.connected && self.call.is_none() && (self.look || work || self.copies.has_work())
    }

    fn check_due(&self, active: bool, timing: Timing) -> Moment {
        if self.checking {
            return Moment::NEVER;
        }
        if let Some(at) = self.retry_at {
            return at;
        }
        if !self.connected {
            return Moment::default();
        }
        let beat = if active || !self.notices { timing.beat().min(self.idle_beat) } else { self.idle_beat };
        // Ending a hold-back takes a check that began after its time was up.
        let hold_back = self.history.hold_back_end().map_or(Moment::NEVER, |end| {
            if self.check_started < end { end } else { self.check_started + timing.beat() / 4 }
        });
        hold_back.min(self.check_started + beat)
    }

    pub fn check_now(&mut self) {
        self.idle_beat = 0;
    }

    /// Lets an idle agent's routine check pass, if it is in a crowd that has a leader.
    pub fn skip_check(&mut self, now: Moment, timing: Timing, rng: &mut fastrand::Rng) -> bool {
        let routine = self.connected && self.retry_at.is_none() && self.idle_beat > 0;
        let led = self.history.hold_back_end().is_none() && self.sighting.as_ref().is_some_and(|seen| now < seen.until);
        let skips = self.crowd.may_skip_check()
            && !self.copies.is_copier()
            && routine
            && led
            && self.check_due(false, timing) <= now;
        if skips {
            (self.check_started, self.vouched, self.idle_beat, self.look) = (now, now, timing.idle_beat(rng), true);
            self.crowd.count_check(true);
        }
        skips
    }

    pub fn start_check(&mut self, now: Moment, active: bool, timing: Timing) -> bool {
        let due = self.check_due(active, timing) <= now;
        if due {
            (self.checking, self.check_started, self.retry_at) = (true, now, None);
        }
        due
    }

    pub fn end_check(&mut self, now: Moment, checked: Checked, timing: Timing, rng: &mut fastrand::Rng) {
        self.checking = false;
        self.look = true;
        match checked {
            Checked::Primary { notices } => {
                (self.connected, self.notices, self.retry_at) = (true, notices, None);
                (self.checked, self.vouched) = (self.check_started, self.check_started);
                self.crowd.count_check(false);
                self.idle_beat = timing.idle_beat(rng);
            }
            Checked::Failed => self.retry_later(now, timing, rng),
        }
    }

    pub fn answered(&mut self) {
        self.answering = true;
        if self.retry_at.is_none() {
            self.failures = 0;
        }
    }

    /// The connection is gone, and with it the answer to anything `sent` on it.
    pub fn broke(&mut self, now: Moment, sent: Option<Moment>, timing: Timing, rng: &mut fastrand::Rng) {
        (self.connected, self.answering) = (false, false);
        if let Some(sent) = sent {
            self.doubt_until = sent + 2 * timing.timeout();
        }
        self.retry_later(now, timing, rng);
    }

    fn retry_later(&mut self, now: Moment, timing: Timing, rng: &mut fastrand::Rng) {
        let most = (timing.beat() / 2).min(2_000_000);
        self.retry_at = Some(now + Timing::backoff(most / 64, most, self.failures, rng));
        self.failures = self.failures.saturating_add(1);
    }

    pub fn next_wake(&self, active: bool, timing: Timing) -> Moment {
        let echo = if self.echoes.is_empty() { Moment::NEVER } else { self.doubt_until };
        [self.look_at, self.crowd.turn]
            .into_iter()
            .flatten()
            .fold(self.check_due(active, timing).min(echo), Moment::min)
    }
}
