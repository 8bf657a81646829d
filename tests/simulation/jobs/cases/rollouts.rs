//! Definitions that change, go and return.

use super::*;
use crate::jobs::time_of_day;

#[test]
fn a_changed_schedule_starts_from_the_change() {
    play(&pods(2), &catching_up(20), QUICK, |world| {
        world.until(31);
        (0..2).for_each(|agent| world.edit(agent, Some(catching_up(3))));
        world.until(37);
        assert_eq!(world.times_from(0), [20, 33, 36]);
    });
}

#[test]
fn a_job_that_is_removed_over_its_time_does_not_run_it_when_it_returns() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.until(15);
        (0..2).for_each(|agent| world.edit(agent, None));
        world.until(25);
        (0..2).for_each(|agent| world.edit(agent, Some(catching_up(10))));
        world.until(35);
        assert_eq!(world.times_from(0), [10, 30]);
    });
}

#[test]
fn a_time_that_passes_while_every_pod_is_down_runs_afterwards() {
    play(&pods(2), &every(10), QUICK, |world| {
        world.until(15);
        (0..2).for_each(|agent| world.crash(agent, 8));
        world.until(35);
        assert_eq!(world.times_from(0), [10, 20, 30]);
    });
}

#[test]
fn a_job_that_is_removed_while_its_start_is_being_stored_does_not_start() {
    play(&pods(1), &every(10), QUICK, |world| {
        world.until(19);
        world.until_write(0, None);
        world.edit(0, None);
        world.until(25);
        assert_eq!(world.times_from(0), [10]);
    });
}

/// The old record has a request that is still to run.
#[test]
fn a_failover_does_not_bring_back_the_record_of_a_removed_job() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.until(15);
        world.order(0, Order::Run { at: every(10).schedule.latest(time_of_day(world.now)), force: false });
        world.until_write(0, None);
        world.wait(world.setup.delay + 10);
        world.inflict(Fault::Snapshot { server: 0 });
        world.until(16);
        (0..2).for_each(|agent| world.edit(agent, None));
        world.until(18);
        world.inflict(Fault::Failover { server: 0 });
        world.until(32);
        (0..2).for_each(|agent| world.edit(agent, Some(catching_up(10))));
        world.until(45);
        assert_eq!(world.times_from(0), [10, 10, 40]);
    });
}

/// On a quorum, the server that says whether the members have changed may not hear of an edit.
#[test]
fn a_stale_list_of_members_does_not_make_two_definitions_fight() {
    let quorum = Setup { server_clock_rates: vec![1.0; 3], ..pods(2) };
    play(&quorum, &every(20), QUICK, |world| {
        world.until(22);
        world.inflict(Fault::Cut { agent: 1, server: Some(0), directions: [true, false], until: world.now + LEASE });
        world.edit(1, Some(every(3)));
        world.until(31);
        assert_eq!(world.times_from(0), [20, 24, 27, 30]);
    });
}

#[test]
fn nor_does_it_make_a_job_that_returns_be_dropped_again_and_again() {
    let quorum = Setup { server_clock_rates: vec![1.0; 3], ..pods(2) };
    play(&quorum, &every(3), QUICK, |world| {
        world.until(13);
        (0..2).for_each(|agent| world.edit(agent, None));
        world.until(22);
        world.inflict(Fault::Cut { agent: 1, server: Some(0), directions: [true, false], until: world.now + LEASE });
        world.edit(1, Some(every(3)));
        world.until(31);
        assert_eq!(world.times_from(14), [24, 27, 30]);
    });
}
