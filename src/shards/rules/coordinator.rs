//! One term of the pod that gives shards out. It trusts nothing that an earlier term stored. Rule 18.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::messages::{COORDINATOR, Owner, Plan, Report, SeatNumber, TOKENS, plan_name};
use super::table::{Asker, Table};
use super::watches::{Message, Watches};
use crate::protocol::wire::Name;
use crate::protocol::{LeaseClient, Moment, Token};
use crate::transaction::Lock;

/// What this term knows of a seat's holder.
enum Occupant {
    /// It may hold anything.
    Unknown,
    /// The coordinator has held the seat under this token, so every earlier holder has stopped.
    Gone(Token),
    /// It has answered this term, and so takes nothing more from another.
    Reported(Rc<Report>),
}

struct SeatWatch {
    occupant: Occupant,
    report: Message<Rc<Report>>,
    /// Waits for the seat while another may have it. Getting it is the proof that the other has stopped.
    lock: Lock,
}

impl SeatWatch {
    fn reported(&self) -> Option<&Rc<Report>> {
        if let Occupant::Reported(report) = &self.occupant { Some(report) } else { None }
    }

    fn advance(&mut self, client: &mut LeaseClient, now: Moment, term: Token) {
        if self.report.update(client)
            && let Some(report) = self.report.value.clone().filter(|report| report.term == Some(term))
            && self.is_latest_holder(report.session.token)
        {
            self.occupant = Occupant::Reported(report);
        }
        if let Some(grant) = self.lock.poll(client, now) {
            self.occupant = Occupant::Gone(grant.token);
        }
        self.lock.want(!matches!(self.occupant, Occupant::Gone(_)), client, now, &self.report.name);
    }

    fn is_latest_holder(&self, token: Token) -> bool {
        match &self.occupant {
            Occupant::Unknown => true,
            Occupant::Gone(proof) => token > *proof,
            Occupant::Reported(report) => token >= report.session.token,
        }
    }
}

struct Set {
    table: Table,
    plan: Message<Plan>,
    /// Its last plan is for no callers.
    is_idle: bool,
}

pub struct Coordinator {
    pub term: Token,
    announcement: Message<Token>,
    seats: Vec<SeatWatch>,
    sets: BTreeMap<Name, Set>,
    /// The sets whose plan may have to change.
    stale: BTreeSet<Name>,
    /// A token above all that have been given out. It is fetched ahead, so that a move need not wait for it.
    next_token: Option<Token>,
    token_lock: Lock,
}

impl Coordinator {
    pub fn new(client: &mut LeaseClient, watches: &mut Watches, term: Token, seats: u16) -> Self {
        let announcement = watches.watch(client, COORDINATOR.into());
        let seats = (0..seats).map(|seat| SeatWatch {
            occupant: Occupant::Unknown,
            report: watches.watch(client, SeatNumber(seat).name()),
            lock: Lock::Idle,
        });
        let (sets, stale, next_token, token_lock) = Default::default();
        Self { term, announcement, seats: seats.collect(), sets, stale, next_token, token_lock }
    }

    pub fn locks(&self) -> impl Iterator<Item = Lock> {
        self.seats.iter().map(|seat| seat.lock).chain([self.token_lock])
    }

    /// Its lease must be held at `now`. Returns whether it has written anything.
    pub fn advance(&mut self, client: &mut LeaseClient, watches: &mut Watches, now: Moment) -> bool {
        self.announcement.update(client);
        let announces = self.announcement.value != Some(self.term);
        if announces {
            self.announcement.write(client, self.term.0, Some(self.term));
        }
        self.watch_seats(client, now);
        self.stale.extend(self.sets.iter_mut().filter_map(|(name, set)| set.plan.update(client).then(|| name.clone())));
        if let Some(grant) = self.token_lock.poll(client, now) {
            self.next_token = Some(grant.token);
            self.token_lock.release(client);
        }
        let knows_all = self.seats.iter().all(|seat| !matches!(seat.occupant, Occupant::Unknown));
        let has_planned = knows_all && self.write_plans(client, watches);
        self.forget_idle_sets(client, watches);
        self.token_lock.want(self.next_token.is_none(), client, now, &TOKENS.into());
        announces || has_planned
    }

