//! The promise for shards, judged by what the callers were told. It excuses nothing.

use std::collections::{BTreeMap, BTreeSet};

use tenure::protocol::Token;
use tenure::shards::rules::{CallerId, Count, Grants, Shard};

use crate::referee::ROUNDING;
use crate::world::Time;

/// One caller, in one process of one agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worker {
    pub agent: usize,
    pub life: u32,
    pub caller: CallerId,
}

#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub worker: Worker,
    pub count: Count,
    pub token: Token,
    pub until: Time,
    /// The caller has said that it stopped.
    is_confirmed: bool,
}

impl Promise {
    fn is_live(&self, now: Time) -> bool {
        !self.is_confirmed && self.until > now + ROUNDING
    }
}

/// All that was said of one set.
#[derive(Default)]
pub struct Ledger {
    /// The last for each shard.
    promises: BTreeMap<Shard, Promise>,
    highest_tokens: BTreeMap<Count, Token>,
    pub grants: usize,
    pub count_changes: usize,
    count: Option<Count>,
}

/// What a caller has just been told.
pub struct Told<'a> {
    pub worker: Worker,
    pub count: Count,
    pub shards: &'a Grants,
    pub until: Time,
}

impl Ledger {
    pub fn on_told(&mut self, now: Time, told: Told, must_tokens_rise: bool) -> Result<(), String> {
        let Told { worker, count, shards, until } = told;
        for (shard, token) in shards.iter() {
            let promise = Promise { worker, count, token, until, is_confirmed: false };
            let last = self.promises.get(&shard);
            if !last.is_some_and(|last| (last.worker, last.token, last.is_confirmed) == (worker, token, false)) {
                self.check_grant(now, shard, promise, must_tokens_rise)?;
            }
            self.promises.insert(shard, promise);
        }
        Ok(())
    }

    fn check_grant(&mut self, now: Time, shard: Shard, new: Promise, must_tokens_rise: bool) -> Result<(), String> {
        if shard.0 >= new.count.0 {
            return Err(format!("{shard:?} is not one of {:?}", new.count));
        }
        let mut rivals = self.live(now).filter(|(other, promise)| *other == shard || promise.count != new.count);
        if let Some(rival) = rivals.next() {
            return Err(format!("at {now}, {shard:?} as {new:?} overlaps {rival:?}"));
        }
        drop(rivals);
        let under_other_counts = self.highest_tokens.iter().filter(|(count, _)| **count != new.count);
        let earlier = under_other_counts.map(|(_, token)| *token).chain(self.promises.get(&shard).map(|old| old.token));
        if must_tokens_rise && earlier.max() >= Some(new.token) {
            return Err(format!("at {now}, {shard:?} as {new:?} is not above all earlier tokens"));
        }
        let highest = self.highest_tokens.entry(new.count).or_insert(new.token);
        *highest = new.token.max(*highest);
        self.grants += 1;
        self.count_changes += usize::from(self.count.replace(new.count).is_some_and(|last| last != new.count));
        Ok(())
    }

    pub fn on_stopped(&mut self, is_it: impl Fn(Shard, &Promise) -> bool) {
        for (shard, promise) in &mut self.promises {
            promise.is_confirmed |= is_it(*shard, promise);
        }
    }

    pub fn live(&self, now: Time) -> impl Iterator<Item = (Shard, Promise)> {
        self.promises.iter().map(|(shard, promise)| (*shard, *promise)).filter(move |(_, promise)| promise.is_live(now))
    }

    /// Whether each shard of `count` is worked on by one of `pods`, and their shares differ by one at most.
    pub fn is_even(&self, now: Time, count: Count, pods: &BTreeSet<usize>) -> bool {
        let of_pod = |pod: &usize| {
            self.live(now).filter(|(_, promise)| promise.worker.agent == *pod && promise.count == count).count()
        };
        let shares: Vec<_> = pods.iter().map(of_pod).collect();
        let least = usize::from(count.0) / pods.len();
        shares.iter().sum::<usize>() == usize::from(count.0)
            && shares.iter().all(|share| (least..=least + 1).contains(share))
    }
}
