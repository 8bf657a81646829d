//! One timer at most for each key.

use std::collections::{BTreeMap, BTreeSet};

use super::time::Moment;

pub struct Timers<K> {
    moments: BTreeMap<K, Moment>,
    in_order: BTreeSet<(Moment, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { moments: BTreeMap::new(), in_order: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    pub fn set(&mut self, key: K, at: Moment) {
        self.clear(key.clone());
        self.moments.insert(key.clone(), at);
        self.in_order.insert((at, key));
    }

    pub fn clear(&mut self, key: K) {
        if let Some(at) = self.moments.remove(&key) {
            self.in_order.remove(&(at, key));
        }
    }

    pub fn get(&self, key: K) -> Option<Moment> {
        self.moments.get(&key).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = K> {
        self.moments.keys().cloned()
    }

    pub fn next(&self) -> Option<Moment> {
        self.in_order.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<K> {
        let (_, key) = self.in_order.first().filter(|(at, _)| *at <= now)?.clone();
        self.clear(key.clone());
        Some(key)
    }
}
