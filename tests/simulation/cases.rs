//! Rare meetings of faults, played out step by step. Random runs take tens of thousands of seeds to find them.

use fastrand::Rng;

use crate::faults::Fault;
use crate::setup::{AgentSetup, FAST, SLOW, Setup};
use crate::workload::{Action, fixed_lock};
use crate::world::{Happening, LEASE, Time, World};

const DAY: i64 = 86_400_000_000;

/// Plays `script` at each of many moments, as it matters where in a beat the faults fall.
fn play(setup: &Setup, least_grants: usize, script: impl Fn(&mut World, Time)) {
    for phase in 0..50 {
        let mut world = World::new(setup.clone(), Rng::with_seed(phase));
        script(&mut world, 4 * LEASE + phase * LEASE / 50);
        let tally = world.run().unwrap_or_else(|why| panic!("phase {phase}: {why}"));
        assert!(tally.grants >= least_grants, "phase {phase}: {tally:?}");
    }
}

fn cut_off(world: &mut World, agent: usize, at: Time) {
    world.plan(at, Fault::Cut { agent, server: None, directions: [true, true], until: at + 3 * LEASE });
}

/// The waiter's clock gains on Redis's, so its trusted time runs ahead and hides a small step.
fn step_under_a_short_lock(world: &mut World, at: Time) {
    world.tell(0, at, Happening::Act(Action::Acquire(fixed_lock(LEASE / 4))));
    world.tell(1, at + LEASE / 50, Happening::Act(Action::Acquire(fixed_lock(LEASE / 4).waiting(1))));
    cut_off(world, 0, at + LEASE / 25);
    world.plan(at + LEASE / 20, Fault::Step { server: 0, by: 30_000 });
}

fn slow_holder_and_fast_waiter() -> Setup {
    Setup::scripted(&[SLOW, FAST].map(|clock_rate| AgentSetup { lease: LEASE, clock_rate }), SLOW)
}

#[test]
fn a_step_too_small_to_see_does_not_end_a_short_lock_early() {
    play(&slow_holder_and_fast_waiter(), 4, step_under_a_short_lock);
}

#[test]
fn nor_does_it_just_after_a_hold_back() {
    play(&slow_holder_and_fast_waiter(), 4, |world, at| {
        world.plan(at - 2 * LEASE, Fault::Flush { server: 0 });
        step_under_a_short_lock(world, at);
    });
}

fn long_leader_and_short_follower() -> Setup {
    Setup::scripted(&[LEASE, LEASE / 2].map(|lease| AgentSetup { lease, clock_rate: 1.0 }), 1.0)
}

#[test]
fn a_leap_of_the_clock_does_not_make_a_frozen_leaders_longer_lease_look_unused() {
    play(&long_leader_and_short_follower(), 2, |world, at| {
        world.plan(at, Fault::Freeze { agent: 0, until: at + 3 * LEASE });
        world.plan(at + LEASE / 100, Fault::Step { server: 0, by: DAY });
    });
}

#[test]
fn nor_that_of_a_cut_off_leader_when_a_flush_follows() {
    play(&long_leader_and_short_follower(), 2, |world, at| {
        cut_off(world, 0, at);
        world.plan(at + LEASE / 100, Fault::Step { server: 0, by: DAY });
        world.plan(at + LEASE / 5, Fault::Flush { server: 0 });
    });
}
