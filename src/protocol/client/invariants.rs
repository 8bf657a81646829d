//! What holds of a client between any two steps. The simulation asserts it after each.

use std::collections::BTreeSet;

use super::LeaseClient;
use super::Timer;
use crate::protocol::acquisition::{Acquisition, Grant, MayHold, Phase};
use crate::protocol::ids::AcquisitionId;
use crate::protocol::time::Moment;
use crate::protocol::wire::{Kind, Wait};

impl LeaseClient {
    /// Call after [`Self::advance`]. It takes time in proportion to all that the agent holds.
    pub fn assert_invariants(&self, now: Moment) {
        for (&id, acquisition) in &self.acquisitions {
            self.assert_acquisition(now, id, acquisition);
        }
        for (&id, own) in &self.own {
            assert!(own.deadline <= own.kept.ends, "Rule 4: a fixed lease is written back for all that was promised");
            assert!(self.own_ends.contains(&(own.kept.ends, id)));
            assert!(self.quorum.is_majority(own.stored_on.count()), "Rule 7: a majority stored it");
        }
        self.assert_indexes();
        self.assert_nothing_outlives_its_request();
    }

    fn assert_acquisition(&self, now: Moment, id: AcquisitionId, acquisition: &Acquisition) {
        let timer = self.timers.get(Timer::Acquisition(id));
        let place = self.lines.get(&acquisition.request.name).and_then(|line| line.binary_search(&id).ok());
        for server in &acquisition.votes {
            assert!(server.ack().is_none() || server.may_hold != MayHold::No, "Rule 2: what is stored is given back");
        }
        match acquisition.phase {
            Phase::Queued => assert!(place > Some(0) && timer.is_none(), "only the first of a line asks"),
            Phase::Resting | Phase::Trying { .. } => {
                assert_eq!(place, (acquisition.request.wait != Wait::No).then_some(0), "the first of a line asks");
                let is_idle = acquisition.phase == Phase::Resting;
                assert!(
                    !is_idle || (timer.is_some() && acquisition.acks().count() == 0),
                    "a rest holds nothing, and ends"
                );
            }
            Phase::Held { grant, .. } => {
                assert!(acquisition.request.kind == Kind::Renewed && place.is_none());
                assert_eq!(timer, Some(grant.deadline), "Rule 1: the deadline ends it");
                self.assert_deadline(now, grant);
            }
        }
    }

    fn assert_deadline(&self, now: Moment, grant: Grant) {
        assert!(now < grant.deadline, "Rule 1: nothing is held past its deadline");
        let checks = self.links.iter().filter_map(|link| link.checks.last_confirmed());
        let checked = self.quorum.reached(checks).expect("Rule 7: a majority was checked");
        assert!(grant.deadline <= checked + self.timing.usable(), "Rule 1: the deadline dates from a check");
    }

    fn assert_indexes(&self) {
        let renewed = self.acquisitions.iter().filter_map(|(id, acquisition)| Some((acquisition.grant()?.token, *id)));
        let held: BTreeSet<_> = renewed.chain(self.own.iter().map(|(id, own)| (own.grant().token, *id))).collect();
        assert_eq!(held, self.by_token);
        let highest = held.last().map(|(token, _)| *token);
        assert!(highest <= self.highest_token, "Rule 6: each call carries the highest token that is held");
        for (_, id) in &self.listed {
            assert!(held.contains(&(self.held(*id).1.token, *id)));
        }
    }

    fn assert_nothing_outlives_its_request(&self) {
        assert_eq!(self.own_ends.len(), self.own.len());
        for timer in self.timers.all() {
            let is_needed = match timer {
                Timer::Acquisition(id) => self.acquisitions.contains_key(&id),
                Timer::Command(id) => self.commands.contains_key(&id),
            };
            assert!(is_needed, "{timer:?} is left over");
        }
        for outbox in self.links.iter().map(|link| &link.outbox) {
            assert!(outbox.commands.iter().all(|id| self.commands.contains_key(id)));
            let mut queued = [&outbox.urgent, &outbox.attempts, &outbox.renewals].into_iter().flatten();
            assert!(queued.all(|id| self.acquisitions.contains_key(id)));
        }
        assert!(self.lines.values().flatten().chain(&self.candidacy).all(|id| self.acquisitions.contains_key(id)));
    }
}
