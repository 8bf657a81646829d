//! `/locks/{name}?limit=`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::settle;
use crate::support::agent::{Agent, Version, outcome};
use crate::support::group::Group;
use crate::support::http::Client;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::{Signal, together, until};

#[track_caller]
fn hold(agent: &Agent, query: &str) -> (Client, u64) {
    let mut client = agent.begin(&format!("POST /locks/api?hold=true&{query}"));
    let token = client.receive().unwrap().token();
    (client, token)
}

#[track_caller]
fn take(agent: &Agent, limit: usize) -> u64 {
    agent.ask(&format!("POST /locks/api?limit={limit}&ttl=1h")).token()
}

fn try_take(agent: &Agent, limit: usize) -> u16 {
    agent.ask(&format!("POST /locks/api?limit={limit}&ttl=1h")).status
}

fn release(agent: &Agent, token: u64) -> u16 {
    agent.ask(&format!("DELETE /locks/api?token={token}")).status
}

fn tokens(agent: &Agent) -> Vec<u64> {
    let body = agent.ask("GET /locks/api").json;
    body["holders"].as_array().into_iter().flatten().map(|holder| holder["token"].as_u64().unwrap()).collect()
}

fn fields(redis: &Redis, prefix: &str) -> Vec<String> {
    redis.get::<Vec<String>>("HKEYS tenure:{test}").into_iter().filter(|field| field.starts_with(prefix)).collect()
}

fn waiters(redis: &Redis, limit: usize) -> usize {
    let line: Option<String> = redis.try_run(&["HGET", "tenure:{test}", &format!("w:l:api\t{limit}")]).unwrap();
    line.unwrap_or_default().matches(':').count()
}

pub fn quorum(urls: impl IntoIterator<Item = String>) -> Vec<String> {
    urls.into_iter().flat_map(|url| ["--redis".into(), url]).collect()
}

#[test]
fn permits_are_taken_shown_extended_and_released_through_any_agent() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let fixed = take(&group[0], 3);
    let (held, renewed) = hold(&group[1], "limit=3");
    let (mut long, extended) = hold(&group[1], "limit=3&lease=1m&guarded=true");
    let refused = group[1].ask("POST /locks/api?limit=3&ttl=1m");
    assert_eq!((refused.status, refused.json["holder"].as_str()), (409, Some("pod-1")));
    assert_eq!(tokens(&group[0]), [fixed, renewed, extended]);
    let shown = group[1].ask("GET /locks/api").json;
    assert_eq!(json!([shown["limit"], shown["holder"], shown["token"]]), json!([3, "pod-0", fixed]));
    let here = &group[1].status()["locks"]["oldest"][0];
    assert_eq!(json!([here["name"], here["limit"], group[1].metric("tenure_locks_held")]), json!(["api", 3, 2.0]));
    assert!(outcome(&mut group[1].cli(&["status"])).1.contains("  api (one of 3 permits) for "));

    let longer = group[1].ask(&format!("PUT /locks/api?token={fixed}&ttl=3d"));
    assert!(longer.json["expires_in_ms"].as_u64() > Some(200_000_000), "{longer:?}");
    assert_eq!(group[0].ask(&format!("PUT /locks/api?token={renewed}&ttl=1m")).status, 400);
    assert_eq!(group[0].ask("PUT /locks/api?token=1").status, 409);
    assert_eq!([release(&group[1], 1), release(&group[1], fixed), release(&group[0], fixed)], [409, 204, 409]);
    assert_eq!(release(&group[0], extended), 204);
    assert_eq!(long.next_where(|line| line["lost"] == true)["reason"], "released");
    drop(held);
    until("the hang-up", || tokens(&group[0]) == [extended]);

    let only = group[0].ask("POST /locks/other?limit=2&ttl=1h").token();
    assert_eq!(group[1].ask(&format!("DELETE /locks/other?token={only}")).status, 204);
    assert_eq!(fields(&redis, "l:other"), [""; 0]);
}

#[test]
fn the_largest_limit_fills_exactly_and_a_bad_one_is_refused() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let statuses = together(0..10, |_| (0..30).map(|_| try_take(&agent, 256)).collect::<Vec<_>>()).concat();
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(409), tokens(&agent).len()), (256, 44, 256));
    for limit in ["0", "257", "-1", "2.5", "many", ""] {
        let refused = agent.ask(&format!("POST /locks/x?ttl=1s&limit={limit}"));
        assert_eq!(
            (refused.status, &refused.json["error"]),
            (400, &json!("limit must be a whole number from 1 to 256"))
        );
    }
}

