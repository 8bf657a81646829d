//! Runs that are open while Redis is away.

use super::*;
use crate::setup::{FAST, SLOW};

#[test]
fn a_run_outlasts_a_failover_and_nothing_starts_beside_it() {
    play(&pods(3), &every(2), 24 * SECOND, |world| {
        world.until(8);
        world.inflict(Fault::Restart { server: 0, empty: true, until: world.now + 6 * SECOND });
        world.until(31);
        assert_eq!(world.runs()[0].outcome, Some(Outcome::Succeeded));
        assert_eq!(world.status(0, 0).unwrap().outcomes[&Outcome::Succeeded], 1);
    });
}

#[test]
fn a_run_with_no_retry_outlasts_its_lease_until_the_next_time() {
    play(&pods(2), &with_lease(2, every(20)), 16 * SECOND, |world| {
        let runner = world.until_next_run();
        world.cut_off(runner, 17);
        world.until(39);
        let outcomes = world.status(1 - runner, 0).unwrap().outcomes;
        assert_eq!(Vec::from_iter(outcomes), [(Outcome::Succeeded, 1)]);
    });
}

#[test]
fn a_slow_runner_stops_before_a_fast_rival_starts() {
    let agents = [SLOW, FAST].map(|clock_rate| AgentSetup { lease: LEASE, clock_rate });
    play(&Setup::scripted(&agents, 1.0), &with_lease(20, every(2)), 60 * SECOND, |world| {
        world.apply(Change::Readiness { agent: 1, is_ready: false });
        assert_eq!(world.until_next_run(), 0);
        world.apply(Change::Readiness { agent: 1, is_ready: true });
        world.until(10);
        world.cut_off(0, 30);
        assert_eq!(world.until_next_run(), 1);
        assert!(world.runs()[0].is_cut_off);
    });
}

#[test]
fn a_renewal_that_was_lost_with_its_server_is_waited_out() {
    play(&pods(2), &with_lease(12, every(2)), 60 * SECOND, |world| {
        let runner = world.until_next_run();
        world.until(8);
        world.inflict(Fault::Snapshot { server: 0 });
        world.cut_off(1 - runner, 10);
        world.until(18);
        world.cut_off(runner, 30);
        world.inflict(Fault::Failover { server: 0 });
        assert_eq!(world.until_next_run(), 1 - runner);
        assert!(world.runs()[0].is_cut_off);
    });
}

/// Redis takes a write from anyone, so only the lock says whether another pod has acted meanwhile.
#[test]
fn a_start_that_is_stored_after_its_lock_ran_out_is_taken_back() {
    play(&pods(2), &every(10), QUICK, |world| {
        world.apply(Change::Readiness { agent: 1, is_ready: false });
        world.until(20);
        world.until_write(0);
        world.cut_off(0, 8);
        world.until(39);
        assert_eq!(world.times_from(0), [10, 20, 30]);
    });
}
