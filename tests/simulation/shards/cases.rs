//! How soon shards move, and how few. Time is virtual, so these limits are exact.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use tenure::protocol::{Register, Token};
use tenure::shards::rules::{Count, Shard};

use super::{Input, Manner, Pod, Shards, Wish};
use crate::faults::Fault;
use crate::setup::{AgentSetup, Setup};
use crate::world::{Happening, LEASE, Time, World};

const SECOND: Time = 1_000_000;
const SEATS: u16 = 8;

fn asking(count: u16, manner: Manner) -> Pod {
    Pod { wishes: [Some(Wish { count: Count(count), manner }), None], is_ready: true, is_on_standby: false }
}

fn streaming() -> Pod {
    asking(24, Manner::Streams(1))
}

fn absent() -> Pod {
    Pod { wishes: [None, None], ..streaming() }
}

/// Plays `script` on settled pods, at several moments between two renewals, on one server and on a quorum.
fn play(pods: &[Pod], script: impl Fn(&mut World)) {
    (0..10).for_each(|phase| play_at(phase, pods, &script));
}

fn play_at(phase: u64, pods: &[Pod], script: impl Fn(&mut World)) {
    let agents = vec![AgentSetup { lease: LEASE, clock_rate: 1.0 }; pods.len()];
    let server_clock_rates = vec![1.0; if phase.is_multiple_of(3) { 3 } else { 1 }];
    let setup = Setup { server_clock_rates, delay: 10_000, ..Setup::scripted(&agents, 1.0) };
    let shards = Shards { seats: SEATS, pods: pods.into(), ..Shards::default() };
    let mut world = World::with_shards(setup, shards, Rng::with_seed(phase));
    world.pass(4 * LEASE + phase * LEASE / 50);
    world.is_even_within(0);
    script(&mut world);
}

impl World {
    #[track_caller]
    fn pass(&mut self, span: Time) {
        self.play_until(self.now + span).unwrap();
    }

    #[track_caller]
    fn is_even_within(&mut self, span: Time) {
        self.settle(self.now + span).unwrap();
    }

    fn owners(&self) -> BTreeMap<Shard, (usize, Token)> {
        let live = self.shards.ledgers[0].live(self.now);
        live.map(|(shard, promise)| (shard, (promise.worker.agent, promise.token))).collect()
    }

    /// Returns how many shards it moves.
    #[track_caller]
    fn moves_within(&mut self, span: Time, change: impl FnOnce(&mut Self)) -> usize {
        let before = self.shard_grants();
        change(self);
        self.is_even_within(span);
        self.pass(2 * LEASE);
        self.shard_grants() - before
    }

    /// As that agent has it.
    fn message(&self, agent: usize, name: &str) -> Option<Value> {
        serde_json::from_str(&self.agents[agent].client.register(name)?.text).ok()
    }

    /// Has a message arrive late, under a version that lets it through.
    fn deliver_late(&mut self, agent: usize, name: &str, message: &Value) {
        let client = &mut self.agents[agent].client;
        let version = client.register(name).unwrap().version + 1;
        client.write_register(name.into(), Register { version, text: message.to_string().into() });
        self.change_pod(agent, self.shards.pods[agent]);
    }

    fn shut_down(&mut self, agent: usize) {
        self.shards.pods[agent] = absent();
        self.tell(agent, self.now, Happening::Shard(Input::Drain { until: self.now + LEASE }));
    }

    fn kill(&mut self, agent: usize) {
        self.shards.pods[agent] = absent();
        self.inflict(Fault::Crash { agent, until: self.now + 2 * LEASE });
    }
}

#[test]
fn streams_are_even_within_three_seconds_of_a_join_or_a_clean_exit_and_only_one_share_moves() {
    play(&[streaming(), streaming(), streaming(), absent()], |world| {
        assert_eq!(world.moves_within(3 * SECOND, |world| world.change_pod(3, streaming())), 6);
        // One of them is the coordinator.
        for (agent, share) in [(0, 6), (1, 8), (2, 12)] {
            assert_eq!(world.moves_within(3 * SECOND, |world| world.shut_down(agent)), share);
        }
    });
}

#[test]
fn a_killed_pods_shards_move_within_a_lease_and_a_second_and_no_others_do() {
    play(&[streaming(); 4], |world| {
        for (agent, share) in [(0, 6), (1, 8), (2, 12)] {
            assert_eq!(world.moves_within(LEASE + SECOND, |world| world.kill(agent)), share);
        }
    });
}

#[test]
fn a_polled_or_unconfirmed_shard_moves_within_a_lease_and_a_second() {
    for manner in [Manner::Polls, Manner::SilentStream] {
        play(&[asking(24, manner), absent()], |world| {
            assert_eq!(world.moves_within(LEASE + SECOND, |world| world.change_pod(1, streaming())), 12);
            assert_eq!(world.moves_within(LEASE + SECOND, |world| world.shut_down(0)), 12);
        });
    }
}

#[test]
fn a_pod_that_is_replaced_leaves_the_others_with_the_shards_that_they_had() {
    play(&[streaming(); 4], |world| {
        let mut others = world.owners();
        others.retain(|_, (agent, _)| *agent != 0);
        world.moves_within(3 * SECOND, |world| world.shut_down(0));
        world.moves_within(3 * SECOND, |world| world.change_pod(0, streaming()));
        let after = world.owners();
        assert!(others.iter().all(|(shard, owner)| after[shard] == *owner), "{others:?} became {after:?}");
    });
}