#[test]
fn another_limit_is_refused_at_once_until_the_last_holder_is_gone() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let refusal = |query: &str| {
        let response = group[1].ask(&format!("POST /locks/api?ttl=1m&{query}"));
        (response.status, response.json["limit"].as_u64())
    };
    let (first, second) = (take(&group[0], 2), take(&group[0], 2));
    let (mut plain, same) =
        (group[1].begin("POST /locks/api?ttl=1h&wait=1h"), group[1].begin("POST /locks/api?ttl=1h&wait=1h&limit=2"));
    until("the waiter", || waiters(&redis, 2) == 1);
    for query in ["limit=3", "limit=3&wait=1h", "limit=1", "limit=1&wait=1h"] {
        assert_eq!(refusal(query), (422, Some(2)), "{query}");
    }
    drop(same);
    until("the hang-up", || waiters(&redis, 2) == 0);
    assert_eq!(release(&group[0], second), 204);
    assert_eq!((refusal("limit=3"), refusal("")), ((422, Some(2)), (409, None)));
    assert_eq!(release(&group[0], first), 204);
    let lock = plain.receive().unwrap().token();
    assert_eq!((refusal("limit=2&wait=1h"), refusal("limit=1")), ((422, Some(1)), (409, None)));
    assert_eq!(release(&group[0], lock), 204);

    // A permit that is shortened and runs out frees the name too.
    let brief = take(&group[0], 5);
    group[0].ask(&format!("PUT /locks/api?token={brief}&ttl=100ms")).token();
    until("the expiry", || try_take(&group[1], 4) == 200);
}

/// No renewal wakes a waiter here: each comes only after a minute.
#[test]
fn a_release_wakes_the_waiters_in_the_order_that_they_came() {
    let redis = Redis::start();
    // It ends the new group's hold-back before that would take five minutes.
    let first = Agent::with("first", &["--redis", &redis.url()]);
    first.await_term();
    let agents = ["a", "b", "c"].map(|id| Agent::with(id, &["--redis", &redis.url(), "--lease=5m"]));
    let mut held = vec![take(&agents[0], 2), take(&agents[0], 2)];
    let mut line = Vec::new();
    for (place, agent) in [2, 0, 1, 2, 1].into_iter().enumerate() {
        line.push(agents[agent].begin("POST /locks/api?limit=2&ttl=1h&wait=1h"));
        settle(&agents[agent]);
        assert_eq!(waiters(&redis, 2), (place + 1).min(3), "each agent's first");
    }
    for (served, waiter) in line.iter_mut().enumerate() {
        until("the line to form", || waiters(&redis, 2) == [3, 3, 2, 2, 1][served]);
        assert_eq!(release(&first, held.remove(0)), 204);
        assert_eq!(try_take(&first, 2), 409, "a newcomer must not jump the line");
        held.push(waiter.receive().unwrap().token());
    }
    assert_eq!(fields(&redis, "w:"), [""; 0]);
}

#[test]
fn a_dead_waiter_and_a_dead_holder_give_way() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let (fixed, _held) = (take(&group[0], 2), hold(&group[1], "limit=2"));
    let _dead = group[2].begin("POST /locks/api?limit=2&ttl=1h&wait=1h");
    until("the waiter", || waiters(&redis, 2) == 1);
    (1..3).for_each(|agent| group[agent].process.kill());
    assert_eq!(release(&group[0], fixed), 204);
    let _both = [(); 2].map(|()| hold(&group[0], "limit=2&wait=1m"));
}

#[test]
fn permits_outlast_an_outage_an_empty_restart_and_their_agent() {
    let mut redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let fixed = take(&group[1], 3);
    let (mut long, extended) = hold(&group[0], "limit=3&lease=1m");
    let (mut short, _) = hold(&group[0], "limit=3");
    let mut waiter = group[2].begin("POST /locks/api?limit=3&hold=true&wait=1h");
    redis.process.signal(Signal::STOP);
    sleep(Duration::from_secs(6));
    redis.process.signal(Signal::CONT);
    assert_eq!(short.next_where(|line| line["lost"] == true)["reason"], "expired");
    let renewed = waiter.receive().unwrap().token();
    // The copiers have had the fixed one for two leases.
    until("a leader", || group.iter().any(|agent| agent.term().is_some()));
    let leader = group.iter().find(|agent| agent.term().is_some()).unwrap();
    leader.keeps(leader.await_term());
    group[1].process.kill();
    redis.restart();
    assert_eq!([try_take(&group[0], 3), try_take(&group[2], 4)], [409, 422]);
    assert_eq!(tokens(&group[2]), [fixed, extended, renewed]);
    assert_eq!(long.next().unwrap()["token"], extended);
}

