//! The coordinator's account of one set: who may be holding each shard, and what should move. Rule 19.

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

#[cfg(test)]
mod tests {
    use super::super::messages::{CallerId, SeatNumber, Session};
    use super::*;
    use crate::members::Member;

    /// Pods with one caller each, which follow every plan at once.
    #[derive(Default)]
    struct Group {
        table: Table,
        pods: BTreeMap<u16, (Report, CallerReport)>,
        token: u64,
    }

    impl Group {
        fn join(&mut self, pod: u16, count: Count) {
            let (session, member) =
                (Session { seat: SeatNumber(pod), token: Token(1) }, Member::new(&pod.to_string(), true));
            let (seen, kept, moving) = Default::default();
            let report =
                Report { session, term: None, member, may_work: true, callers: BTreeMap::new(), idle_sets: Vec::new() };
            self.pods.insert(pod, (report, CallerReport { set: "set".into(), count, seen, kept, moving }));
        }

        /// One plan withdraws, and the next gives. Returns how many shards have moved.
        fn settle(&mut self, set: &str) -> usize {
            let before = Token(self.token);
            for _ in 0..2 {
                self.token += 1;
                let owner = |pod: &Report| Owner { session: pod.session, caller: CallerId(1) };
                let askers: Vec<_> =
                    self.pods.values().map(|(pod, caller)| Asker { owner: owner(pod), pod, caller }).collect();
                for share in self.table.plan(set, &askers, Count(1), Token(1), Token(self.token)).shares {
                    let (_, caller) = self.pods.get_mut(&share.owner.session.seat.0).unwrap();
                    (caller.kept, caller.seen) = (share.shards, caller.seen.max(share.newest));
                }
            }
            self.pods.values().flat_map(|(_, caller)| caller.kept.iter()).filter(|(_, token)| *token > before).count()
        }

        fn share(&self, pod: u16) -> usize {
            self.pods[&pod].1.kept.iter().count()
        }
    }

    #[test]
    fn shares_differ_by_one_at_most_and_only_the_share_of_the_pod_that_comes_or_goes_moves() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [1, 2, 16, 200, 1_000].map(Count) {
            let mut group = Group::default();
            for pod in 0..100 {
                let leaver =
                    rng.choice(group.pods.keys().copied()).filter(|_| group.pods.len() > 1 && rng.u8(..3) == 0);
                if let Some(leaver) = leaver {
                    let share = group.share(leaver);
                    group.pods.remove(&leaver);
                    assert_eq!(group.settle("set"), share);
                } else {
                    group.join(pod, count);
                    assert_eq!(group.settle("set"), usize::from(count.0) / group.pods.len());
                }
                let shares: Vec<_> = group.pods.keys().map(|pod| group.share(*pod)).collect();
                assert_eq!(shares.iter().sum::<usize>(), usize::from(count.0));
                assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1);
            }
        }
    }

    #[test]
    fn a_rolling_update_with_a_surge_leaves_each_pod_its_oldest_shards_until_its_turn() {
        let mut group = Group::default();
        (0..10).for_each(|pod| group.join(pod, Count(110)));
        group.settle("set");
        let first = Token(group.token);
        for old in 0..9 {
            group.join(100 + old, Count(110));
            group.settle("set");
            group.pods.remove(&old);
            group.settle("set");
            assert_eq!(group.pods[&9].1.kept.iter().filter(|(_, token)| *token <= first).count(), 10);
        }
    }

    #[test]
    fn sets_of_one_shard_spread_over_the_pods() {
        let owner_of = |set: u32| {
            let mut group = Group::default();
            (0..3).for_each(|pod| group.join(pod, Count(1)));
            group.settle(&set.to_string());
            (0..3).find(|pod| group.share(*pod) == 1)
        };
        assert_eq!((0..30).filter_map(owner_of).collect::<BTreeSet<_>>().len(), 3);
    }
}
