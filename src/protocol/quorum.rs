//! The one way that servers' answers are counted. A single server is a quorum of one. Rule 7.

use super::wire::Record;

#[derive(Clone, Copy)]
pub struct Quorum {
    pub servers: usize,
}

impl Quorum {
    /// The fewest servers that make one.
    pub fn majority(self) -> usize {
        self.servers / 2 + 1
    }

    pub fn is_majority(self, count: usize) -> bool {
        count >= self.majority()
    }

    /// Whether so many have said no that the rest cannot be a majority.
    pub fn rules_out_majority(self, count: usize) -> bool {
        !self.is_majority(self.servers - count)
    }

    /// The highest value that a majority reaches, given one value at most from each server.
    pub fn reached<T: Ord + Copy>(self, values: impl Iterator<Item = T> + Clone) -> Option<T> {
        let is_reached = |floor: &T| self.is_majority(values.clone().filter(|value| value >= floor).count());
        values.clone().filter(is_reached).max()
    }

    /// The record whose owner a majority names, and the highest value that a majority gives with that owner.
    /// One server's holder alone may be a rival's losing attempt, which will be given back.
    pub fn agreed<'a, T: Ord + Copy>(
        self,
        answers: impl Iterator<Item = (&'a Record, T)> + Clone,
    ) -> Option<(&'a Record, T)> {
        let agreeing = answers.clone().filter_map(|(record, _)| {
            let same_owner = answers.clone().filter(|(other, _)| other.owner == record.owner);
            Some((record, self.reached(same_owner.map(|(_, value)| value))?))
        });
        agreeing.max_by_key(|(record, _)| record.token)
    }
}

/// Some of a quorum's servers, by their place in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Servers(u16);

impl Servers {
    pub fn set(&mut self, server: usize, is_member: bool) {
        if is_member {
            self.0 |= 1 << server;
        } else {
            self.0 &= !(1 << server);
        }
    }

    pub fn contains(self, server: usize) -> bool {
        self.0 & (1 << server) != 0
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_counts_only_as_far_as_a_majority_reaches_it() {
        let (three, four) = (Quorum { servers: 3 }, Quorum { servers: 4 });
        assert_eq!(three.reached([9, 1, 5].into_iter()), Some(5));
        assert_eq!(three.reached([9].into_iter()), None);
        assert_eq!(four.reached([9, 1, 5].into_iter()), Some(1));
        assert!(four.rules_out_majority(2) && !three.rules_out_majority(1));
    }
}