#[test]
fn a_released_permit_does_not_come_back_and_a_lost_reply_costs_none() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[1].lose_reply_to("l:api");
    let (kept, released) = (take(&group[1], 2), take(&group[1], 2));
    assert_eq!(release(&group[0], released), 204);
    group.relays[1].lose_reply_to("l:api");
    let leaves = group[1].begin("POST /locks/api?limit=2&ttl=1h");
    group.relays[1].await_loss();
    drop(leaves);
    until("the give-back", || tokens(&group[0]) == [kept]);
    redis.run("FLUSHALL");
    let next = take(&group[0], 2);
    assert_eq!(tokens(&group[0]), [kept, next]);
}

/// As when a renewal arrives late, after the permit has run out and the name has gone to another.
#[test]
fn a_renewal_does_not_displace_a_later_lock() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let (mut held, _) = hold(&agent, "limit=2");
    let later = agent.ask("POST /locks/other?ttl=1h").token();
    let record: String = redis.get("HGET tenure:{test} l:other");
    redis.try_run::<()>(&["HSET", "tenure:{test}", "l:api", &record]).unwrap();
    assert_eq!(held.next_where(|line| line["lost"] == true)["reason"], "taken");
    assert_eq!(agent.ask("GET /locks/api").json["token"], later);
}

#[test]
fn a_released_agent_is_kept_out_and_cannot_free_a_semaphore() {
    let redis = Redis::start();
    let new = Agent::start("new", &redis.url());
    let old = Agent::launch("old", Version::Released.agent(&["--redis", &redis.url()]));
    let lock = old.ask("POST /locks/api?ttl=1h").token();
    assert_eq!(try_take(&new, 2), 422);
    assert_eq!(release(&old, lock), 204);

    let token = new.ask("POST /locks/api?limit=2&ttl=3d").token();
    let (held, last) = hold(&new, "limit=2");
    for token in [token, last] {
        assert_eq!(old.ask(&format!("PUT /locks/api?token={token}&ttl=100ms")).status, 409);
        release(&old, token);
    }
    assert_eq!(old.ask("POST /locks/api?ttl=1h").status, 409);
    redis.run("FLUSHALL");
    assert_eq!(old.ask("POST /locks/api?ttl=1h").status, 409);
    assert_eq!(tokens(&new), [token, last]);
    let mut waiter = old.begin("POST /locks/api?ttl=1h&wait=1m");
    assert_eq!(release(&new, token), 204);
    drop(held);
    assert!(waiter.receive().unwrap().token() > last);
}

/// Each server would count only two holders, or be free to offer a permit that the others have given away.
#[test]
fn quorum_three_majorities_do_not_make_three_holders_of_two_permits() {
    let servers = [(); 3].map(|()| Redis::start());
    let relays = [0, 1, 2].map(|_| servers.each_ref().map(|server| Relay::to(&server.port)));
    let group = Group::of(3, |pod| Agent::with(&format!("pod-{pod}"), &quorum(relays[pod].iter().map(Relay::url))));
    until("every server to be open", || servers.iter().all(|server| !server.group().held_back));
    (0..3).for_each(|pod| relays[pod][pod].cut());
    for round in 0..5 {
        let ask = |agent: &Agent| agent.ask(&format!("POST /locks/{round}?limit=2&ttl=1h&timeout=500ms")).status;
        let statuses: Vec<_> = group.iter().map(ask).collect();
        assert!(statuses[..2] == [200, 200] && statuses[2] != 200, "{statuses:?}");
    }
}

/// A server misses a grant when a rival's attempt is in its way. Here none has all three permits.
#[test]
fn quorum_a_semaphore_is_full_though_each_server_has_a_free_permit() {
    let servers = [(); 3].map(|()| Redis::start());
    let group = Group::with(2, &quorum(servers.iter().map(Redis::url)));
    until("every server to be open", || servers.iter().all(|server| !server.group().held_back));
    let held = [(); 3].map(|()| take(&group[0], 3));
    until("each server to have them", || servers.iter().all(|server| fields(server, "l:api\t").len() == 3));
    for (server, permit) in servers.iter().zip(1..) {
        server.try_run::<()>(&["HDEL", "tenure:{test}", &format!("l:api\t3\t{permit}")]).unwrap();
    }
    assert_eq!((try_take(&group[1], 3), tokens(&group[1])), (409, held.into()));
    let calls = || servers[0].info("total_commands_processed").parse::<u64>().unwrap();
    let (before, mut waiter) = (calls(), group[1].begin("POST /locks/api?limit=3&ttl=1h&wait=1m"));
    group[0].keeps(group.token);
    assert!(calls() - before < 5_000, "the waiter wakes itself by giving back what it is offered");
    assert_eq!(release(&group[0], held[0]), 204);
    waiter.receive().unwrap().token();
}

