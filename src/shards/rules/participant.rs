//! A pod's part in sharing: its callers, the plans that they follow, and its report.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caller::{Caller, Kind};
use super::grants::{Count, Grants, Shard};
use super::messages::{CallerId, Owner, Plan, Report, plan_name};
use super::seat::Seat;
use super::watches::{Message, Watches};
use crate::members::Member;
use crate::protocol::wire::Name;
use crate::protocol::{LeaseClient, Moment, Token};

/// Each has a plan for the agent to follow, and series in its metrics.
pub const MOST_SETS: usize = 64;
/// Each is in the pod's report.
pub const MOST_CALLERS: usize = 1_024;

/// The pod, as it is now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub member: Member,
    pub may_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this pod already asks for {MOST_SETS} sets of shards")]
    TooManySets,
    #[error("this pod already has {MOST_CALLERS} callers that ask for shards")]
    TooManyCallers,
    #[error("no more pods of this group can ask for shards")]
    NoSeat,
    #[error("the set has {} shards, as that is the count that most pods ask for", .0.0)]
    OtherCount(Count),
}

/// What a caller is told.
#[derive(Clone, Debug)]
pub struct Holding {
    pub shards: Grants,
    /// It may work on them until then.
    pub deadline: Moment,
    pub refusal: Option<Refusal>,
}

/// Differs whenever a caller would be told something new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct News {
    revision: u64,
    deadline: Option<Moment>,
}

/// This pod's part in one set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetStatus {
    pub name: Name,
    /// The one in force, as far as this pod knows.
    pub count: Count,
    pub owned: usize,
    /// How many no pod of the group owns. Those that are moving are among them.
    pub unowned: usize,
    pub callers: usize,
    /// A caller here asks for another count.
    pub refused: bool,
    /// How many shards this pod has been given in all.
    pub taken: u64,
}

/// It outlasts its callers, so that the metrics show a set that has lost them all.
struct Set {
    plan: Message<Plan>,
    first_count: Count,
    taken: u64,
}

pub struct Participant {
    pub seat: Seat,
    pod: Pod,
    /// A pod that stops being Ready is reported as Ready until then.
    ready_until: Moment,
    callers: BTreeMap<CallerId, Caller>,
    sets: BTreeMap<Name, Set>,
    last_caller: u64,
    /// A caller has changed since the last report.
    has_changed: bool,
}

impl Participant {
    pub fn new(seat: Seat) -> Self {
        let (pod, ready_until, callers, sets) = Default::default();
        Self { seat, pod, ready_until, callers, sets, last_caller: 0, has_changed: false }
    }

    pub fn set_pod(&mut self, now: Moment, pod: Pod, blip: Duration) {
        self.ready_until = if pod.member.ready { Moment::NEVER } else { self.ready_until.min(now + blip) };
        self.pod = pod;
    }

    pub fn poller(&self, set: &str, count: Count) -> Option<CallerId> {
        let is_it = |caller: &Caller| caller.kind == Kind::Polls && caller.count == count && *caller.set == *set;
        self.callers.iter().find(|(_, caller)| is_it(caller)).map(|(id, _)| *id)
    }

    pub fn join(
        &mut self,
        client: &mut LeaseClient,
        watches: &mut Watches,
        caller: Caller,
    ) -> Result<CallerId, Refusal> {
        if self.callers.len() >= MOST_CALLERS {
            return Err(Refusal::TooManyCallers);
        }
        if !self.sets.contains_key(&caller.set) {
            self.make_room(client, watches)?;
            let plan = watches.watch(client, plan_name(&caller.set));
            self.sets.insert(caller.set.clone(), Set { plan, first_count: caller.count, taken: 0 });
        }
        self.last_caller += 1;
        self.callers.insert(CallerId(self.last_caller), caller);
        self.has_changed = true;
        Ok(CallerId(self.last_caller))
    }

    fn make_room(&mut self, client: &mut LeaseClient, watches: &mut Watches) -> Result<(), Refusal> {
        if self.sets.len() == MOST_SETS {
            let idle = self.sets.extract_if(.., |set, _| is_idle(&self.callers, set)).next();
            let (_, idle) = idle.ok_or(Refusal::TooManySets)?;
            watches.forget(client, &idle.plan);
        }
        Ok(())
    }

    /// The caller has stopped all work.
    pub fn leave(&mut self, id: CallerId) {
        self.has_changed |= self.callers.remove(&id).is_some();
    }

    /// Rule 16: no promise outlasts the seat.
    pub fn tell(&mut self, client: &LeaseClient, now: Moment, id: CallerId) -> Holding {
        let caller = self.callers.get_mut(&id).expect("the caller has not left");
        // Any promise ends before this.
        caller.leaves_at = now + client.timing().lease;
        let refusal = caller.refused_for.map(Refusal::OtherCount);
        let refusal = refusal.or(self.seat.are_all_taken().then_some(Refusal::NoSeat));
        match self.seat.deadline(client, now) {
            Some(deadline) => Holding { shards: caller.tell(deadline), deadline, refusal },
            None => Holding { shards: Grants::default(), deadline: now, refusal },
        }
    }

