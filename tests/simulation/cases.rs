//! Rare meetings of faults, played out step by step. Random runs take tens of thousands of seeds to find them.

use fastrand::Rng;
use tenure::protocol::Acquire;
use tenure::protocol::wire::Wait;

use crate::faults::Fault;
use crate::setup::{AgentSetup, FAST, Identity, SLOW, Setup};
use crate::workload::{Action, LONG, claim, fixed_lock, limit};
use crate::world::{Event, Happening, LEASE, Time, World};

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

/// The fast waiter is out of touch for so long that its trusted time runs ahead, and hides a step of Redis's clock.
fn hide_a_step_before(world: &mut World, expiry: Time) {
    let (leaves, returns) = (expiry - 5 * LEASE / 2, expiry - LEASE / 3);
    world.plan(leaves, Fault::Cut { agent: 1, server: None, directions: [true, true], until: returns });
    cut_off(world, 0, returns - LEASE / 20);
    cut_off(world, 2, returns - LEASE / 20);
    world.plan(returns - LEASE / 40, Fault::Step { server: 0, by: LEASE as i64 / 40 });
    ask(world, 1, returns, fixed_lock(LEASE / 4).waiting(Wait::Race));
}

fn a_fast_waiter_among_slow_clocks() -> Setup {
    Setup::scripted(&[SLOW, FAST, SLOW].map(|clock_rate| AgentSetup { lease: LEASE, clock_rate }), SLOW)
}

#[test]
fn a_step_too_small_to_see_does_not_end_a_short_lock_early() {
    play(&a_fast_waiter_among_slow_clocks(), 3, |world, at| {
        let expiry = at + 3 * LEASE;
        ask(world, 0, expiry - LEASE / 2, fixed_lock(LEASE / 2));
        hide_a_step_before(world, expiry);
    });
}

/// An extension that leaves the end where it is promises nearly all of what is left.
#[test]
fn nor_a_long_lock_that_another_agent_extended_near_its_end() {
    play(&a_fast_waiter_among_slow_clocks(), 3, |world, at| {
        let expiry = at + 4 * LEASE;
        ask(world, 0, at, fixed_lock(4 * LEASE));
        world.tell(2, expiry - LEASE / 2, Happening::Act(Action::Extend { length: LEASE / 10 }));
        hide_a_step_before(world, expiry);
    });
}

