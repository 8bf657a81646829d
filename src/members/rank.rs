//! The order in which members are offered work. Every agent computes the same one from the same list.
//!
//! It only says who tries first. Leases alone give safety.

use std::cmp::Reverse;
use std::time::Duration;

use super::Member;

/// How long a pod is outranked before it gives up its work, so that a readiness probe's blip moves nothing.
pub fn longest_blip(lease: Duration) -> Duration {
    (3 * lease).min(Duration::from_secs(15))
}

/// Rank, without the hash that breaks ties. The greater goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    is_active: bool,
    is_ready: bool,
    priority: i64,
}

impl Member {
    pub fn tier(&self) -> Tier {
        Tier { is_active: !self.standby, is_ready: self.ready, priority: self.priority }
    }
}

/// The members that may be given `subject`, best first.
///
/// Ties are broken by rendezvous hashing, so different subjects spread over the members, and one that
/// joins or leaves does not change the order of the rest.
pub fn rank<'a, T>(subject: &str, members: impl IntoIterator<Item = (T, &'a Member)>) -> Vec<T> {
    let mut ranked: Vec<_> = members.into_iter().filter(|(_, member)| !member.standby).collect();
    ranked.sort_by_cached_key(|(_, member)| Reverse((member.tier(), weight(subject, &member.name))));
    ranked.into_iter().map(|(id, _)| id).collect()
}

/// Compared between agents, so it must be the same in every version.
fn weight(subject: &str, member: &str) -> [u8; sha1_smol::DIGEST_LENGTH] {
    // Neither name holds a line break.
    sha1_smol::Sha1::from(format!("{subject}\n{member}")).digest().bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str, ready: bool, standby: bool, priority: i64) -> Member {
        Member { name: name.into(), ready, standby, priority, version: String::new() }
    }

    fn names<'a>(subject: &str, members: &'a [Member]) -> Vec<&'a str> {
        rank(subject, members.iter().map(|member| (member.name.as_str(), member)))
    }

    #[test]
    fn standby_is_never_ranked_and_readiness_goes_before_priority() {
        let members = [
            member("unready", false, false, 9),
            member("standby", true, true, 9),
            member("low", true, false, -1),
            member("high", true, false, 1),
        ];
        assert_eq!(names("leader", &members), ["high", "low", "unready"]);
    }

    #[test]
    fn subjects_spread_over_equals_and_one_leaving_moves_only_its_own() {
        let mut members: Vec<_> = (0..5).map(|pod| member(&format!("pod-{pod}"), true, false, 0)).collect();
        let mut firsts = std::collections::BTreeMap::<String, u32>::new();
        for subject in (0..1_000).map(|subject| subject.to_string()) {
            fastrand::Rng::with_seed(1).shuffle(&mut members);
            let mut all = names(&subject, &members);
            *firsts.entry(all[0].into()).or_default() += 1;
            all.retain(|name| *name != members[0].name);
            assert_eq!(names(&subject, &members[1..]), all);
        }
        assert!(firsts.len() == 5 && firsts.values().all(|count| (150..250).contains(count)), "{firsts:?}");
    }
}
