//! Standby and readiness.

use super::*;

impl World {
    fn set_standby(&mut self, agent: usize, is_on: bool) {
        self.apply(Change::Standby { agent, is_on });
    }

    fn runners(&self) -> Vec<usize> {
        self.runs().iter().map(|run| run.agent).collect()
    }
}

#[test]
fn a_standbys_schedule_counts_only_from_the_switch_and_again_after_a_switch_back() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.set_standby(1, true);
        world.edit(1, Some(catching_up(7)));
        world.until(31);
        world.set_standby(1, false);
        world.set_standby(0, true);
        world.until(45);
        world.set_standby(0, false);
        world.set_standby(1, true);
        world.until(55);
        assert_eq!((world.times_from(0), world.runners()), (vec![10, 20, 30, 34, 41, 50], vec![0, 0, 0, 1, 1, 0]));
    });
}

#[test]
fn a_job_that_only_a_standby_still_has_is_removed() {
    play(&pods(2), &catching_up(10), QUICK, |world| {
        world.until(15);
        world.set_standby(0, true);
        world.edit(1, None);
        world.until(35);
        assert!(world.status(0, 0).is_none() && world.status(1, 0).is_none());
        world.set_standby(0, false);
        world.until(45);
        assert_eq!(world.times_from(0), [10, 40]);
    });
}

#[test]
fn an_unready_pod_gets_no_retry_but_stands_in_for_a_ready_one_that_has_just_died() {
    play(&pods(2), &Definition { retries: 2, ..every(10) }, QUICK, |world| {
        world.apply(Change::Readiness { agent: 1, is_ready: false });
        world.jobs.plan.apps.outcomes = vec![Outcome::Failed];
        world.until(10);
        // The Ready pod is a little late for the retry.
        world.wait(4 * SECOND / 10);
        world.inflict(Fault::Freeze { agent: 0, until: world.now + 6 * SECOND / 10 });
        world.until(19);
        assert_eq!(world.runners(), [0, 0, 0]);
        world.crash(0, 30);
        world.until(21);
        assert_eq!((world.times_from(20), world.runners()[3]), (vec![20], 1));
    });
}

#[test]
fn a_retry_leaves_the_only_preferred_pod() {
    play(&pods(2), &Definition { retries: 1, ..every(10) }, QUICK, |world| {
        world.apply(Change::Priority { agent: 0, priority: 10 });
        world.jobs.plan.apps.outcomes = vec![Outcome::Failed];
        world.until(39);
        assert_eq!(world.runners(), [0, 1, 0, 1, 0, 1]);
    });
}