#[test]
fn nor_a_semaphore_that_a_plain_lock_waits_for() {
    play(&a_fast_waiter_among_slow_clocks(), 3, |world, at| {
        let expiry = at + 4 * LEASE;
        ask(world, 0, at, fixed_lock(4 * LEASE).one_of(limit(2)));
        world.tell(2, expiry - LEASE / 2, Happening::Act(Action::Extend { length: LEASE / 10 }));
        hide_a_step_before(world, expiry);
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

fn ask(world: &mut World, agent: usize, at: Time, request: Acquire) {
    world.tell(agent, at, Happening::Act(Action::Acquire(request)));
}

fn equals() -> Setup {
    Setup::scripted(&[AgentSetup { lease: LEASE, clock_rate: 1.0 }; 2], 1.0)
}

#[test]
fn a_claim_counts_when_its_agent_comes_back_after_the_hold_back() {
    play(&equals(), 2, |world, at| {
        ask(world, 0, at, claim(LONG));
        let soon = at + LEASE / 1_000;
        world.plan(soon, Fault::Cut { agent: 0, server: None, directions: [true, true], until: at + 3 * LEASE });
        world.plan(soon, Fault::Flush { server: 0 });
        ask(world, 1, at + 4 * LEASE, claim(LONG));
    });
}

/// The snapshot has the name under one limit, and by the failover it is held under another.
#[test]
fn a_write_back_displaces_another_limit_from_an_old_snapshot() {
    for (before, after) in [(1, 2), (2, 1), (2, 3)] {
        play(&equals(), 3, |world, at| {
            ask(world, 0, at, Acquire::renewed("l:fixed").one_of(limit(before)));
            world.plan(at + LEASE / 100, Fault::Snapshot { server: 0 });
            world.plan(at + LEASE / 50, Fault::Exit { agent: 0, until: at + 6 * LEASE });
            ask(world, 1, at + LEASE / 10, fixed_lock(LONG).one_of(limit(after)));
            world.plan(at + LEASE / 5, Fault::Failover { server: 0 });
            ask(world, 1, at + 3 * LEASE, fixed_lock(LONG).one_of(limit(before)));
        });
    }
}

/// Only `INFO` shows the failover, so the rival's first call on the new server stores a grant.
#[test]
fn a_write_back_outlasts_a_grant_that_was_made_before_the_failover_was_seen() {
    play(&Setup { identity: Identity::InfoOnly, has_proxy: true, ..equals() }, 2, |world, at| {
        world.plan(at, Fault::Snapshot { server: 0 });
        world.plan(at, Fault::Freeze { agent: 1, until: at + LEASE / 100 });
        ask(world, 0, at + LEASE / 1_000, fixed_lock(LONG));
        world.plan(at + LEASE / 200, Fault::Failover { server: 0 });
        ask(world, 1, at + LEASE / 100, fixed_lock(LONG).waiting(Wait::Race));
        // It hears of the failover, and can give that grant back, only after the holder's write-back.
        let (soon, later) = (at + LEASE / 100 + 10, at + LEASE / 2);
        world.plan(soon, Fault::Cut { agent: 1, server: None, directions: [false, true], until: later });
    });
}

/// The follower wakes still connected to the old primary, and is granted a brief claim there that it is never told of.
#[test]
fn an_untold_grant_on_a_replaced_primary_is_not_copied_over_a_real_claim() {
    play(&equals(), 2, |world, at| {
        let wakes = at + 3 * LEASE;
        world.plan(at, Fault::Snapshot { server: 0 });
        world.plan(at, Fault::Freeze { agent: 1, until: wakes });
        ask(world, 1, at + 1, claim(LEASE + LEASE / 5));
        world.plan(at + LEASE / 100, Fault::Failover { server: 0 });
        ask(world, 0, at + 3 * LEASE / 2, claim(LONG));
        // Its first check is lost, so it goes on calling the old primary for a while.
        world.plan(wakes - 1, Fault::Cut { agent: 1, server: None, directions: [true, false], until: wakes + 1 });
        ask(world, 1, wakes + 3 * LEASE / 2, claim(LONG));
    });
}

/// The follower hears nothing that is published, so it learns of the longer lease only with its next call.
#[test]
fn a_longer_lease_is_not_relied_on_before_the_others_know_of_it() {
    let agents = [LEASE / 2, LEASE].map(|lease| AgentSetup { lease, clock_rate: 1.0 });
    play(&Setup { has_hints: false, ..Setup::scripted(&agents, 1.0) }, 2, |world, at| {
        world.plan(1, Fault::Crash { agent: 1, until: at });
        // Scheduled for the process that starts then.
        let ask_later = Happening::Act(Action::Acquire(Acquire::renewed("l:held")));
        world.schedule(at + LEASE / 1_000, Event::Agent { agent: 1, life: 1, happening: ask_later });
        cut_off(world, 1, at + LEASE / 200);
        world.plan(at + LEASE / 200, Fault::Flush { server: 0 });
        ask(world, 0, at + LEASE / 100, Acquire::renewed("l:held").waiting(Wait::Race));
    });
}

/// Tokens may fall here, as the counter is lost, the clock goes back and every agent is new.
#[test]
fn an_agent_that_extends_a_lock_raises_a_lost_counter_to_its_token() {
    play(&Setup { has_witness: false, ..equals() }, 2, |world, at| {
        ask(world, 0, at, fixed_lock(LONG));
        let (soon, returns) = (at + LEASE / 100, at + LEASE);
        (0..2).for_each(|agent| world.plan(soon, Fault::Crash { agent, until: returns }));
        world.plan(soon + LEASE / 100, Fault::Step { server: 0, by: -DAY });
        world.plan(soon + LEASE / 100, Fault::Garbage { server: 0, field: "group" });
        let extend = Happening::Act(Action::Extend { length: LEASE });
        world.schedule(returns + 2 * LEASE, Event::Agent { agent: 1, life: 1, happening: extend });
    });
}
