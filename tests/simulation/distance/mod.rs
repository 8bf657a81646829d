//! What a long round trip or a slow server may cost, counted on virtual time.

mod rig;

use tenure::memory::Store;
use tenure::protocol::wire::{Priority, Wait};
use tenure::protocol::{Acquire, Command, Event, Moment, Ticket};

use crate::world::{LEASE, Time, span};
use rig::{Rig, candidacy};

const MILLISECOND: Time = 1_000;
const SECOND: Time = 1_000_000;
const FAR: Time = 60 * MILLISECOND;
/// An agent's calls are this far apart, unless they are full.
const SPACING: Time = 2 * MILLISECOND;

fn claim(key: usize) -> Acquire {
    Acquire::fixed(format!("c:job\tkey\t{key}"), span(100 * LEASE)).with_priority(Priority::Bulk)
}

fn hold(name: usize) -> Acquire {
    Acquire::renewed(format!("l:{name}"))
}

/// Plays for `time`, in which nothing may be lost. Returns how many were refused for lack of room.
fn refusals_in(rig: &mut Rig, time: Time) -> usize {
    let (end, mut refused) = (rig.now + time, 0);
    while let Some((_, event)) = rig.next_event(end) {
        assert!(!matches!(event, Event::Lost(..)), "{event:?}");
        refused += usize::from(matches!(event, Event::Full(_)));
    }
    refused
}

#[test]
fn thousands_of_held_locks_are_kept_far_from_redis_in_small_calls() {
    let (mut rig, _) = Rig::new(1, FAR);
    rig.time_per_op = 15;
    let locks: Vec<_> = (0..8_000).map(|name| rig.ask(0, hold(name))).collect();
    assert_eq!(refusals_in(&mut rig, LEASE + SECOND), 0);
    assert!(locks.iter().all(|lock| rig.holds(0, *lock)));
    assert!(rig.largest_call <= 130, "{} ops", rig.largest_call);
}

#[test]
fn a_held_lock_that_could_not_be_renewed_is_refused() {
    let (mut rig, term) = Rig::new(1, 10 * MILLISECOND);
    rig.time_per_op = 2 * MILLISECOND;
    let locks: Vec<_> = (0..4_000).map(|name| rig.ask(0, hold(name))).collect();
    let refused = refusals_in(&mut rig, 4 * LEASE);
    let held = locks.iter().filter(|lock| rig.holds(0, **lock)).count();
    assert!(rig.holds(0, term) && held > 300 && held + refused == locks.len(), "{held} held, {refused} refused");

    // Those that let go make room again.
    locks.into_iter().for_each(|lock| rig.clients[0].release(lock));
    rig.wait(LEASE);
    let lock = rig.ask(0, hold(0));
    rig.time_grant(0, lock);
}

#[test]
fn a_run_goes_ahead_of_thousands_of_locks_and_claims() {
    let (mut rig, _) = Rig::new(1, 10 * MILLISECOND);
    rig.time_per_op = 2 * MILLISECOND;
    (0..4_000).flat_map(|name| [hold(name), claim(name)]).for_each(|request| _ = rig.ask(0, request));
    rig.wait(LEASE);
    let run = rig.ask(0, Acquire::renewed("n:j:job").with_priority(Priority::High));
    assert!(rig.time_grant(0, run) < SECOND);
    rig.wait(2 * LEASE);
    assert!(rig.holds(0, run));
}

#[test]
fn many_callers_are_not_held_to_one_call_for_each_round_trip() {
    let (mut rig, _) = Rig::new(1, 10 * MILLISECOND);
    rig.time_per_op = 30;
    let (end, mut keys) = (rig.now + SECOND / 2, 0..);
    keys.by_ref().take(512).for_each(|key| _ = rig.ask(0, claim(key)));
    while rig.next_event(end).is_some() {
        rig.ask(0, claim(keys.next().unwrap()));
    }
    let per_second = 2 * (keys.start - 512);
    assert!(per_second > 25_000, "{per_second}");
}

#[test]
fn write_backs_fill_the_round_trip_and_never_delay_the_election() {
    for (time_per_op, longest_wait) in [(15, 2 * LEASE), (2 * MILLISECOND, 5 * LEASE)] {
        let (mut rig, term) = Rig::new(1, FAR);
        (0..8_000).for_each(|key| _ = rig.ask(0, claim(key)));
        rig.clients[0].release(term);
        rig.wait(LEASE);
        (rig.store, rig.time_per_op) = (Store::default(), time_per_op);
        let (term, old, new) = (rig.ask(0, candidacy()), claim(7_999).name, rig.ask(0, claim(8_000)));
        let until_leader = rig.time_grant(0, term);
        assert!(until_leader < 2 * LEASE && until_leader + rig.time_grant(0, new) < longest_wait);
        assert!(rig.store.get(old.as_bytes()).is_some());
    }
}