#[test]
fn quorum_a_release_that_misses_a_server_is_finished_by_the_agent_that_granted_it() {
    let servers = [(); 3].map(|()| Redis::start());
    let relays = servers.each_ref().map(|server| Relay::to(&server.port));
    relays[2].cut();
    let flags = [quorum(servers.iter().map(Redis::url)), quorum(relays.iter().map(Relay::url))];
    let group = Group::of(2, |pod| Agent::with(&format!("pod-{pod}"), &flags[pod]));
    until("every server to be open", || servers.iter().all(|server| !server.group().held_back));
    for limit in [1, 2] {
        let token = take(&group[0], limit);
        until("each server to have it", || servers.iter().all(|server| !fields(server, "l:api").is_empty()));
        assert_eq!(release(&group[1], token), 204);
        until("nothing to be left", || servers.iter().all(|server| fields(server, "l:api").is_empty()));
    }
}

/// A server that offered another permit than the agreed one leaves such a tombstone, and a copier writes it back.
#[test]
fn the_tombstone_of_an_offer_does_not_free_the_permit_that_its_owner_holds() {
    let mut redis = Redis::start();
    let agent = Agent::start("pod", &redis.url());
    let token = take(&agent, 2);
    let [held] = fields(&redis, "l:api\t").try_into().unwrap();
    let record: String = redis.try_run(&["HGET", "tenure:{test}", &held]).unwrap();
    let parts: Vec<_> = record.split('\t').collect();
    let field = format!("g:{}\tl:api\t2\t{}", parts[4], if held.ends_with('1') { 2 } else { 1 });
    let tombstone = format!("g\t{token}\t{}\t{}\t", parts[2], parts[3]);
    redis.try_run::<()>(&["HSET", "tenure:{test}", &field, &tombstone]).unwrap();
    // A copier reads the whole hash after a hold-back.
    redis.run("SAVE");
    for _ in 0..2 {
        redis.restart();
        let lock = agent.ask("POST /locks/other?ttl=100ms&timeout=1m&wait=1m").token();
        agent.keeps(agent.await_term());
        assert!(lock > token && tokens(&agent) == [token]);
    }
}

#[test]
fn quorum_rivals_on_a_real_network_fill_a_semaphore_and_never_overfill_it() {
    let servers = [(); 3].map(|()| Redis::start());
    let relays = [0, 1, 2].map(|_| servers.each_ref().map(|server| Relay::to(&server.port)));
    let group = Group::of(3, |pod| {
        (0..3).for_each(|server| relays[pod][server].add_latency([2, 6, 10][(server + 3 - pod) % 3]));
        let flags = [quorum(relays[pod].iter().map(Relay::url)), vec!["--lease=3s".into()]].concat();
        Agent::with(&format!("pod-{pod}"), &flags)
    });
    for round in 0..5 {
        let ask = |agent: &Agent| agent.ask(&format!("POST /locks/{round}?limit=2&ttl=1h")).status;
        let mut statuses = together(group.iter().chain(group.iter()), ask);
        statuses.sort();
        assert_eq!(statuses, [200, 200, 409, 409, 409, 409]);
    }
    let (inside, seen) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    together(0..9, |caller| {
        for _ in 0..4 {
            let token = group[caller % 3].ask("POST /locks/api?limit=3&ttl=1h&wait=1m").token();
            assert!(inside.fetch_add(1, Ordering::SeqCst) < 3);
            group[(caller + 1) % 3].ask(&format!("PUT /locks/api?token={token}")).token();
            seen.lock().unwrap().push(token);
            inside.fetch_sub(1, Ordering::SeqCst);
            assert_eq!(release(&group[(caller + token as usize) % 3], token), 204);
        }
    });
    let distinct: std::collections::HashSet<_> = seen.into_inner().unwrap().into_iter().collect();
    assert_eq!(distinct.len(), 36);
    until("nothing to be left", || servers.iter().all(|server| fields(server, "l:api").is_empty()));
}

#[test]
fn a_waiter_goes_on_waiting_when_a_plain_lock_gets_in_first() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let permits = [take(&group[0], 2), take(&group[0], 2)];
    let mut waiter = group[1].begin("POST /locks/api?ttl=1h&wait=1h&limit=2");
    until("the waiter", || waiters(&redis, 2) == 1);
    group[1].process.signal(Signal::STOP);
    assert_eq!(permits.map(|token| release(&group[0], token)), [204, 204]);
    let lock = group[0].ask("POST /locks/api?ttl=1500ms&wait=1m").token();
    group[1].process.signal(Signal::CONT);
    assert!(waiter.receive().unwrap().token() > lock);
}
