//! Orders whose writes or answers are held up.

use super::*;
use crate::jobs::time_of_day;
use crate::network::Mishap;

#[test]
fn a_request_whose_answer_is_lost_runs_once_though_another_comes_between() {
    play(&pods(2), &every(10), QUICK, |world| {
        world.until(21);
        let run_at = |second| Order::Run { at: every(10).schedule.latest(time_of_day(second * SECOND)), force: false };
        world.order(0, run_at(10));
        world.until_write(0);
        world.cut(0, [false, true], 15);
        world.until(33);
        world.order(1, run_at(20));
        world.until(39);
        assert_eq!(world.times_from(0), [10, 20, 10, 30, 20]);
    });
}

#[test]
fn a_resume_that_was_given_up_on_does_not_undo_a_later_pause() {
    play(&pods(2), &every(20), QUICK, |world| {
        world.until(21);
        world.order(0, Order::Pause);
        world.until(22);
        world.order(0, Order::Resume);
        world.wait(10);
        world.agents[0].mishap = Some(Mishap::LateRequest { gives_up_after: LEASE, arrives_after: 2 * LEASE });
        world.until_write(0);
        world.crash(0, 1);
        world.until(29);
        world.order(1, Order::Pause);
        world.until(45);
        assert_eq!(world.times_from(0), [20]);
    });
}

/// No pod could skip those times as they came.
#[test]
fn a_resume_skips_the_times_that_passed_in_an_outage() {
    play(&pods(2), &catching_up(2), QUICK, |world| {
        world.until(11);
        world.order(0, Order::Pause);
        world.until(12);
        world.inflict(Fault::Restart { server: 0, empty: true, until: world.now + 3 * SECOND });
        world.until(19);
        world.order(1, Order::Resume);
        world.until(27);
        assert!(matches!(world.times_from(11)[..], [22, 24, 26] | [24, 26]), "{:?}", world.times_from(11));
    });
}

#[test]
fn a_cancelled_run_that_never_reached_its_app_is_counted() {
    play(&pods(2), &every(10), SECOND, |world| {
        world.jobs.plan.apps.outcomes = vec![Outcome::Undelivered];
        let runner = world.until_next_run();
        world.order(runner, Order::Cancel { force: false });
        world.until(15);
        assert_eq!(Vec::from_iter(world.status(0, 0).unwrap().outcomes), [(Outcome::Cancelled, 1)]);
    });
}
