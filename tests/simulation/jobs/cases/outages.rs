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

/// A first attempt also waits to hear whether an older agent has claimed its time. A retry waits only for its write.
#[test]
fn a_retry_does_not_start_before_it_is_stored() {
    play(&pods(2), &Definition { retries: 1, ..every(20) }, QUICK, |world| {
        world.jobs.plan.apps.outcomes = vec![Outcome::Failed];
        let first = world.until_next_run();
        world.wait(2 * QUICK);
        world.until_write(1 - first, Some(12));
        world.until(39);
        let attempts: Vec<_> = world.runs().iter().map(|run| (run.attempt, run.agent)).collect();
        assert_eq!(attempts, [(1, first), (2, first)]);
    });
}

#[test]
fn a_run_that_succeeded_during_an_outage_is_not_retried_after_it() {
    play(&pods(3), &with_lease(7, Definition { retries: 1, ..every(20) }), SECOND, |world| {
        let runner = world.until_next_run();
        world.wait(QUICK);
        (0..3).for_each(|agent| world.cut_off(agent, 12));
        world.until(39);
        assert_eq!(world.times_from(0), [20]);
        assert_eq!(Vec::from_iter(world.status(runner, 0).unwrap().outcomes), [(Outcome::Succeeded, 1)]);
    });
}
