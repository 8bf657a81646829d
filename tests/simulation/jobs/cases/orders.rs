//! Orders whose writes or answers are held up.

use tenure::protocol::Register;

use super::*;
use crate::jobs::{Input, time_of_day};
use crate::world::Happening;

#[test]
fn a_request_whose_answer_is_lost_runs_once_though_another_comes_between() {
    play(&pods(2), &every(10), QUICK, |world| {
        world.until(21);
        let run_at = |second| Order::Run { at: every(10).schedule.latest(time_of_day(second * SECOND)), force: false };
        world.order(0, run_at(10));
        world.until_write(0, None);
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
        world.until_write(0, Some(11));
        world.crash(0, 1);
        world.until(29);
        world.order(1, Order::Pause);
        world.until(45);
        assert_eq!(world.times_from(0), [20]);
    });
}

/// Redis takes a write from anyone. This one arrives after another pod has read the record, and before it writes.
#[test]
fn a_pause_that_is_stored_after_its_lock_ran_out_is_made_again() {
    play(&pods(2), &every(20), QUICK, |world| {
        world.until(21);
        world.order(0, Order::Pause);
        world.until_write(0, Some(6));
        world.order(1, Order::Run { at: None, force: false });
        world.until_write(1, Some(3));
        world.until(45);
        assert!(world.status(0, 0).unwrap().paused && world.times_from(40).is_empty());
    });
}

/// After a loss, an agent that was away may write back a copy with a higher version than any lock now has.
#[test]
fn so_is_one_that_a_late_write_back_displaces() {
    play(&pods(2), &every(20), QUICK, |world| {
        world.until(21);
        world.order(0, Order::Pause);
        world.until_write(0, Some(1));
        let client = &mut world.agents[1].client;
        let copy = client.register("r:sync").unwrap().clone();
        client.write_register("r:sync".into(), Register { version: copy.version + 5 * SECOND, ..copy });
        world.tell(1, world.now, Happening::Job(Input::Readiness));
        world.until(45);
        assert!(world.status(0, 0).unwrap().paused && world.times_from(40).is_empty());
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

#[test]
fn a_pause_ends_the_retries_of_a_run_that_was_asked_for() {
    play(&pods(2), &Definition { retries: 3, ..every(3600) }, SECOND, |world| {
        world.jobs.plan.apps.outcomes = vec![Outcome::Failed];
        world.until(11);
        world.order(0, Order::Run { at: None, force: false });
        world.until_next_run();
        world.order(1, Order::Pause);
        world.until(39);
        assert_eq!(world.runs().len(), 1);
    });
}
