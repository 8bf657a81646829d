//! One wrong time of day, on a pod or on Redis.

use super::*;

const FIVE_MINUTES: i64 = 300 * SECOND as i64;

/// The first pod's clock jumps ahead while the second is down, so that nothing outvotes it until `returns`.
fn leave_a_fast_pod_alone(world: &mut World, returns: u64) {
    world.until(11);
    world.inflict(Fault::Exit { agent: 1, until: returns * SECOND });
    world.until(13);
    world.set_clock(0, FIVE_MINUTES);
}

#[test]
fn a_pod_that_is_outvoted_takes_no_runs() {
    play(&pods(2), &every(2), QUICK, |world| {
        world.set_clock(1, FIVE_MINUTES);
        world.until(19);
        assert_eq!(world.times_from(10), [10, 12, 14, 16, 18]);
        assert!(world.runs().iter().all(|run| run.agent == 0));
    });
}

#[test]
fn what_a_lone_fast_pod_skipped_runs_after_all_and_what_it_ran_does_not() {
    play(&pods(2), &every(10), QUICK, |world| {
        leave_a_fast_pod_alone(world, 15);
        world.until(325);
        let expected = [10, 310].into_iter().chain((20..=300).step_by(10)).chain([320]);
        assert_eq!(world.times_from(0), Vec::from_iter(expected));
    });
}

#[test]
fn but_not_the_times_of_a_pause() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.until(11);
        world.order(0, Order::Pause);
        leave_a_fast_pod_alone(world, 35);
        world.until(31);
        world.order(0, Order::Resume);
        world.until(45);
        assert_eq!(world.times_from(0), [10, 40]);
    });
}

#[test]
fn nor_those_of_a_suspension() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.until(11);
        (0..2).for_each(|agent| world.edit(agent, Some(Definition { suspend: true, ..catching_up(10) })));
        leave_a_fast_pod_alone(world, 35);
        world.until(31);
        (0..2).for_each(|agent| world.edit(agent, Some(catching_up(10))));
        world.until(45);
        assert_eq!(world.times_from(0), [10, 40]);
    });
}

#[test]
fn nor_those_before_a_new_schedule() {
    play(&pods(2), &every(20), QUICK, |world| {
        leave_a_fast_pod_alone(world, 32);
        world.until(31);
        (0..2).for_each(|agent| world.edit(agent, Some(catching_up(7))));
        world.until(45);
        // Multiples of seven seconds since 1970.
        assert_eq!(world.times_from(0), [300, 320, 34, 41]);
    });
}

#[test]
fn a_job_starts_from_its_true_age_when_a_slow_clock_is_put_right() {
    play(&pods(1), &catching_up(2), QUICK, |world| {
        world.set_clock(0, -FIVE_MINUTES);
        world.until(1);
        world.set_clock(0, 0);
        world.until(9);
        assert_eq!(world.times_from(i64::MIN), [2, 4, 6, 8]);
    });
}

#[test]
fn a_lone_slow_pod_that_dies_in_a_run_does_not_silence_the_job() {
    play(&pods(1), &with_lease(7, every(10)), 3 * SECOND, |world| {
        world.until(15);
        world.set_clock(0, -DAY);
        world.order(0, Order::Run { at: None, force: false });
        world.until_next_run();
        world.crash(0, 1);
        world.set_clock(0, 0);
        world.until(35);
        assert_eq!(world.times_from(30), [30]);
    });
}

/// The absent pod stays on the list with its offset from before the step. With Redis's clock, that outvotes the other.
#[test]
fn a_pod_that_goes_by_a_stepped_redis_does_not_end_a_pause_too_early() {
    play(&pods(2), &catching_up(2), QUICK, |world| {
        world.until(11);
        world.order(0, Order::Pause);
        world.until(13);
        world.cut_off(1, 15);
        world.inflict(Fault::Step { server: 0, by: -DAY });
        world.until(25);
        world.order(0, Order::Resume);
        world.until(39);
        assert!(world.times_from(11).ends_with(&[34, 36, 38]), "{:?}", world.times_from(11));
    });
}

#[test]
fn a_pod_that_died_before_a_step_of_redis_does_not_outvote_the_others_for_long() {
    play(&pods(2), &every(2), QUICK, |world| {
        world.until(13);
        world.crash(1, 1);
        world.inflict(Fault::Step { server: 0, by: -DAY });
        world.until(39);
        assert_eq!(world.times_from(34), [34, 36, 38]);
    });
}

#[test]
fn a_step_of_redis_alone_does_not_cut_a_reservation_short() {
    play(&pods(2), &with_lease(2, every(20)), 19 * SECOND, |world| {
        let runner = world.until_next_run();
        // The other pod then reads a new renewal while the runner's old offset makes its own clock look wrong.
        world.cut_off(1 - runner, 2);
        world.wait(SECOND);
        world.cut_off(runner, 19);
        world.inflict(Fault::Step { server: 0, by: DAY });
        world.until(32);
        world.order(1 - runner, Order::Run { at: None, force: false });
        world.until(39);
        assert_eq!(world.times_from(0), [20]);
    });
}

#[test]
fn a_retry_that_was_planned_by_a_stepped_redis_is_not_too_late() {
    play(&pods(2), &Definition { retries: 1, ..every(20) }, 10 * SECOND, |world| {
        world.jobs.plan.apps.outcomes = vec![Outcome::Failed];
        let runner = world.until_next_run();
        world.cut_off(1 - runner, 14);
        world.inflict(Fault::Step { server: 0, by: -DAY });
        world.until(45);
        assert!(world.times_from(0).starts_with(&[20, 20]), "{:?}", world.times_from(0));
    });
}