#[test]
fn nothing_moves_when_redis_restarts_empty_or_a_pod_is_briefly_unready() {
    play(&[streaming(), asking(24, Manner::Polls), asking(24, Manner::Streams(2))], |world| {
        let before = world.owners();
        for server in 0..world.setup.servers() {
            world.inflict(Fault::Restart { server, empty: true, until: world.now + SECOND });
        }
        world.change_pod(0, Pod { is_ready: false, ..streaming() });
        world.pass(2 * LEASE);
        world.change_pod(0, streaming());
        world.pass(3 * LEASE);
        assert_eq!(world.owners(), before);
    });
}

#[test]
fn the_count_changes_when_most_pods_ask_for_the_new_one() {
    play(&[streaming(); 4], |world| {
        for (agent, in_force) in [(0, 24), (1, 24), (2, 10), (3, 10)] {
            world.moves_within(3 * SECOND, |world| world.change_pod(agent, asking(10, Manner::Streams(1))));
            assert_eq!(world.owners().len(), in_force);
        }
    });
}

/// As the coordinator is replaced, the other pod is cut off with most of a lease to go.
#[test]
fn a_new_coordinator_gives_out_nothing_that_is_still_held() {
    play(&[streaming(), streaming(), absent()], |world| {
        for victim in [0, 1] {
            world.inflict(Fault::Crash { agent: victim, until: world.now + LEASE / 2 });
            world.pass(LEASE - SECOND);
            let until = world.now + LEASE;
            world.inflict(Fault::Cut { agent: 1 - victim, server: None, directions: [true, true], until });
            world.pass(2 * LEASE);
            world.is_even_within(2 * LEASE);
        }
    });
}

/// The newcomer may take its share, and be cut off before it can report that.
#[test]
fn a_new_coordinator_trusts_no_report_to_the_last() {
    for lapse in (0..40).map(|step| step * 4_000) {
        play_at(1, &[streaming(), absent(), absent()], |world| {
            world.moves_within(3 * SECOND, |world| world.change_pod(1, streaming()));
            world.change_pod(2, streaming());
            world.pass(lapse);
            world.inflict(Fault::Cut {
                agent: 2,
                server: None,
                directions: [true, false],
                until: world.now + LEASE / 2,
            });
            world.shut_down(0);
            world.pass(LEASE);
            world.is_even_within(LEASE);
        });
    }
}

#[test]
fn an_old_plan_brings_back_nothing_that_was_let_go_and_another_terms_gives_nothing() {
    play_at(1, &[absent(), streaming(), absent()], |world| {
        world.moves_within(3 * SECOND, |world| world.change_pod(0, streaming()));
        let mut plan = world.message(0, "p:tenants").unwrap();
        world.moves_within(3 * SECOND, |world| world.change_pod(2, streaming()));
        world.deliver_late(0, "p:tenants", &plan);
        world.pass(LEASE);
        world.is_even_within(0);

        plan["term"] = json!(1);
        let shares = plan["shares"].as_array_mut().unwrap();
        shares.iter_mut().for_each(|share| share["shards"] = json!([[0, 23, 1_u64 << 52]]));
        assert_eq!(world.moves_within(0, |world| world.deliver_late(0, "p:tenants", &plan)), 0);
    });
}

#[test]
fn a_late_report_from_a_seats_last_holder_frees_nothing_of_the_next() {
    play_at(1, &[streaming(), absent()], |world| {
        let reports = |world: &World| -> Vec<_> {
            let seats = (0..SEATS).map(|seat| format!("s:{seat}"));
            seats.filter_map(|seat| Some((world.message(1, &seat)?, seat))).collect()
        };
        world.moves_within(3 * SECOND, |world| world.change_pod(1, streaming()));
        let [(mut report, seat)] = reports(world).try_into().unwrap();
        world.moves_within(3 * SECOND, |world| world.change_pod(1, absent()));
        world.moves_within(3 * SECOND, |world| world.change_pod(1, streaming()));
        assert_eq!(reports(world)[0].1, seat);
        report["callers"] = json!({});
        assert_eq!(world.moves_within(0, |world| world.deliver_late(0, &seat, &report)), 0);
    });
}

#[test]
fn a_set_that_loses_its_last_caller_gets_an_empty_plan_even_as_the_coordinator_dies() {
    let both = Pod { wishes: [streaming().wishes[0]; 2], ..streaming() };
    for kills in [false, true] {
        play_at(1, &[streaming(), absent()], |world| {
            world.moves_within(3 * SECOND, |world| world.change_pod(1, both));
            if kills {
                world.kill(0);
            }
            world.change_pod(1, streaming());
            world.pass(2 * LEASE);
            assert_eq!(world.message(1, "p:queues").unwrap()["shares"], json!([]));
        });
    }
}

#[test]
fn garbage_with_the_highest_version_does_not_hang_the_coordinator() {
    play_at(1, &[streaming()], |world| {
        world.agents[0].client.write_register("shards".into(), Register { version: u64::MAX, text: "x".into() });
        world.change_pod(0, streaming());
        world.pass(LEASE);
        world.is_even_within(0);
    });
}