/// The pauses put each request at another age of its agent's last check.
#[test]
fn an_idle_follower_grants_in_one_round_trip_unless_only_a_new_check_covers_the_lease() {
    let (mut rig, _) = Rig::new(2, FAR);
    let ttl = |length| Acquire::fixed("l:fixed", span(length));
    for (request, round_trips) in
        [(claim(0), 1), (hold(0), 1), (ttl(6 * LEASE), 1), (ttl(LEASE / 2), 1), (ttl(LEASE), 2)]
    {
        for phase in 1..=50 {
            rig.wait(phase * LEASE / 50);
            let id = rig.ask(1, request.clone());
            let took = rig.time_grant(1, id);
            assert!(took <= round_trips * FAR + 2 * SPACING, "{request:?} took {took} in phase {phase}");
            rig.clients[1].release(id);
        }
    }
}

#[test]
fn a_clean_handover_takes_two_round_trips_whenever_it_comes() {
    let (mut rig, mut term) = Rig::new(2, FAR);
    for phase in 0..100 {
        let (old, new) = (phase % 2, 1 - phase % 2);
        let next = rig.ask(new, candidacy());
        rig.wait(LEASE + phase as Time * LEASE / 100);
        rig.clients[old].release(term);
        let took = rig.time_grant(new, next);
        assert!(took <= 2 * FAR + 2 * SPACING, "{took} in phase {phase}");
        term = next;
    }
}

/// Plays callers that each release one lock a moment after they get it, and wait for it again.
/// Returns whose turn each was.
fn take_turns(rig: &mut Rig, callers: &[usize], turns: usize) -> Vec<usize> {
    let ask = |rig: &mut Rig, caller: usize| {
        let wait = Wait::InLine(Ticket(rig.now + caller as u64));
        (callers[caller], rig.ask(callers[caller], Acquire::fixed("l:hot", span(6 * LEASE)).waiting(wait)))
    };
    let mut waiting: Vec<_> = (0..callers.len()).map(|caller| ask(rig, caller)).collect();
    let mut order = Vec::new();
    while order.len() < turns {
        let (agent, Event::Held(id, grant)) = rig.next_event(Time::MAX).unwrap() else { continue };
        let Some(caller) = waiting.iter().position(|waiter| *waiter == (agent, id)) else { continue };
        rig.wait(MILLISECOND);
        rig.clients[agent].submit(Command::Revoke { name: "l:hot".into(), token: grant.token });
        waiting[caller] = ask(rig, caller);
        order.push(caller);
    }
    order
}

#[test]
fn a_hot_lock_passes_between_one_agents_callers_in_one_call() {
    let (mut rig, _) = Rig::new(1, MILLISECOND / 5);
    let calls = rig.calls;
    assert_eq!(take_turns(&mut rig, &[0; 4], 200), [0, 1, 2, 3].repeat(50));
    assert!(rig.calls - calls < 210, "{} calls", rig.calls - calls);
}

#[test]
fn nor_do_they_keep_it_from_another_agents() {
    let (mut rig, _) = Rig::new(3, MILLISECOND / 5);
    let order = take_turns(&mut rig, &[0, 0, 0, 0, 1, 2], 600);
    for caller in 0..6 {
        let turns = order.iter().filter(|turn| **turn == caller).count();
        assert!((90..=110).contains(&turns), "caller {caller} had {turns} turns");
    }
}

/// The first had to be sent again, as the server lacked the script.
#[test]
fn a_release_that_overtakes_its_request_is_repeated() {
    let (mut rig, _) = Rig::new(1, FAR);
    rig.wait(SECOND / 2);
    let id = rig.ask(0, claim(0));
    let request = rig.clients[0].poll_call(0, Moment(rig.now)).unwrap();
    rig.clients[0].release(id);
    rig.now += SPACING;
    let release = rig.clients[0].poll_call(0, Moment(rig.now)).unwrap();
    let (released, granted) = (rig.run(0, &release), rig.run(0, &request));
    rig.now += FAR;
    [granted, released].into_iter().for_each(|reply| rig.clients[0].on_reply(0, Moment(rig.now), reply));
    rig.wait(2 * FAR);
    assert_eq!(rig.store.get(claim(0).name.as_bytes()), None);
}

#[test]
fn locks_that_each_need_a_check_do_not_multiply_the_renewals() {
    let (mut rig, _) = Rig::new(1, 10 * MILLISECOND);
    let held = rig.ask(0, hold(0));
    rig.time_grant(0, held);
    let (checks, mut renewals) = (rig.checks, 0);
    for name in 1..=100 {
        rig.ask(0, Acquire::fixed(format!("l:{name}"), span(LEASE)));
        let end = rig.now + SECOND / 20;
        while let Some((_, event)) = rig.next_event(end) {
            renewals += usize::from(matches!(event, Event::Held(id, _) if id == held));
        }
    }
    assert!(rig.checks - checks > 40 && (5..=20).contains(&renewals), "{renewals} renewals");
}