    pub fn end(mut self, client: &mut LeaseClient, watches: &mut Watches) {
        watches.forget(client, &self.announcement);
        self.sets.values().for_each(|set| watches.forget(client, &set.plan));
        self.token_lock.release(client);
        for mut seat in self.seats {
            seat.lock.release(client);
            watches.forget(client, &seat.report);
        }
    }

    fn watch_seats(&mut self, client: &mut LeaseClient, now: Moment) {
        for seat in &mut self.seats {
            let before = seat.reported().cloned();
            seat.advance(client, now, self.term);
            let after = seat.reported();
            if before.as_ref() != after {
                let (before, after) = (before.as_deref(), after.map(Rc::as_ref));
                self.stale.extend(sets_that_differ(before, after).chain(sets_that_differ(after, before)));
            }
        }
    }

    fn write_plans(&mut self, client: &mut LeaseClient, watches: &mut Watches) -> bool {
        let Some(token) = self.next_token else { return false };
        let mut has_written = false;
        for name in std::mem::take(&mut self.stale) {
            let watch =
                || Set { table: Table::default(), plan: watches.watch(client, plan_name(&name)), is_idle: false };
            let set = self.sets.entry(name.clone()).or_insert_with(watch);
            set.plan.update(client);
            let askers = askers(&self.seats, &name);
            // A plan that is written blind may have a lower version than the stored one.
            set.is_idle = set.plan.is_loaded && askers.is_empty();
            if !set.plan.is_loaded {
                self.stale.insert(name);
                continue;
            }
            let last_count = set.plan.value.as_ref().map(|plan| plan.count);
            let Some(last_count) = last_count.or(askers.first().map(|asker| asker.caller.count)) else { continue };
            let plan = Some(set.table.plan(&name, &askers, last_count, self.term, token));
            if plan != set.plan.value {
                set.plan.write(client, token.0, plan);
                has_written = true;
            }
            if set.table.has_given_under(token) {
                self.next_token = None;
            }
        }
        has_written
    }

    /// Forgetting a register also drops a write that has yet to go out.
    fn forget_idle_sets(&mut self, client: &mut LeaseClient, watches: &mut Watches) {
        let is_done = |_: &Name, set: &mut Set| set.is_idle && client.is_register_stored(&set.plan.name);
        for (_, set) in self.sets.extract_if(.., is_done).collect::<Vec<_>>() {
            watches.forget(client, &set.plan);
        }
    }
}

/// In the order of their seats.
fn askers<'a>(seats: &'a [SeatWatch], set: &str) -> Vec<Asker<'a>> {
    let of_pod = |pod: &'a Rc<Report>| {
        let owner = |caller| Owner { session: pod.session, caller };
        pod.callers.iter().map(move |(id, caller)| Asker { owner: owner(*id), pod, caller })
    };
    seats.iter().filter_map(SeatWatch::reported).flat_map(of_pod).filter(|asker| *asker.caller.set == *set).collect()
}

/// The sets in `one` of which `other` says something else.
fn sets_that_differ(one: Option<&Report>, other: Option<&Report>) -> impl Iterator<Item = Name> {
    let is_same_pod = |one: &Report, other: &Report| {
        (one.session, one.may_work, &one.member) == (other.session, other.may_work, &other.member)
    };
    let other = other.filter(|other| one.is_some_and(|one| is_same_pod(one, other)));
    let callers = one.into_iter().flat_map(|one| &one.callers);
    let differing = callers.filter(move |(id, caller)| other.and_then(|other| other.callers.get(id)) != Some(caller));
    let idle = one.filter(|_| other.is_none()).into_iter().flat_map(|one| &one.idle_sets);
    differing.map(|(_, caller)| &caller.set).chain(idle).cloned()
}
