//! Definitions that change, go and return.

use super::*;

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
