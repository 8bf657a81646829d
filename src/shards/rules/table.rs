//! The coordinator's account of one set: who may be holding each shard, and what should move. Rule 18.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::grants::{Count, Grants, Shard};
use super::messages::{CallerReport, Owner, Plan, Report, Share};
use crate::members::rank;
use crate::protocol::Token;

/// A caller of this set, by its pod's last report.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub owner: Owner,
    pub pod: &'a Report,
    pub caller: &'a CallerReport,
}

#[derive(Clone, Copy)]
struct Assignment {
    owner: Owner,
    token: Token,
    /// It is no longer in the plan, and its owner has yet to let go.
    is_moving: bool,
}

/// A shard that is missing here is held by nobody, and nobody will take it under an earlier plan.
#[derive(Default)]
pub struct Table(BTreeMap<Shard, Assignment>);

impl Table {
    /// Works out the next plan. `askers` must be complete. What it gives out, it gives under `token`.
    pub fn plan(&mut self, set: &str, askers: &[Asker], last: Count, term: Token, token: Token) -> Plan {
        self.take_reports(askers);
        let workers = workers(askers);
        let count = self.vote(&workers, last);
        let entitled: Vec<_> = workers.into_iter().filter(|asker| asker.caller.count == count).collect();
        let quotas = self.quotas(set, &entitled, count);
        self.withdraw_beyond(&quotas);
        if self.is_only_held_under(count, askers) {
            self.give(&quotas, count, token);
        }
        Plan { term, count, shares: self.shares(askers) }
    }

    pub fn has_given_under(&self, token: Token) -> bool {
        self.0.values().any(|assignment| assignment.token == token)
    }

    /// A caller may hold what it reports, and what it was given and has not yet accounted for.
    fn take_reports(&mut self, askers: &[Asker]) {
        let seen: BTreeMap<_, _> = askers.iter().map(|asker| (asker.owner, asker.caller.seen)).collect();
        let before = self.0.clone();
        self.0.retain(|_, given| seen.get(&given.owner).is_some_and(|seen| *seen < Some(given.token)));
        for &Asker { owner, caller, .. } in askers {
            for (shard, token) in caller.kept.iter() {
                let is_moving = before.get(&shard).is_some_and(|known| known.token == token && known.is_moving);
                self.0.insert(shard, Assignment { owner, token, is_moving });
            }
            let moving = caller.moving.iter();
            self.0.extend(moving.map(|(shard, token)| (shard, Assignment { owner, token, is_moving: true })));
        }
    }

    /// The count that most pods ask for. At a tie nothing moves.
    fn vote(&self, workers: &[Asker], last: Count) -> Count {
        let kept = self.kept();
        let mut votes = BTreeMap::<Count, (BTreeSet<_>, bool)>::new();
        for asker in workers {
            let (pods, is_in_use) = votes.entry(asker.caller.count).or_default();
            pods.insert(asker.owner.session);
            *is_in_use |= kept.contains_key(&asker.owner);
        }
        let winner = votes.iter().max_by_key(|(count, (pods, is_in_use))| (pods.len(), *is_in_use, **count == last));
        winner.map_or(last, |(count, _)| *count)
    }

    /// Shares the set evenly among the pods, and each pod's part among its callers.
    fn quotas(&self, set: &str, entitled: &[Asker], count: Count) -> BTreeMap<Owner, usize> {
        let kept = self.kept();
        let kept_by = |asker: &Asker| kept.get(&asker.owner).copied().unwrap_or(0);
        let pods = entitled.chunk_by(|one, other| one.owner.session == other.owner.session);
        // Rank spreads the odd shards of different sets over different pods.
        let pods = rank(set, pods.map(|callers| (callers, &callers[0].pod.member)));
        let of_pods = split(count.0.into(), pods, |callers| callers.iter().map(kept_by).sum());
        let of_callers = of_pods.flat_map(|(callers, quota)| split(quota, callers.to_vec(), kept_by));
        of_callers.map(|(asker, quota)| (asker.owner, quota)).collect()
    }

    /// The newest go first, so that a rolling update passes the same few shards along and leaves the rest.
    fn withdraw_beyond(&mut self, quotas: &BTreeMap<Owner, usize>) {
        let mut kept: Vec<_> = self.0.values_mut().filter(|assignment| !assignment.is_moving).collect();
        kept.sort_by_key(|assignment| (assignment.owner, assignment.token));
        for of_one in kept.chunk_by_mut(|one, other| one.owner == other.owner) {
            let quota = quotas.get(&of_one[0].owner).copied().unwrap_or(0);
            of_one.iter_mut().skip(quota).for_each(|assignment| assignment.is_moving = true);
        }
    }

    /// Two counts number the same work differently, so one must be let go entirely before the next begins.
    fn is_only_held_under(&self, count: Count, askers: &[Asker]) -> bool {
        let others: BTreeSet<_> =
            askers.iter().filter(|asker| asker.caller.count != count).map(|asker| asker.owner).collect();
        !self.0.values().any(|assignment| others.contains(&assignment.owner))
    }

    fn give(&mut self, quotas: &BTreeMap<Owner, usize>, count: Count, token: Token) {
        let kept = self.kept();
        let free: Vec<_> = count.shards().filter(|shard| !self.0.contains_key(shard)).collect();
        let lacks =
            |(owner, quota): (&Owner, &usize)| std::iter::repeat_n(*owner, quota - kept.get(owner).unwrap_or(&0));
        for (shard, owner) in free.into_iter().zip(quotas.iter().flat_map(lacks)) {
            self.0.insert(shard, Assignment { owner, token, is_moving: false });
        }
    }

    fn shares(&self, askers: &[Asker]) -> Vec<Share> {
        let empty = |asker: &Asker| {
            let pod = asker.pod.member.name.as_str().into();
            (asker.owner, Share { owner: asker.owner, pod, shards: Grants::default(), newest: None })
        };
        let mut shares: BTreeMap<_, _> = askers.iter().map(empty).collect();
        for (&shard, &Assignment { owner, token, is_moving }) in &self.0 {
            let share = shares.get_mut(&owner).expect("only askers hold shards");
            share.newest = share.newest.max(Some(token));
            if !is_moving {
                share.shards.push(shard, token);
            }
        }
        shares.into_values().collect()
    }

    /// How many shards each owner has that are not moving.
    fn kept(&self) -> BTreeMap<Owner, usize> {
        let mut kept = BTreeMap::new();
        for assignment in self.0.values().filter(|assignment| !assignment.is_moving) {
            *kept.entry(assignment.owner).or_default() += 1;
        }
        kept
    }
}

/// An unready pod works only while no Ready one asks.
fn workers<'a>(askers: &[Asker<'a>]) -> Vec<Asker<'a>> {
    let able = askers.iter().copied().filter(|asker| asker.pod.may_work);
    let is_any_ready = able.clone().any(|asker| asker.pod.member.ready);
    able.filter(|asker| asker.pod.member.ready == is_any_ready).collect()
}

/// Divides `total` into parts that differ by one at most. Those who have most get the larger, so that fewest move.
fn split<T>(total: usize, mut takers: Vec<T>, has: impl Fn(&T) -> usize) -> impl Iterator<Item = (T, usize)> {
    takers.sort_by_cached_key(|taker| Reverse(has(taker)));
    let parts = takers.len();
    takers
        .into_iter()
        .enumerate()
        .map(move |(place, taker)| (taker, total / parts + usize::from(place < total % parts)))
}