    pub fn news(&self, client: &LeaseClient, now: Moment, id: CallerId) -> Option<News> {
        Some(News { revision: self.callers.get(&id)?.revision, deadline: self.seat.deadline(client, now) })
    }

    /// Work on those shards, held under `token`, has stopped.
    pub fn confirm(&mut self, set: &str, token: Token, shards: &[Shard]) {
        for caller in self.callers.values_mut().filter(|caller| *caller.set == *set) {
            shards.iter().for_each(|shard| caller.confirm(*shard, token));
            self.has_changed = true;
        }
    }

    pub fn holds_any(&self) -> bool {
        self.callers.values().any(|caller| caller.holds() > 0)
    }

    /// Whether it follows plans, but has no seat and so hears of no term.
    pub fn is_bystander(&self) -> bool {
        !self.sets.is_empty() && self.seat.session().is_none()
    }

    /// A bystander goes by `term_seen`. The plan of any other term is out of date.
    pub fn statuses(&self, term_seen: Option<Token>) -> Vec<SetStatus> {
        let term = if self.is_bystander() { term_seen } else { self.seat.term() };
        let status = |(name, set): (&Name, &Set)| {
            let callers = self.callers.values().filter(|caller| caller.set == *name);
            let count = set.plan.value.as_ref().map_or(set.first_count, |plan| plan.count);
            let given = set.plan.value.as_ref().filter(|plan| Some(plan.term) == term).map_or(0, Plan::given);
            SetStatus {
                name: name.clone(),
                count,
                unowned: usize::from(count.0).saturating_sub(given),
                owned: callers.clone().map(Caller::holds).sum(),
                callers: callers.clone().count(),
                refused: callers.clone().any(|caller| caller.refused_for.is_some()),
                taken: set.taken,
            }
        };
        self.sets.iter().map(status).collect()
    }

    pub fn advance(&mut self, client: &mut LeaseClient, watches: &mut Watches, now: Moment) {
        self.has_changed |= self.callers.extract_if(.., |_, caller| caller.leaves_at <= now).count() > 0;
        self.follow_plans(client);
        for caller in self.callers.values_mut() {
            self.has_changed |= !self.pod.may_work && caller.withdraw(|_, _| true);
            self.has_changed |= caller.expire(now);
        }
        let session = self.seat.session();
        let is_wanted = (self.pod.may_work && !self.callers.is_empty()) || self.holds_any();
        self.seat.advance(client, watches, now, is_wanted);
        if self.seat.session() != session {
            self.callers.values_mut().for_each(Caller::clear);
        }
        self.report(client, now);
    }

    pub fn next_wake(&self, now: Moment) -> Moment {
        let own = [self.seat.next_wake(), self.ready_until].into_iter().filter(|at| *at > now);
        self.callers.values().map(Caller::next_wake).chain(own).min().unwrap_or(Moment::NEVER)
    }

    /// Rule 18: only a plan of the term that the pod has last heard of counts.
    fn follow_plans(&mut self, client: &LeaseClient) {
        let is_new_term = self.seat.seated().is_some_and(|seated| seated.term.update(client));
        let seated = self.seat.session().zip(self.seat.term());
        for (name, set) in &mut self.sets {
            if (set.plan.update(client) || is_new_term)
                && let (Some(plan), Some((session, term))) = (&set.plan.value, seated)
                && term == plan.term
            {
                for (&id, caller) in self.callers.iter_mut().filter(|(_, caller)| caller.set == *name) {
                    let share = plan.shares.iter().find(|share| share.owner == Owner { session, caller: id });
                    set.taken += caller.follow(share, plan.count) as u64;
                }
                self.has_changed = true;
            }
        }
    }

    /// Also writes it again if the register has come to hold anything else.
    fn report(&mut self, client: &mut LeaseClient, now: Moment) {
        let Some(seated) = self.seat.seated() else { return };
        let was_overwritten = seated.report.update(client);
        let member = Member { ready: now < self.ready_until, ..self.pod.member.clone() };
        let (session, term, may_work) = (seated.session, seated.term.value, self.pod.may_work);
        let is_same_pod = |last: &Report| {
            (last.session, last.term, last.may_work, &last.member) == (session, term, may_work, &member)
        };
        if !self.has_changed && !was_overwritten && seated.report.value.as_deref().is_some_and(is_same_pod) {
            return;
        }
        self.has_changed = false;
        let callers = self.callers.iter().map(|(id, caller)| (*id, caller.report())).collect();
        let idle_sets = self.sets.keys().filter(|set| is_idle(&self.callers, set)).cloned().collect();
        let report = Some(Rc::new(Report { session, term, member, may_work, callers, idle_sets }));
        if report != seated.report.value {
            seated.report.write(client, session.token.0, report);
        }
    }
}

fn is_idle(callers: &BTreeMap<CallerId, Caller>, set: &Name) -> bool {
    callers.values().all(|caller| caller.set != *set)
}
